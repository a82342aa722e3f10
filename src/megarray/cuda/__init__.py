"""The tuned CUDA path: one module for each plan family, launching the kernels of ``kernels/cuda``.

``prepare`` works out every launch from the plan alone, so ``run`` only allocates and launches,
on the current device and stream.
"""
