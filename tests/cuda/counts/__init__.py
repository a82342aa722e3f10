"""What can be counted about the kernels without a GPU: see docs/cuda-counts.md."""
