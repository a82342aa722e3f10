"""One call of every operator, at any size. This imports NumPy and megarray alone."""

import hashlib

import numpy as np

import megarray

QUINT8, QINT8 = megarray.quint8(0.02, 128), megarray.qint8(0.01)
TURN = [[0.9, 0.3, -2], [-0.3, 0.9, 5]]


def pattern(shape, dtype="float32"):
    """Small whole numbers, so that sums of their products are exact in any order."""
    return np.resize((np.arange(251) * 7 % 11).astype(dtype), shape)


def levels(shape, qtype):
    return megarray.QuantizedArray(pattern(shape, qtype.dtype), qtype)


# Each takes a batch size, a height and a width.
CALLS = {
    "warp": lambda n, h, w: megarray.warp_affine(pattern((n, h, w, 3), "uint8"), TURN, (w, h)),
    "conv": lambda n, h, w: megarray.conv2d(
        pattern((n, 16, h, w)), pattern((16, 16, 3, 3)), padding=1
    ),
    "depthwise": lambda n, h, w: megarray.conv2d(
        pattern((n, 8, h, w)), pattern((8, 1, 3, 3)), padding=1, groups=8
    ),
    "matmul": lambda n, h, w: megarray.matmul(levels((n * h, w), QUINT8), levels((w, h), QINT8)),
    "float matmul": lambda n, h, w: megarray.matmul(pattern((n * h, w)), pattern((w, h))),
    "reduce": lambda n, h, w: megarray.sum(pattern((n, h, w, 3)), (0, 1, 2)),
    "dct": lambda n, h, w: megarray.dct_channel_select(pattern((n, 1, 8 * h, 8 * w), "uint8")),
    "idct": lambda n, h, w: megarray.idct_channel_select(pattern((n, 64, h, w))),
    "im2col": lambda n, h, w: megarray.im2col(pattern((n, 2, h, w)), 3, 1),
    "col2im": lambda n, h, w: megarray.col2im(pattern((n, 9, h * w)), (h, w), 3, 1),
    "pool": lambda n, h, w: megarray.max_pool2d(pattern((n, 4, h, w)), 3, 2, 1),
    "quantize": lambda n, h, w: megarray.quantize(pattern((n, 4, h, w)), QUINT8),
    "relayout": lambda n, h, w: megarray.relayout(pattern((n, 4, h, w)), "NCHW", "NHWC"),
}
THREADED_SIZE = (2, 96, 112)  # enough work for a kernel to wake its workers


def digest(name):
    """A fingerprint of one call's result."""
    result = CALLS[name](*THREADED_SIZE)
    return hashlib.sha1(getattr(result, "values", result).tobytes()).hexdigest()


def digests(names=CALLS):
    return {name: digest(name) for name in names}
