"""What several families of kernels share: memory, views, loops and the cutting of work."""
