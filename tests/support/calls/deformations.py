"""Calls of warp_perspective, remap and the antialiased warp_affine."""

import numpy as np

from tests.support.calls.family import Call, family
from tests.support.calls.warp import CODINGS, MODES, images, matrices, typical_value, yuv_image
from tests.support.compare import map_values

# Each has a dtype, a channel count and a format.
PIXELS = [
    ("uint8", 3, "NHWC"),
    ("float32", 1, "NHWC"),
    ("quint8", 4, "NHWC"),
    ("float64", 2, "NCHW"),
    ("yuv", 3, "NHWC"),
]
SOURCES = ["batch", "shared", "one_image", "many_crops", "list"]
WIDENED = [
    ("replicate", "linear"),
    ("constant", "cubic"),
    ("reflect", "area"),
    ("wrap", "lanczos3"),
    ("reflect_101", "nearest"),
]


def homographies(rng, count, size, out_shape):
    """Affine maps whose W is tilted by up to a third across the output, and then scaled."""
    tilt = rng.uniform(-1 / 3, 1 / 3, (count, 1, 2)) / np.maximum(out_shape[::-1], 1)
    last = np.concatenate([tilt, np.ones((count, 1, 1))], axis=-1)
    full = np.concatenate([matrices(rng, count, size, out_shape), last], axis=1)
    return full * rng.choice([1, -0.37, 200], (count, 1, 1))


def smooth_maps(rng, count, size, out_shape):
    """Affine maps with ripples, as (count, OH, OW, 2)."""
    y, x = np.indices(out_shape)
    pixels = np.stack([x, y, np.ones(out_shape)], axis=-1)
    places = np.einsum("kij,yxj->kyxi", matrices(rng, count, size, out_shape), pixels)
    return places + 2 * np.sin(places[..., ::-1] / 7)


def arguments(make, pixels, source, modes, place, index_name):
    """The images, what `place` makes for them, the output's shape, and the options."""
    (dtype, channels, format), count = pixels, make.between(1, 3)
    size, out_shape = (make.extent() + 1, make.extent() + 1), (make.extent(), make.extent() + 9)
    placement = place(make.rng, count, size, out_shape)
    options = {"border_mode": modes[0], "interp_mode": modes[1], "format": format}

    def made(batch, size):
        if dtype == "yuv":
            return yuv_image(make, batch, size, 420, CODINGS[count % 2])
        whole = images(make, *(batch or [1]), channels, size, dtype, format)
        return whole if batch else map_values(lambda x: x[0], whole)

    if source == "list":
        inp = [made((), (size[0] + i, size[1])) for i in range(3)]
        options[index_name] = make.rng.integers(0, 3, count)
    else:
        inp = made((count,) if source in ("batch", "shared") else (), size)
    typical = 128 if dtype == "yuv" else typical_value(inp[0] if source == "list" else inp)
    options["border_val"] = 0.77 * typical
    if source == "many_crops":
        options.update(mean=typical, std=typical / 2, out_format="NCHW")
    return inp, placement[0] if source in ("shared", "one_image") else placement, out_shape, options


@family(pixels=PIXELS, source=SOURCES, modes=MODES)
def perspective(make, **choices):
    *args, options = arguments(make, **choices, place=homographies, index_name="mat_idx")
    return Call("warp_perspective", args, options)


@family(pixels=PIXELS, source=SOURCES, modes=MODES, maps=["float32", "pair", "float64", "int16"])
def remap(make, maps, **choices):
    inp, map_xy, _, options = arguments(make, **choices, place=smooth_maps, index_name="map_idx")
    if maps == "pair":
        return Call("remap", [inp, tuple(map_xy[..., i].astype("f4") for i in range(2))], options)
    return Call("remap", [inp, map_xy.astype(maps)], options)


def shrinking(rng, count, size, out_shape):
    mats = matrices(rng, count, size, out_shape)
    centre = np.array(out_shape[::-1]) / 2
    more = mats[..., :2] * rng.uniform(0, 1, (count, 1, 1))
    return mats + np.concatenate([more, -(more @ centre)[..., None]], axis=-1)


@family(pixels=PIXELS, source=SOURCES, modes=WIDENED)
def antialias(make, **choices):
    *args, options = arguments(make, **choices, place=shrinking, index_name="mat_idx")
    return Call("warp_affine", args, options | {"antialias": True})
