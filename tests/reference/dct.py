"""The block DCT with channel selection, and its inverse."""

import numpy as np

from tests.reference.layouts import from_nchw
from tests.reference.numbers import EPS32, EPS64, read_type, unwrap, within


def basis(b):
    u, j = np.ogrid[:b, :b]
    steps = ((2 * j + 1) * u + 2 * b) % (4 * b) - 2 * b  # a large angle would carry a large error
    return np.sqrt(np.where(u == 0, 1, 2) / b) * np.cos(np.pi * steps / (2 * b))


def is_masked(mask_offset):
    return mask_offset is not None and len(mask_offset) > 0


def selected_channels(mask_offset, mask_val, b):
    """Where each selected coefficient lies among the channels of the unmasked transform."""
    owner = np.repeat(np.arange(len(mask_offset) - 1), np.diff(mask_offset))
    return owner * b * b + np.asarray(mask_val, "int64")


def float_type(x):
    return (np.dtype("float64"), EPS64) if x.dtype == "float64" else (np.dtype("float32"), EPS32)


def relative_error(eps, b):
    """That of the sums, and that of two float64 cosines of angles up to `pi * b`."""
    return 8 * eps + 2 * np.pi * b * EPS64


def dct_channel_select(
    inp, mask_offset=None, mask_val=None, block_size=8, *, format="NCHW", out_dtype=None
):
    x, _ = unwrap(inp)
    (n, c, h, w), b = x.shape, block_size
    blocks = x.astype("float64").reshape(n, c, h // b, b, w // b, b).swapaxes(3, 4)

    def transform(blocks, d):
        y = (d @ blocks @ d.T).transpose(0, 1, 4, 5, 2, 3).reshape(n, c * b * b, h // b, w // b)
        if is_masked(mask_offset):
            y = y[:, selected_channels(mask_offset, mask_val, b)]
        return from_nchw(y, format.upper())

    target, eps = float_type(x)
    real = transform(blocks, basis(b))
    error = relative_error(eps, b) * transform(np.abs(blocks), np.full((b, b), (2 / b) ** 0.5))
    return within(real, error, target if out_dtype is None else read_type(out_dtype, real.ndim))


def idct_channel_select(coefficients, mask_offset=None, mask_val=None, block_size=8):
    y, _ = unwrap(coefficients)
    (n, count, h, w), b = y.shape, block_size
    full = y.astype("float64")
    if is_masked(mask_offset):
        count = (len(mask_offset) - 1) * b * b
        full = np.zeros((n, count, h, w))
        places, firsts = np.unique(selected_channels(mask_offset, mask_val, b), return_index=True)
        full[:, places] = y[:, firsts]
    c = count // (b * b)
    blocks = full.reshape(n, c, b, b, h, w).transpose(0, 1, 4, 5, 2, 3)

    def transform(blocks, d):
        return (d.T @ blocks @ d).swapaxes(3, 4).reshape(n, c, h * b, w * b)

    target, eps = float_type(y)
    error = relative_error(eps, b) * transform(np.abs(blocks), np.full((b, b), (2 / b) ** 0.5))
    return within(transform(blocks, basis(b)), error, target)
