"""The blocked matrix product that ``matmul`` and ``conv2d`` share.

The left operand is pixels of images (a matrix is an image of one row), read through offsets, in
place or from a staged copy. The right operand is packed into panels a few registers wide. The
steps are routines, so a new epilogue or operand type compiles only the part that changes.
"""
