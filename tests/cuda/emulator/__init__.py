"""A stand-in for CuPy that runs the CUDA sources on the host, under ASan and UBSan.

It is blind to speed, to races between blocks, and to the flushing of float32 denormals.
"""
