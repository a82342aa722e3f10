"""warp_affine, warp_perspective and remap, one output image and one tap at a time."""

from functools import partial

import numpy as np

from tests.reference.images import read_images
from tests.reference.numbers import EPS32, EPS64, Expected, epsilon
from tests.reference.resize import RADIUS, filter_at
from tests.reference.windows import pair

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


def widened_taps(s, interp_mode, step):
    radius = int(RADIUS.get(interp_mode, 1) * step) + 1
    offsets = np.arange(-radius, radius + 1)[:, None, None]
    d = np.abs(s - np.floor(s) - offsets)
    if interp_mode == "area":
        weights = np.clip((step + 1) / 2 - d, 0, 1)
    else:
        weights = filter_at(d / step, interp_mode, -0.5)
    return np.floor(s) + offsets, weights / weights.sum(axis=0)


def taps(s, interp_mode, step=None):
    """Return the positions and the weights of the taps around `s`, along a new first axis."""
    if step is not None and interp_mode != "nearest":
        return widened_taps(s, interp_mode, max(step, 1))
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


def sample(image, sx, sy, border_mode, fill, interp_mode, steps=(None, None)):
    """Interpolate a (C, H, W) image, whose dtype `fill` has, and return (C, OH, OW)."""
    _, h, w = image.shape
    lost = ~(np.isfinite(sx) & np.isfinite(sy))
    if border_mode in ("wrap", "reflect", "reflect_101"):  # 1e30 would swallow the taps' offsets
        sx, sy = (np.fmod(s, 2 * n * max(n - 1, 1)) for s, n in ((sx, w), (sy, h)))
    cols, col_weights = taps(np.where(lost, 0, sx), interp_mode, steps[0])
    rows, row_weights = taps(np.where(lost, 0, sy), interp_mode, steps[1])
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


def projective_coordinates(matrix, out_shape, eps):
    y, x = np.indices(out_shape)
    *upper, w = (a * x + b * y + c for a, b, c in matrix)
    *sizes, w_size = (a * x + b * y + c for a, b, c in np.abs(matrix))
    places = upper / w
    reach = (sizes + np.abs(places) * w_size) / np.abs(w) + max(out_shape)
    exact = (
        np.all(matrix * 256 % 1 == 0) and np.all(matrix[2] == [0, 0, 1]) and np.all(reach < 2**15)
    )
    slack = 0 if exact else np.fmin(4 * eps * reach, 1e-3)
    for nudge in NUDGES:
        yield places + np.reshape(nudge, (2, 1, 1)) * slack


def listed_coordinates(map_xy, out_shape, eps):
    yield map_xy[..., 0], map_xy[..., 1]


def shown_at(s, n, mode):
    """The place on the image that a border shows at any coordinate."""
    if mode == "wrap":
        return (s + 0.5) % n - 0.5
    if mode == "reflect":
        return n - np.abs((s + 0.5) % (2 * n) - n) - 0.5
    if mode == "reflect_101":
        return n - 1 - np.abs(s % (2 * n - 2) - (n - 1)) if n > 1 else 0 * s
    return s


def sample_yuv(planes, sx, sy, border_mode, fill, interp_mode, steps):
    """A constant border covers the colours by the share that it has of the luma's weights."""
    zero, mode = np.zeros((1, 1, 1)), border_mode.replace("constant", "replicate")
    luma, places = sample(planes.y, sx, sy, mode, zero, interp_mode, steps), (sx, sy)
    shown = sample(np.ones_like(planes.y), sx, sy, border_mode, zero, interp_mode, steps)
    if planes.u.shape != planes.y.shape:
        places = []
        for s, axis in ((sx, 2), (sy, 1)):
            first, pitch = planes.chroma_grid(axis)
            places.append((shown_at(s, planes.y.shape[axis], mode) + 0.5 - first) / pitch)
        mode = "replicate"
        steps = [step and step / planes.chroma_grid(2 - i)[1] for i, step in enumerate(steps)]
    chroma = [sample(x, *places, mode, zero, interp_mode, steps) for x in (planes.u, planes.v)]
    return shown * planes.rgb(luma, *chroma) + (1 - shown) * fill


@np.errstate(all="ignore")
def resample(
    coordinates,
    inp,
    mat,
    out_shape,
    border_mode=None,
    border_val=None,
    format="NHWC",
    interp_mode="linear",
    *,
    antialias=False,
    mat_idx=None,
    mean=None,
    std=None,
    out_dtype=None,
    out_format=None,
):
    """`mat` has an entry for each output or one for all, from which `coordinates` are made."""
    if border_val is None:
        border_mode, border_val = border_mode or "replicate", 0.0
    border_mode = border_mode or "constant"
    border_mode, interp_mode, out_shape = border_mode.lower(), interp_mode.lower(), pair(out_shape)
    inputs = read_images(inp, format)
    mat = np.asarray(mat, "float64")
    is_single = mat.ndim == (3 if coordinates is listed_coordinates else 2)
    matrices = mat[None] if is_single else mat
    if mat_idx is None:
        mat_idx = range(len(inputs.images)) if inputs.batched else [0] * len(matrices)
    matrices = np.broadcast_to(matrices, (len(mat_idx), *matrices.shape[1:]))

    is_exact = interp_mode == "nearest" and not inputs.is_yuv
    copies = is_exact and mean is None and std is None and out_dtype is None
    fill, eps = inputs.fill(border_val, copies), epsilon(inputs.dtype)
    tries = np.empty((len(NUDGES), len(mat_idx), inputs.channels, *out_shape), fill.dtype)
    for k, (index, matrix) in enumerate(zip(mat_idx, matrices, strict=True)):
        image = inputs.images[index]
        read, image = (sample_yuv, image) if inputs.is_yuv else (sample, image.astype(fill.dtype))
        coordinate_eps = EPS64 if inputs.dtype == "float64" and interp_mode != "nearest" else EPS32
        widens = antialias and np.isfinite(matrix).all()
        steps = np.linalg.norm(matrix[:, :2], axis=1) if widens else (None, None)
        for t, (sx, sy) in enumerate(coordinates(matrix, out_shape, coordinate_eps)):
            tries[t:, k] = read(image, sx, sy, border_mode, fill, interp_mode, steps)

    arrange = inputs.arranger(not inputs.batched and is_single, format, out_format)
    if copies:
        return Expected(tries[0], tries.min(axis=0), tries.max(axis=0), inputs.quant).map(arrange)
    largest = inputs.largest(fill)
    if is_exact:  # pixels are exact, but border_val is held in the working type
        error = eps * np.where((tries[0] == fill) & np.isfinite(fill), np.abs(fill), 0)
    else:
        error = 8 * RADIUS.get(interp_mode, 1) * eps * largest
    keeps_bytes = mean is None and std is None and out_dtype in (None, "uint8")
    if keeps_bytes and inputs.dtype == "uint8" and interp_mode == "linear":
        # Weights in fixed point are exact only at quarters.
        for_each = [next(coordinates(matrix, out_shape, EPS32)) for matrix in matrices]
        places = np.reshape(for_each, (len(matrices), 2, *out_shape))
        error = error + 0.05 * (places * 4 % 1 != 0).any(axis=1, keepdims=True)
    error = error + np.abs(tries - tries[0]).max(axis=0)
    return inputs.finish(tries[0], error, largest, arrange, mean, std, out_dtype)


warp_affine = partial(resample, coordinates)
warp_perspective = partial(resample, projective_coordinates)


def remap(inp, map_xy, *args, map_idx=None, **options):
    maps = np.stack(map_xy, axis=-1) if isinstance(map_xy, tuple) else np.asarray(map_xy)
    return resample(
        listed_coordinates, inp, maps, maps.shape[-3:-1], *args, mat_idx=map_idx, **options
    )
