"""int8 models from the quantizers of ONNX Runtime and LiteRT, read back as megarray calls.

The benchmarks and the tests share these.
"""
