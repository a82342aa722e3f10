"""The antialiased affine warp, in which each output has a window of taps of its own.

A register of outputs is summed as ``separable`` sums a band::

    for each square, which is a register of elements from a row of each output's window:
        filter down, with a register for each output
        transpose, and filter across with a lane for each output

``source`` finds the pixels under a block of outputs, and ``sums`` weighs and adds them. ``driver``
prepares the ``kernel``.
"""
