"""The `cupy` back end: CUDA kernels that run whole sequences."""
