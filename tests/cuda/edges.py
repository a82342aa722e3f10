"""Calls that reach the variants and edges of the CUDA kernels which the common cases miss.

`EDGES` maps a name to the kernel that must run and a function that builds the call.
"""

import zlib

import numpy as np

from megarray import QuantizedArray, qint8, quint8
from tests.support.arrays import narrowed, random
from tests.support.calls import FAMILIES, Call, Maker
from tests.support.calls.warp import BORDERS, images, matrices

EDGES = {}


def edges(kernel, *rows):
    def register(build):
        for row in rows:
            name = "-".join([build.__name__, *(str(value).replace(" ", "") for value in row)])
            EDGES[name] = kernel, lambda rng, row=row: build(rng, *row)

    return register


def edge(name):
    return EDGES[name][1](np.random.default_rng(zlib.crc32(name.encode())))


@edges(
    "cuda.warp",
    *[("uint8", 3, "NHWC", "linear", width) for width in (64, 48, 67)],
    ("uint8", 3, "NHWC", "cubic", 68),
    ("uint8", 3, "NHWC", "lanczos4", 36),
    ("uint8", 3, "NHWC", "nearest", 68),
    ("int8", 3, "NHWC", "linear", 68),
    ("uint8", 4, "NHWC", "linear", 33),
    ("uint8", 6, "NHWC", "linear", 36),
    ("int16", 8, "NHWC", "cubic", 32),
    ("float16", 2, "NHWC", "linear", 65),
    ("float32", 2, "NCHW", "linear", 65),
    ("float32", 5, "NHWC", "cubic", 31),
)
def warp_interior(rng, dtype, channels, format, interp_mode, width):
    """Large enough for tiles that need no border. The odd size misaligns the second image."""
    inp = images(Maker(rng, 1, 1), 2, channels, (91, 101), dtype, format)
    mat = matrices(rng, 2, (91, 101), (49, width)) * 0.6 + [[0, 0, 20], [0, 0, 18]]
    options = {"format": format, "interp_mode": interp_mode}
    return Call("warp_affine", [inp, mat, (49, width), BORDERS[width % 5], 3], options)


@edges("cuda.warp", ("linear",), ("cubic",), ("lanczos4",))
def warp_tiles_that_touch_each_edge(rng, interp_mode):
    shifts = [(6, s) for s in np.arange(0, 9, 0.5)] + [(s, 4) for s in np.arange(0, 13, 0.5)]
    mat = np.array([[[1, 0, x], [0, 1, y]] for x, y in shifts])
    inp = random(rng, (24, 44, 3), "uint8")
    return Call("warp_affine", [inp, mat, (16, 32)], {"interp_mode": interp_mode})


@edges("cuda.warp", (32,), (33,))
def warp_matrices_around_the_inline_limit(rng, count):
    inp, mat = random(rng, (count, 5, 6, 3), "uint8"), matrices(rng, count, (5, 6), (3, 4))
    return Call("warp_affine", [inp, mat, (3, 4)], {})


@edges(
    "cuda.warp",
    ("bool", None),
    ("uint64", None),
    ("bool", "float32"),
    ("uint32", "float64"),
    ("int64", "float64"),
    ("uint64", "float16"),
    ("float32", "uint32"),
    ("float32", "int64"),
    ("float32", "uint64"),
)
def warp_nearest_of_rare_types(rng, dtype, out_dtype):
    inp = random(rng, (1, 9, 9, 2), dtype)
    inp = inp * np.float32(1e5) if dtype == "float32" else inp
    options = {"interp_mode": "nearest", "out_dtype": out_dtype and np.dtype(out_dtype)}
    return Call("warp_affine", [inp, [[1, 0, 1], [0, 0.5, -1]], (9, 9)], options)


@edges(
    "cuda.windows",
    *[(op, "uint8", 10, 1) for op in ("im2col", "sliding_window")],
    *[("im2col", "float32", size, stride) for size, stride in [(10, 1), (11, 1), (26, 8)]],
    ("sliding_window", "int16", 4, 1),
    ("sliding_window", "bool", 5, 1),
)
def windows(rng, op, dtype, size, stride):
    return Call(op, [random(rng, (2, 3, size, size), dtype), 3], {"stride": stride})


@edges(
    "cuda.windows",
    ("float32", (3, 37), (2, 3)),  # more taps than a tile holds
    ("uint8", 4, 4),
    ("uint8", 3, 1),  # an odd number of windows, and a last vector that is not whole
    ("float16", (3, 2), (1, 1)),
    ("uint8", (1, 50), 1),  # vectors that span several rows
)
def windows_of_strides_and_odd_sizes(rng, dtype, kernel, stride):
    return Call("im2col", [random(rng, (3, 3, 13, 51), dtype), kernel, 1, stride], {})


@edges("cuda.windows", (0,), (4,))
def windows_of_whole_vectors(rng, padding):
    return Call("sliding_window", [random(rng, (2, 3, 9, 24), "float32"), 8, padding, 4], {})


@edges("cuda.fold", ("float32", 4, 3, 1), ("int8", 20, 20, 1), ("float32", 3, 2, 5))
def col2im(rng, dtype, kernel, stride, dilation):
    size, span = (41, 70), dilation * (kernel - 1) + 1
    windows = np.prod([(side + 2 - span) // stride + 1 for side in size])
    columns = random(rng, (2, 2 * kernel**2, windows), dtype)
    return Call("col2im", [columns, size, kernel, 1, stride, dilation], {})


@edges(
    "cuda.pool",
    ("max_pool2d", "int64", 3),
    ("max_pool2d", "uint64", 2),
    ("max_pool2d", "uint32", 4),
    ("max_pool2d", "int16", 16),
    ("avg_pool2d", "int32", 4),
    ("avg_pool2d", qint8(0.5, rounding="even"), 16),
)
def pool(rng, op, dtype, channels):
    return Call(op, [random(rng, (2, 7, 9, channels), dtype), 2, 1, 1], {"format": "NHWC"})


@edges(
    "cuda.pool",
    ("avg_pool2d", "float32", (2, 3, 70, 90), (70, 90), None, 0),  # a reduction
    ("avg_pool2d", "uint16", (2, 128, 192, 3), 64, None, 0),  # sums of tiles, then a division
    ("avg_pool2d", quint8(0.5, 9), (2, 7, 7, 40), 7, None, 0),
    ("max_pool2d", "float32", (3, 20, 7, 7), 7, None, 0),
    ("avg_pool2d", "float32", (1, 2, 90, 700), (40, 300), (9, 40), 8),  # a window in each strip
    ("avg_pool2d", quint8(0.5, 9), (2, 70, 90, 3), (64, 70), 30, 20),  # shared by many threads
    ("max_pool2d", "float16", (1, 20, 300, 32), (17, 290), 9, 1),
    ("avg_pool2d", "float32", (1, 1, 2, 9000), (2, 8500), 100, 0),  # too wide for a strip
    ("avg_pool2d", quint8(0.5, 9), (2, 9, 333, 3), 3, 2, 1),  # several strips across
    ("max_pool2d", "uint8", (1, 130, 1400, 3), (2, 5), (1, 4), 1),  # and vectors that overhang them
    ("max_pool2d", "float32", (1, 6, 7, 32), 6, 1, 2),  # wide pixels
    ("avg_pool2d", "float32", (2, 6, 7, 32), 3, 2, 1),
)
def pool_large(rng, op, dtype, shape, kernel, stride, padding):
    options = {"format": "NHWC" if shape[3] in (3, 32, 40) else "NCHW"}
    options |= {"mode": "average"} if op == "avg_pool2d" else {}
    return Call(op, [random(rng, shape, dtype), kernel, stride, padding], options)


@edges(
    "cuda.reduce",
    ((70001,), None, "float32", "sum"),  # a tail that fills no vector
    ((70001,), None, "uint8", "sum"),
    ((20011, 3), 0, "uint8", "mean"),  # rows folded into vectors, and a tail
    ((2, 8192, 3), 1, "uint8", "max"),
    ((2, 8191, 3), 1, "int16", "sum_sqr"),  # rows that cannot be folded
    ((4099, 6), 0, "float16", "min"),
    ((600, 260), 0, "float32", "sum_sqr"),
    ((3, 40000), 1, "int8", "sum"),
    ((9, 3, 64, 64), (0, 2, 3), "float32", "mean"),
    ((9, 3, 63, 63), (0, 2, 3), "quint8", "mean"),
    ((5000, 3), 1, "float64", "sum"),
    ((301, 49), 1, "float32", "mean"),  # short rows, and a last one that ends inside a vector
    ((301, 9, 3), 1, "quint8", "mean"),
    ((70, 63), 1, "bool", "sum"),
    ((171, 101), 1, "float32", "mean"),  # lanes that share a row, in blocks that start anywhere
    ((33, 101, 3), 1, "quint8", "mean"),
    ((5, 101), 1, "float32", "mean"),
    ((5, 4128), 0, "uint8", "sum"),  # results that are wider than a vector
    ((30, 5, 40, 6), (0, 2), "int32", "min"),
    ((3, 16, 5, 16, 3), (1, 3), "uint8", "mean"),  # the means of an image's tiles
    ((3, 7, 171, 5, 3), (1, 3), "uint8", "mean"),  # layers that start anywhere, in two blocks
    ((2, 63, 13, 21, 3), (1, 3), "uint8", "mean"),  # and that fill the tile, with several lanes
    ((2, 3, 45, 3), (1, 3), "uint8", "mean"),
    ((2, 260, 2, 16, 3), (1, 3), "uint8", "sum"),
    ((5, 30, 6, 40), (1, 3), "uint16", "max"),
    ((300001,), None, "float64", "sum"),
    ((20000, 2), 0, "quint8", "min"),
    ((20000,), 0, "bool", "sum"),
    ((), None, "float32", "sum"),
)
def reduce(rng, shape, axis, dtype, mode):
    return Call("reduce", [random(rng, shape, dtype), mode, axis], {})


@edges("cuda.reduce", ("qint32", "sum"), ("qint32", "max"), (qint8(1, rounding="even"), "mean"))
def reduce_levels(rng, dtype, mode):
    inp = random(rng, (2, 50), dtype)
    return Call("reduce", [QuantizedArray(inp.values // 2, inp.qtype), mode, 0], {}, True)


@edges("cuda.dct", *[(block, "float16") for block in (2, 5, 6, 7)])
def dct(rng, block, dtype):
    inp = random(rng, (2, 2, 3 * block, 70 * block), dtype)
    return Call("dct_channel_select", [inp, None, None, block], {"out_dtype": np.dtype(dtype)})


@edges(
    "cuda.dct",
    (9, "float64", False, "NCHW", None),
    (16, "uint8", False, "NCHW4", "qint8"),
    (16, "float32", True, "NCHW", None),
    (32, "uint8", True, "NCHW4", None),
)
def dct_of_large_blocks(rng, block, dtype, masked, format, out_dtype):
    return FAMILIES["dct"].build(Maker(rng, 11, 19), dtype, block, masked, format, out_dtype)


@edges("cuda.idct", (9, "float64", False), (16, "float32", True), (32, "float32", False))
def idct_of_large_blocks(rng, block, dtype, masked):
    return FAMILIES["idct"].build(Maker(rng, 11, 19), dtype, block, masked)


@edges("cuda.dct", ([0, 16, 24, 32],), ([0, 15, 15, 32],), ([0, 2, 4, 32],))
def dct_packed(rng, offsets):
    inp, numbers = random(rng, (2, 3, 16, 40), "uint8"), rng.integers(0, 64, 32)
    options = {"format": "NCHW4", "out_dtype": qint8(3.0)}
    return Call("dct_channel_select", [inp, offsets, numbers], options)


@edges("cuda.idct", (1, "int8"), (2, "float16"), (5, "int32"), (6, "uint8"), (7, "int16"))
def idct(rng, block, dtype):
    coefficients = random(rng, (2, 2 * block**2, 3, 5), dtype)
    return Call("idct_channel_select", [coefficients, None, None, block], {})


def convolution(rng, types, format, channels, outputs, groups, kernel, size=(9, 12), **options):
    shapes = [(3, channels, *size), (outputs, channels // groups, kernel, kernel)]
    order = (0, 1, 2, 3) if format == "NCHW" else (0, 2, 3, 1)
    operands = [random(rng, [s[i] for i in order], t) for s, t in zip(shapes, types, strict=True)]
    return Call(
        "conv2d", [*map(narrowed, operands)], {"groups": groups, "format": format, **options}
    )


FLOATS, HALVES, BYTES = ("float32",) * 2, ("float16",) * 2, ("int8",) * 2
ZERO_POINTS = (quint8(0.1, 7), quint8(0.2, 200))


@edges(
    "cuda.conv.float",
    *[
        (types, format, groups, kernel)
        for types in (FLOATS, HALVES)
        for format in ("NCHW", "NHWC")
        for groups, kernel in [(1, 1), (2, 1), (2, 3), (4, 3)]
    ],
)
def conv_float(rng, types, format, groups, kernel):
    return convolution(rng, types, format, 16, 5 * groups, groups, kernel, padding=kernel // 2)


@edges(
    "cuda.conv.int8",
    *[
        (types, format, groups, kernel)
        for types in (BYTES, ZERO_POINTS)
        for format in ("NCHW", "NHWC")
        for groups, kernel in [(1, 1), (1, 3), (2, 3)]
    ],
)
def conv_int8(rng, types, format, groups, kernel):
    return convolution(rng, types, format, 32, 8 * groups, groups, kernel, padding=kernel // 2)


@edges("cuda.conv.int8", (2**29,))
def conv_with_a_dilation_that_no_tap_uses(rng, dilation):
    return convolution(rng, BYTES, "NHWC", 3, 5, 1, 1, padding=1, dilation=dilation)


@edges(
    "cuda.conv.direct",
    *[(FLOATS, "NCHW", 1, kernel, height) for kernel, height in [(3, 3), (3, 4), (3, 5), (7, 9)]],
    (ZERO_POINTS, "NHWC", 8, 3, 6),
    (("int32", "int64"), "NHWC", 2, 3, 6),
)
def conv_direct(rng, types, format, inputs, kernel, height):
    return convolution(
        rng, types, format, 2 * inputs, 4, 2, kernel, (height, 9), padding=kernel // 2
    )


@edges(
    "cuda.conv.direct",
    (FLOATS, "NHWC", 48, 9),  # runs of channels
    (ZERO_POINTS, "NHWC", 12, 9),
    (ZERO_POINTS, "NCHW", 5, 45),  # several blocks of bands
    (ZERO_POINTS, "NCHW", 2, 301),  # several blocks for a band
    (FLOATS, "NCHW", 2, 16),  # rows of whole sectors
)
def conv_depthwise(rng, types, format, channels, width):
    return convolution(rng, types, format, channels, channels, channels, 3, (6, width), padding=1)


@edges("cuda.conv.int8", (BYTES, 1), (ZERO_POINTS, 2))
def conv_int8_of_transposed_planes(rng, types, groups):
    return convolution(rng, types, "NCHW", 35 * groups, 5 * groups, groups, 1)


@edges(
    "cuda.conv_transpose",
    (FLOATS, "NCHW", 2, 3, 2),
    (FLOATS, "NHWC", 1, 2, 3),  # pixels that no tap reaches
    (HALVES, "NCHW", 1, 5, 4),
    (ZERO_POINTS, "NCHW", 1, 3, 2),
    (ZERO_POINTS, "NHWC", 2, 3, 1),
    (BYTES, "NHWC", 1, 3, 2),
)
def conv_transposed(rng, types, format, groups, kernel, stride):
    shapes = [(2, 36, 13, 14), (36, 5, kernel, kernel)]
    order = (0, 1, 2, 3) if format == "NCHW" else (0, 2, 3, 1)
    operands = [random(rng, [s[i] for i in order], t) for s, t in zip(shapes, types, strict=True)]
    options = {"stride": stride, "padding": 1, "groups": groups, "format": format}
    return Call("conv_transpose2d", operands, options)


@edges(
    "cuda.weight_grad",
    *[("float32", format, 2, 5, 3, (30, 23)) for format in ("NCHW", "NHWC")],  # runs and a rest
    ("uint8", "NCHW", 1, 5, 3, (15, 15)),  # small planes, packed one after another
    ("float16", "NHWC", 1, 5, 1, (15, 15)),
    ("float32", "NCHW", 2, 1, 3, (30, 23)),  # narrow groups, with several runs
    ("float32", "NHWC", 11, 1, 3, (9, 8)),
)
def weight_grad(rng, dtype, format, groups, outputs, kernel, size):
    shapes = [(3, channels * groups, *size) for channels in (3, outputs)]
    order = (0, 1, 2, 3) if format == "NCHW" else (0, 2, 3, 1)
    types = dtype, "float32" if dtype == "uint8" else dtype
    operands = [random(rng, [s[i] for i in order], t) for s, t in zip(shapes, types, strict=True)]
    options = {"padding": kernel // 2, "groups": groups, "format": format}
    return Call("conv2d_weight_grad", [*operands, kernel], options)


@edges(
    "cuda.matmul",
    *[
        (types, left, right, transpose_b)
        for types in (BYTES, ZERO_POINTS, HALVES)
        for left, right, transpose_b in [
            ((8, 32), (12, 32), True),  # int8 needs no packing, and nothing after cuBLAS
            ((2, 8, 32), (32, 12), False),
            ((8, 17), (2, 17, 3), False),
            ((2, 37, 131), (2, 131, 133), False),  # several tiles, whose lines start anywhere
            ((3, 144), (144, 128), False),  # a row of ones that has a tile to itself
            ((2, 1, 3, 5, 1), (4, 3, 1, 1), False),
        ]
    ],
)
def matmul(rng, types, left, right, transpose_b):
    operands = [random(rng, left, types[0]), random(rng, right, types[1])]
    return Call("matmul", operands, {"transpose_b": transpose_b})
