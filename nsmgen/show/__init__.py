"""A Model for people to read: as a spec, as LaTeX, as a graph, and with its derivatives."""
