"""What the resampling kernels share: their images, their store, and the warp's tiles.

Each kernel starts with the same arguments: the result, ``Store.arguments`` and
``Images.arguments``.
"""
