"""A compiler from the equations of a recurrent model to NumPy, C and CUDA."""

__version__ = "0.1.0"
