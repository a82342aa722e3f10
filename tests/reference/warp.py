"""warp_affine, one output image and one tap at a time."""

import numpy as np

from tests.reference.layouts import from_nchw, to_nchw
from tests.reference.numbers import (
    EPS32,
    EPS64,
    Expected,
    convert,
    epsilon,
    read_type,
    unwrap,
    within,
)
from tests.reference.windows import pair, without_axes

RADIUS = {"linear": 1, "cubic": 2, "lanczos4": 4}
NUDGES = [(0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)]


def border(p, n, mode):
    """Map whole-numbered float positions into 0 .. n - 1."""
    if mode == "wrap":
        p = p % n
    elif mode == "reflect":
        p = np.where(p % (2 * n) < n, p % (2 * n), 2 * n - 1 - p % (2 * n))
    elif mode == "reflect_101" and n > 1:
        p = np.where(p % (2 * n - 2) < n, p % (2 * n - 2), 2 * n - 2 - p % (2 * n - 2))
    return np.clip(p, 0, n - 1).astype("int64")


def taps(s, interp_mode):
    """Return the positions and the weights of the taps around `s`, along a new first axis."""
    if interp_mode == "nearest":
        return (np.floor(s) + (s - np.floor(s) >= 0.5))[None], np.ones((1, *s.shape))
    offsets = np.arange(1 - RADIUS[interp_mode], 1 + RADIUS[interp_mode])[:, None, None]
    d = np.abs(s - np.floor(s) - offsets)
    if interp_mode == "linear":
        weights = 1 - d
    elif interp_mode == "cubic":
        a = -0.75
        weights = np.where(
            d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)
        )
    else:
        weights = np.where(d == np.floor(d), d == 0, np.sinc(d) * np.sinc(d / 4))
        weights = weights / weights.sum(axis=0)
    return np.floor(s) + offsets, weights


def sample(image, sx, sy, border_mode, fill, interp_mode):
    """Interpolate a (C, H, W) image, whose dtype `fill` has, and return (C, OH, OW)."""
    _, h, w = image.shape
    lost = ~(np.isfinite(sx) & np.isfinite(sy))
    cols, col_weights = taps(np.where(lost, 0, sx), interp_mode)
    rows, row_weights = taps(np.where(lost, 0, sy), interp_mode)
    rows, cols = rows[:, None], cols[None]
    pixels = image[:, border(rows, h, border_mode), border(cols, w, border_mode)]
    if border_mode == "constant":
        outside = (rows < 0) | (rows >= h) | (cols < 0) | (cols >= w)
        pixels = np.where(outside, fill[:, None, None], pixels)
    if interp_mode == "nearest":
        return np.where(lost, fill, pixels[:, 0, 0])
    weights = row_weights[:, None] * col_weights[None]
    return np.where(lost, fill, np.where(weights == 0, 0, weights * pixels).sum(axis=(1, 2)))


def coordinates(matrix, out_shape, eps):
    """Yield the source coordinates, then those at the corners of their allowed error."""
    y, x = np.indices(out_shape)
    sx, sy = (a * x + b * y + c for a, b, c in matrix)
    reach = np.abs(matrix) @ [out_shape[1], out_shape[0], 1] + 1
    exact = np.all(matrix * 256 % 1 == 0) and np.all(reach < 2**15)  # 23 bits hold these
    slack = np.zeros(2) if exact else np.fmin(4 * eps * reach, 1e-3)
    for dx, dy in NUDGES:
        yield sx + dx * slack[0], sy + dy * slack[1]


def read_images(inp, format):
    """Return a list of (C, H, W) images, their type, and whether they came with a batch axis."""
    if isinstance(inp, list | tuple):
        read = [read_images(image, format) for image in inp]
        return [images[0] for images, *_ in read], read[0][1], read[0][2], True
    x, quant = unwrap(inp)
    if x.ndim == 2:
        return [x[None]], x.dtype, without_axes(quant), False
    batched = x.ndim > 3
    return to_nchw(x if batched else x[None], format), x.dtype, without_axes(quant), batched


@np.errstate(invalid="ignore", over="ignore")
def warp_affine(
    inp,
    mat,
    out_shape,
    border_mode=None,
    border_val=None,
    format="NHWC",
    interp_mode="linear",
    *,
    mat_idx=None,
    mean=None,
    std=None,
    out_dtype=None,
    out_format=None,
):
    if border_val is None:
        border_mode, border_val = border_mode or "replicate", 0.0
    border_mode = border_mode or "constant"
    keeps_channel_axis = out_format is not None
    format, out_format = format.upper(), (out_format or format).upper()
    border_mode, interp_mode, out_shape = border_mode.lower(), interp_mode.lower(), pair(out_shape)
    images, dtype, quant, batched = read_images(inp, format)
    matrices = np.asarray(mat, "float64").reshape(-1, 2, 3)
    if mat_idx is None:
        mat_idx = range(len(images)) if batched else [0] * len(matrices)
    matrices = np.broadcast_to(matrices, (len(mat_idx), 2, 3))
    channels = len(images[0]) if isinstance(images, list) else images.shape[1]

    def per_channel(v):
        return np.broadcast_to(np.asarray(v, "float64"), channels)[:, None, None]

    normalised = mean is not None or std is not None
    stored = quant._replace(scale=np.ones(()), zero_point=np.int64(0)) if quant else dtype
    copies = interp_mode == "nearest" and not normalised and out_dtype is None
    fill = convert(per_channel(border_val), stored) if copies else per_channel(border_val)
    eps = epsilon(dtype)
    tries = np.empty((len(NUDGES), len(mat_idx), channels, *out_shape), fill.dtype)
    for k, (index, matrix) in enumerate(zip(mat_idx, matrices, strict=True)):
        image = images[index].astype(fill.dtype)
        coordinate_eps = EPS64 if dtype == "float64" and interp_mode != "nearest" else EPS32
        for t, (sx, sy) in enumerate(coordinates(matrix, out_shape, coordinate_eps)):
            tries[t, k] = sample(image, sx, sy, border_mode, fill, interp_mode)

    def arrange(x):
        one_image = not batched and np.ndim(mat) == 2
        if not batched and unwrap(inp)[0].ndim == 2 and not keeps_channel_axis:
            return x[0, 0] if one_image else x[:, 0]
        return from_nchw(x, out_format)[0] if one_image else from_nchw(x, out_format)

    if copies:
        return Expected(tries[0], tries.min(axis=0), tries.max(axis=0), quant).map(arrange)

    largest = max(
        np.abs(np.nan_to_num(np.float64(v), posinf=0, neginf=0)).max() for v in [fill, *images]
    )
    if interp_mode == "nearest":  # pixels are exact, but border_val is held in the working type
        error = eps * np.where((tries[0] == fill) & np.isfinite(fill), np.abs(fill), 0)
    else:
        error = 8 * RADIUS[interp_mode] * eps * largest
    if normalised:
        shift, divisor = (
            per_channel(0 if mean is None else mean),
            per_channel(1 if std is None else std),
        )
        tries = (tries - shift) / divisor
        error = (error + 4 * EPS32 * (largest + np.abs(shift))) / np.abs(divisor)
    elif quant and out_dtype is not None:
        tries = (tries - quant.zero_point) * quant.scale
        error = (error + 4 * eps * (largest + quant.zero_point)) * quant.scale
    error = arrange(error + np.abs(tries - tries[0]).max(axis=0))
    real = arrange(tries[0])
    if out_dtype is not None or normalised:
        return within(
            real, error, read_type("float32" if out_dtype is None else out_dtype, real.ndim)
        )
    return within(real, error, stored)._replace(quant=quant)
