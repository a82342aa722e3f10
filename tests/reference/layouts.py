"""Image, filter and matrix layouts, each as a rearrangement of the plain one."""

import numpy as np

from tests.reference.numbers import exactly, unwrap

PACK = {"NHWCD4": 4, "NCHW4": 4, "NCHW44": 4, "NCHW88": 8, "NCHW32": 32}
MATRIX_PACK = {"MK4": 4, "MK4_DOT": 4, "MK8": 8}


def from_nchw(x, format):
    n, c, h, w = x.shape
    if format == "NCHW":
        return x
    if format == "NHWC":
        return x.transpose(0, 2, 3, 1)
    split = x.reshape(n, c // PACK[format], PACK[format], h, w)
    return split.transpose((0, 3, 1, 4, 2) if format == "NHWCD4" else (0, 1, 3, 4, 2))


def to_nchw(x, format):
    if format == "NCHW":
        return x
    if format == "NHWC":
        return x.transpose(0, 3, 1, 2)
    split = x.transpose((0, 2, 4, 1, 3) if format == "NHWCD4" else (0, 1, 4, 2, 3))
    n, blocks, pack, h, w = split.shape
    return split.reshape(n, blocks * pack, h, w)


def relayout(inp, source, target):
    values, quant = unwrap(inp)
    return exactly(from_nchw(to_nchw(values, source.upper()), target.upper()), quant)


def pack_weight(w, format):
    """Lay out filters of shape (G, OCg, ICg, KH, KW) as conv2d takes them in `format`."""
    g, oc, ic, kh, kw = w.shape
    p = PACK.get(format)
    if format == "NHWC":
        w = w.transpose(0, 1, 3, 4, 2)
    elif format in ("NCHW4", "NCHW32"):
        w = w.reshape(g, oc, ic // p, p, kh, kw).transpose(0, 1, 2, 4, 5, 3)
    elif p and oc == ic == 1:
        return w.reshape(g // p, p, 1, 1, kh, kw).transpose(0, 2, 3, 4, 5, 1)
    elif p:
        w = w.reshape(g, oc // p, p, ic // p, p, kh, kw).transpose(0, 1, 3, 5, 6, 4, 2)
    return w[0] if g == 1 else w


def unpack_weight(w, format, groups, channels):
    """Invert `pack_weight`, by seeing where it sends each element."""
    merged = format in ("NCHW", "NHWC") and w.ndim == 4
    trailing = {"NCHW": 0, "NCHW44": 2, "NCHW88": 2}.get(format, 1)
    if format in ("NCHW44", "NCHW88") and channels == groups:
        trailing = 1
    kh, kw = w.shape[w.ndim - trailing - 2 : w.ndim - trailing]
    shape = (groups, w.size // (channels * kh * kw), channels // groups, kh, kw)
    order = pack_weight(np.arange(w.size).reshape(shape), format)
    assert merged or order.shape == w.shape
    plain = np.empty(w.size, w.dtype)
    plain[order.ravel()] = w.ravel()
    return plain.reshape(shape)


def unpack_matrices(a, b, format, transpose_a, transpose_b):
    """Return packed matmul operands as (M, K) and (K, N)."""
    a = a.swapaxes(0, 1) if transpose_a else a
    b = b.swapaxes(0, 1) if transpose_b else b
    a = a.transpose((0, 2, 1, 3) if format == "MK4_DOT" else (0, 3, 1, 2))
    k = b.shape[0] * b.shape[2]
    return a.reshape(a.shape[0] * a.shape[1], k), b.swapaxes(1, 2).reshape(k, b.shape[1])


def pack_product(c, format):
    p = MATRIX_PACK[format]
    return c.reshape(c.shape[0] // p, p, c.shape[1]).swapaxes(1, 2)
