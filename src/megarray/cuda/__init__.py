"""The tuned CUDA path: one module for each plan family, launching the kernels of ``kernels/cuda``.

``prepare`` works out every launch from the plan alone, so ``write`` only launches, on the
current device and stream. Scales and zero points come right after a kernel's arrays.
"""
