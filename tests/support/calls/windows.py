from tests import reference
from tests.reference.layouts import PACK
from tests.reference.windows import pair
from tests.support.arrays import narrowed
from tests.support.calls.family import Call, family
from tests.support.calls.warp import images

GEOMETRY = {
    "kernel_size": [1, 3, (2, 5), (4, 1)],
    "padding": [0, 1, (3, 2), "same", ((0, 2), (1, 0))],
    "stride": [1, 2, (1, 3)],
    "dilation": [1, (2, 3)],
}


def image_size(make, kernel_size, dilation=1):
    """An image size with room for at least one window."""
    return [
        make.extent() + d * (k - 1) for k, d in zip(pair(kernel_size), pair(dilation), strict=True)
    ]


@family(
    op=["im2col", "sliding_window"],
    dtype=["int8", "float16", "float32", "int64", "quint8"],
    **GEOMETRY,
)
def unfold(make, op, dtype, **geometry):
    size = image_size(make, geometry["kernel_size"], geometry["dilation"])
    return Call(op, [make.array((make.between(1, 2), make.between(1, 3), *size), dtype)], geometry)


@family(dtype=["float16", "float32", "float64", "uint8", "int64"], **GEOMETRY)
def fold(make, dtype, **geometry):
    size = image_size(make, geometry["kernel_size"], geometry["dilation"])
    image = make.array((make.between(1, 2), make.between(1, 3), *size), dtype)
    cols = make.array(reference.im2col(image, **geometry).values.shape, dtype)
    return Call("col2im", [narrowed(cols, 58), tuple(size)], geometry, dtype == "int64")


@family(
    mode=["max", "average", "average_count_exclude_padding"],
    dtype=["int8", "uint16", "float16", "float32", "float64", "quint8"],
    format=["NCHW", "NHWC", "NCHW4", "NCHW88"],
    window=[
        (2, None, 0),
        (3, 2, 1),
        (3, 1, 2),
        ((2, 5), (1, 3), (0, 2)),
        (4, 3, "same"),
        (3, 3, ((2, 0), (0, 1))),
    ],
    ceil_mode=[False, True],
)
def pool(make, mode, dtype, format, window, ceil_mode):
    channels = make.between(1, 2) * PACK[format] if format in PACK else make.extent()
    inp = images(make, make.between(1, 2), channels, image_size(make, window[0]), dtype, format)
    options = {"format": format, "ceil_mode": ceil_mode}
    if mode == "max":
        return Call("max_pool2d", [inp, *window], options)
    return Call("avg_pool2d", [inp, *window, mode], options)
