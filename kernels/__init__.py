"""CUDA sources, shipped as ``megarray.kernels``."""
