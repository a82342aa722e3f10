"""Resampling images: ``coordinates`` and ``pixels`` feed a ``gather``, which feeds the ``store``.

The kernels ``general`` and ``axis_aligned`` run these parts on each ``tile`` that ``driver`` cuts.
"""
