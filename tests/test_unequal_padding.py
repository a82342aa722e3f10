"""Every kernel is right for a window whose two sides have different paddings."""

import itertools

import pytest

from tests.cpu.products import forced, layer
from tests.support.arrays import random
from tests.support.kernels import ran
from tests.support.paths import Path

PADDINGS = [((0, 1), (0, 1)), ((2, 0), (0, 2)), ((0, 0), (2, 1)), ((1, 2), (0, 0))]
pytestmark = pytest.mark.parametrize("padding", PADDINGS, ids=str)
FLOATS, LEVELS = ("float32", "float32"), ("quint8", "qint8")
# Each layer has its types, its filter, its stride and its groups.
LAYERS = {
    "direct": [(FLOATS, 3, 1, 8), (FLOATS, 3, 2, 2), (LEVELS, 3, 1, 8)],
    "dots": [(FLOATS, 3, 1, 1), (LEVELS, 1, 1, 1)],
    "winograd2": [(FLOATS, 3, 1, 1)],
    "winograd4": [(FLOATS, 3, 1, 1)],
    "gemm": [(FLOATS, 3, 2, 1), (FLOATS, 1, 1, 1), (FLOATS, 1, 2, 1), (LEVELS, 3, 1, 1)],
}


def check_layer(path, rng, padding, types, kernel, stride, groups):
    for format in "NCHW", "NHWC":
        operands = layer(rng, format, (2, 8, 6, 10), 8, (kernel, kernel), types, groups)
        options = {"stride": stride, "groups": groups, "format": format}
        path.check("conv2d", *operands, padding=padding, **options)


@pytest.mark.parametrize("algorithm", LAYERS)
def test_each_convolution_algorithm(rng, padding, algorithm):
    with forced("conv2d", algorithm):
        for options in LAYERS[algorithm]:
            check_layer(Path(), rng, padding, *options)


def test_rows_as_columns(rng, padding):
    with forced("conv2d", "columns"):
        operands = layer(rng, "NHWC", (2, 8, 3, 20), 8, (1, 5), groups=8)
        Path().check("conv2d", *operands, padding=(0, padding[0][::-1]), groups=8, format="NHWC")


def test_a_padded_pointwise_layer_is_no_plain_product(rng, padding):
    with ran() as names:
        check_layer(Path(), rng, padding, FLOATS, 1, 1, 1)
    assert names and not {"cpu.conv.gemv", "cpu.conv.planes"} & {*names}


@pytest.mark.paths("generic", "strict", "cuda")
def test_convolution_on_other_paths(path, rng, padding):
    for options in LAYERS["gemm"] + LAYERS["direct"]:
        check_layer(path, rng, padding, *options)


@pytest.mark.paths("tuned", "generic", "cuda")
@pytest.mark.parametrize("dtype", ["float32", "quint8"])
def test_windows(path, rng, padding, dtype):
    """Some of these windows tile the images, or would without their padding."""
    for kernel, stride, dilation in (3, 1, 1), (2, 2, 1), (1, 1, 1), ((3, 1), 1, 2), (3, (2, 5), 1):
        x, geometry = random(rng, (2, 2, 6, 8), dtype), (kernel, padding, stride, dilation)
        path.check("sliding_window", x, *geometry)
        cols = random(rng, path.check("im2col", x, *geometry).shape, "float32")
        path.check("col2im", cols, (6, 8), *geometry)


@pytest.mark.paths("tuned", "generic", "cuda")
@pytest.mark.parametrize("dtype", ["float32", "quint8"])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pooling(path, rng, padding, dtype, ceil_mode):
    shapes = {"NCHW": (1, 2, 9, 19), "NHWC": (1, 9, 10, 40)}
    for format, (kernel, stride) in itertools.product(shapes, [(3, 2), (3, 3), (9, 1 + ceil_mode)]):
        x, options = random(rng, shapes[format], dtype), {"format": format, "ceil_mode": ceil_mode}
        path.check("max_pool2d", x, kernel, stride, padding, **options)
        for mode in "average", "average_count_exclude_padding":
            path.check("avg_pool2d", x, kernel, stride, padding, mode, **options)
