"""What is to be fitted: the records, the unknowns, the cost and its derivatives."""
