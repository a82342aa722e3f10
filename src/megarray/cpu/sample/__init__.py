"""Resampling images: ``coordinates`` and ``pixels`` feed a ``gather``, which feeds the ``store``.

``driver`` cuts the result into tiles, and one of these kernels writes each ``tile``:

- ``general`` takes any coordinates. With 16 lanes it works in ``bands`` of ``patches``, which are
  ``windowed`` or ``direct``. What those leave goes through the gather's stages in records.
- ``axis_aligned`` blends each source row across once, for resizes and crops.
- ``flat`` does the same for linear results whose channels can stay side by side.
"""
