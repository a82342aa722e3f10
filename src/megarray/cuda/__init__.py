"""CUDA kernels: launch planning, RawKernel loading and cuBLAS calls, one module a family."""
