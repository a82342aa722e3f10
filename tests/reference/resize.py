"""resize, from a dense matrix of weights for each axis. Positions are exact fractions."""

import math
from fractions import Fraction

import numpy as np

from tests.reference.images import read_images
from tests.reference.numbers import EPS64, epsilon, exactly, is_float
from tests.reference.windows import pair

RADIUS = {"linear": 1, "cubic": 2, "lanczos3": 3, "lanczos4": 4}
# Fixed-point sums may be off by so much of a level, which keeps an integer result within 0.75.
FIXED_POINT = 0.25
HALF = Fraction(1, 2)


def filter_at(d, interp_mode, a):
    radius = RADIUS[interp_mode]
    if interp_mode == "linear":
        weights = 1 - d
    elif interp_mode == "cubic":
        near = (a + 2) * d**3 - (a + 3) * d**2 + 1
        weights = np.where(d <= 1, near, a * (d**3 - 5 * d**2 + 8 * d - 4))
    else:
        weights = np.where(d == np.floor(d), d == 0, np.sinc(d) * np.sinc(d / radius))
    return np.where(d < radius, weights, 0)


def weights_at(centre, step, size, interp_mode, antialias):
    """The weight of each of `size` pixels in one output."""
    pixels, centre = np.arange(size), min(centre, size)
    if interp_mode == "nearest":
        return pixels == min(math.floor(centre), size - 1)
    whole = math.floor(centre)  # Counting from here keeps the fraction's precision.
    if interp_mode == "area":
        low, high = (float(centre - whole + side * step / 2) for side in (-1, 1))
        weights = np.clip(high, pixels - whole, pixels - whole + 1)
        weights = weights - np.clip(low, pixels - whole, pixels - whole + 1)
    elif antialias:
        d = np.abs(pixels - whole - float(centre - whole - HALF)) / float(max(step, 1))
        weights = filter_at(d, interp_mode, -0.5)
    else:
        near = np.arange(-5, 6)
        own = filter_at(np.abs(near - float(centre - whole - HALF)), interp_mode, -0.75)
        weights = np.bincount(np.clip(whole + near, 0, size - 1), own, size)
    return weights / weights.sum()


def centres(box, size, out_shape, letterbox):
    """For each axis, the step and every output's centre, or None where it shows no pixel."""
    left, top, right, bottom = map(Fraction, box)
    starts, lengths = (top, left), (bottom - top, right - left)
    zoom = min(n / length for n, length in zip(out_shape, lengths, strict=True))
    for start, length, n, side in zip(starts, lengths, out_shape, size, strict=True):
        shown = max(1, math.floor(length * zoom + HALF)) if letterbox else n
        step, first = length / max(shown, 1), (n - shown) // 2
        places = (start + (o - first + HALF) * step for o in range(n))
        yield step, [c if max(0, start) <= c < min(side, start + length) else None for c in places]


def matrix(step, places, size, grid, interp_mode, antialias):
    """(outputs, size). `grid` has the place of the first sample's middle, and the pitch."""
    first, pitch = map(Fraction, grid)
    weights = np.zeros((len(places), size))
    for row, c in zip(weights, places, strict=True):
        if c is not None:
            own = (c - first) / pitch + HALF
            row[:] = weights_at(own, step / pitch, size, interp_mode, antialias)
    return weights


def product(rows, image, cols):
    """`rows @ image @ cols.T`, in which a value that is not finite needs a weight to count."""
    finite = np.isfinite(image)
    out = rows @ np.where(finite, image, 0) @ cols.T
    for c, y, x in np.argwhere(~finite):
        weights = np.outer(rows[:, y], cols[:, x])
        out[c] += np.where(weights == 0, 0, weights * image[c, y, x])
    return out


def straight(resample, image, error, allowed, least):
    """The colours of an image with opacity, and the error that dividing by it leaves."""
    opacity = resample(image[-1:])
    colours = resample(image[:-1] * image[-1:]) / opacity
    hidden = (opacity <= 0) | (opacity < least)
    largest = np.abs(np.nan_to_num(image, posinf=0, neginf=0)).max()
    slack = error * (largest + np.abs(colours)) / np.maximum(np.abs(opacity) - error, 1e-300)
    is_empty = resample(np.abs(image[-1:])) == 0
    is_undecided = (np.abs(opacity - least) <= max(error, allowed)) & ~is_empty
    slack = np.where(is_undecided, 1e300, np.where(hidden, 0, slack))
    values = np.concatenate([np.where(hidden, 0, colours), opacity])
    return values, np.concatenate([slack, np.full_like(opacity, error)])


@np.errstate(all="ignore")
def resize(
    inp,
    out_shape,
    interp_mode="linear",
    *,
    antialias=True,
    boxes=None,
    box_idx=None,
    letterbox=False,
    border_val=0,
    alpha=False,
    format="NHWC",
    mean=None,
    std=None,
    out_dtype=None,
    out_format=None,
):
    inputs, interp_mode, out_shape = read_images(inp, format), interp_mode.lower(), pair(out_shape)
    one_image = not inputs.batched and box_idx is None and np.shape(boxes) in ((), (4,))
    boxes = [None] if boxes is None else np.asarray(boxes, "float64").reshape(-1, 4).tolist()
    if box_idx is None:
        box_idx = range(len(inputs.images)) if inputs.batched else [0] * len(boxes)
    boxes = boxes * len(box_idx) if len(boxes) == 1 else boxes

    is_plain = mean is None and std is None
    is_exact = interp_mode == "nearest" and not (inputs.is_yuv or alpha)
    copies = is_exact and is_plain and out_dtype is None
    is_rounded = is_plain and not hasattr(out_dtype, "zero_point")
    is_rounded = is_rounded and not is_float(np.dtype(out_dtype or inputs.dtype))
    fill, eps = inputs.fill(border_val, copies), epsilon(inputs.dtype)
    is_fixed = inputs.dtype.kind in "iu" and (inputs.dtype.itemsize == 1 or is_rounded)
    allowed, least = FIXED_POINT * is_fixed, 0.5 * is_rounded
    largest = 0 if copies else inputs.largest(fill)
    values = np.empty((len(box_idx), inputs.channels, *out_shape), fill.dtype)
    errors = np.zeros(values.shape)
    for k, (index, box) in enumerate(zip(box_idx, boxes, strict=True)):
        image = inputs.images[index]
        size = image.shape[1:]
        axes = list(centres(box or (0, 0, *size[::-1]), size, out_shape, letterbox))
        shows = np.outer(*([c is not None for c in places] for _, places in axes)).astype(bool)
        if is_exact:
            y, x = ([math.floor(c or 0) for c in places] for _, places in axes)
            values[k] = np.where(shows, image[:, y][:, :, x].astype(fill.dtype), fill)
            errors[k] = 0 if copies else np.where(shows, 0, eps * np.abs(fill))
            continue

        def resample(plane, grids=((0.5, 1), (0.5, 1)), axes=axes):
            each = zip(axes, plane.shape[1:], grids, strict=True)
            rows, cols = (matrix(*axis, n, grid, interp_mode, antialias) for axis, n, grid in each)
            return product(rows, plane, cols)

        # A float64 position moves the weights by its round-off, as a share of an output's reach.
        narrowest = min(1, *(step for step, _ in axes)) if interp_mode == "area" else 1
        drift = 8 * EPS64 * max(*size, *map(abs, box or ())) / float(narrowest)
        error = (8 * max(RADIUS.get(interp_mode, 1), 2) * eps + drift) * largest
        if inputs.is_yuv:
            grids = image.chroma_grid(1), image.chroma_grid(2)
            value = image.rgb(resample(image.y), resample(image.u, grids), resample(image.v, grids))
        elif alpha:
            value, error = straight(resample, image.astype("float64"), error, allowed, least)
        else:
            value = resample(image.astype("float64"))
        values[k] = np.where(shows, value, fill)
        errors[k] = np.where(shows, np.maximum(error, allowed), eps * np.abs(fill))

    arrange = inputs.arranger(one_image, format, out_format)
    if copies:
        return exactly(arrange(values), inputs.quant)
    return inputs.finish(values, errors, largest, arrange, mean, std, out_dtype)
