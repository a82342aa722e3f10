"""CUDA C++ sources, which ``megarray.cuda`` compiles at first use."""
