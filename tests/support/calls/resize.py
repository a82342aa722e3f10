import numpy as np

from tests.reference.layouts import PACK
from tests.support.calls.family import Call, family
from tests.support.calls.warp import CODINGS, images, typical_value, yuv_image
from tests.support.compare import map_values, stored

FILTERS = ["nearest", "linear", "cubic", "lanczos3", "lanczos4", "area"]
# How many times larger than a drawn extent the image is down and across, and then the result.
ZOOMS = {"shrink": (3, 5, 1, 1), "enlarge": (1, 1, 2, 3), "mixed": (4, 1, 1, 2)}


def random_boxes(rng, count, size):
    """Boxes in an image of `size`. Some have whole-number edges, and some reach outside it."""
    sides = np.array(size[::-1])
    corners = sides * rng.uniform(-0.15, 0.5, (count, 2))
    boxes = np.hstack([corners, corners + 1 + sides * rng.uniform(0.1, 0.8, (count, 2))])
    return np.where(rng.random((count, 1)) < 0.5, np.floor(boxes), boxes)


def placed(make, source, image):
    """`inp`, and the options that place outputs in it. `image(batch, size)` makes one source."""
    count, size = make.between(1, 3), (3 * make.extent() + 1, 2 * make.extent() + 1)
    if source in ("list", "list_idx"):
        inp = [image((), size), *(image((), (make.extent() + 1, make.extent() + 1)) for _ in "ab")]
    else:
        inp = image((3,) * (source in ("one_box", "box_idx")), size)
    boxes = random_boxes(make.rng, 3 if source == "list" else count, size)
    options = {"boxes": boxes[0] if source in ("one_box", "one_image") else boxes}
    if source in ("box_idx", "list_idx"):
        options["box_idx"] = make.rng.integers(0, 3, count)
    return inp, {} if source == "whole" else options


@family(
    dtype=["uint8", "int8", "uint16", "int16", "int32", "float16", "float32", "float64", "quint4"],
    interp_mode=FILTERS,
    zoom=list(ZOOMS),
    format=["NHWC", "NCHW", "NHWCD4"],
    channels=[1, 2, 3, 4, 5],
    antialias=[True, False],
)
def resize(make, dtype, zoom, format, channels, **options):
    sides = [factor * make.extent() for factor in ZOOMS[zoom]]
    count, channels = make.between(1, 2), channels * PACK.get(format, 1)
    inp = images(make, count, channels, sides[:2], dtype, format)
    return Call("resize", [inp, tuple(sides[2:])], {"format": format, **options})


@family(
    dtype=["uint8", "uint16", "float32", "quint8"],
    out_dtype=[None, "float32", "float16", "int16", "qint8"],
    source=["one_box", "box_idx", "one_image", "many_crops", "list", "list_idx"],
    formats=[("NHWC", None), ("NHWC", "NCHW"), ("NCHW", "NHWC"), ("NHWC", "NCHW4")],
    normalise=[False, True],
    interp_mode=["nearest", "linear", "cubic", "area"],
    antialias=[True, False],
    letterbox=[False, True],
)
def resize_boxes(make, dtype, out_dtype, source, formats, normalise, **options):
    (format, out_format), out_shape = formats, (make.extent(), make.extent())
    channels = PACK.get(out_format, 3)

    def image(batch, size):
        made = images(make, *(batch or (1,)), channels, size, dtype, format)
        return made if batch else map_values(lambda x: x[0], made)

    inp, placement = placed(make, source, image)
    typical = typical_value(inp[0] if isinstance(inp, list) else inp)
    border_val, mean, std = typical * make.rng.uniform(0.5, 1.5, (3, channels))
    if normalise:
        options.update(mean=mean.tolist(), std=std)
    options.update(placement, format=format, out_format=out_format, border_val=tuple(border_val))
    options.update(out_dtype=make.type(out_dtype, 4 if normalise else 4 * typical))
    return Call("resize", [inp, out_shape], options)


@family(
    dtype=["uint8", "uint16", "float32"],
    interp_mode=["nearest", "linear", "lanczos3", "area"],
    channels=[4, 2, 6],
    format=["NHWC", "NCHW"],
    source=["whole", "many_crops"],
)
def resize_alpha(make, dtype, channels, format, source, **options):
    def image(_, size):
        made = np.abs(stored(images(make, 1, channels, size, dtype, format))[0])
        opacity = np.moveaxis(made, format.index("C") - 1, 0)[-1]
        opacity[: size[0] // 3] = 0
        return made

    inp, placement = placed(make, source, image)
    options.update(placement, format=format, alpha=True, border_val=typical_value(inp))
    return Call("resize", [inp, (make.extent(), 3 * make.extent())], options)


@family(
    subsampling=[420, 422, 444],
    coding=CODINGS,
    source=["whole", "one_box", "many_crops", "list_idx"],
    interp_mode=["nearest", "linear", "cubic", "area"],
    antialias=[True, False],
    to_tensor=[False, True],
)
def resize_yuv(make, subsampling, coding, source, to_tensor, **options):
    inp, placement = placed(make, source, lambda *own: yuv_image(make, *own, subsampling, coding))
    if to_tensor:
        options.update(letterbox=True, mean=(124, 116, 104), std=58, out_format="NCHW")
    options.update(placement, border_val=(114, 7, 250))
    return Call("resize", [inp, (make.extent(), 2 * make.extent())], options)
