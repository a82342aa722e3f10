"""What matmul and conv2d share: cuBLAS, the packing before it, and the one pass after it."""
