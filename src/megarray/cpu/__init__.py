"""Tuned CPU kernels: Python that traces ``formulas`` into SIMD code, one module a family."""
