"""What C, CUDA and exported C have in common."""
