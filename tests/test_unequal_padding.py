"""Every kernel is right for a window whose two sides have different paddings."""

from functools import partial

import pytest

from tests.cpu.products import forced, layer
from tests.support.arrays import random
from tests.support.kernels import ran
from tests.support.paddings import PADDINGS, check_all_pooling, check_all_windows, check_padded
from tests.support.paths import Path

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
        check_padded(path, padding, "conv2d", *operands, **options)


@pytest.mark.parametrize("algorithm", LAYERS)
def test_each_convolution_algorithm(rng, padding, algorithm):
    with forced("conv2d", algorithm):
        for options in LAYERS[algorithm]:
            check_layer(Path(), rng, padding, *options)


def test_rows_as_columns(rng, padding):
    with forced("conv2d", "columns"):
        operands = layer(rng, "NHWC", (2, 8, 3, 20), 8, (1, 5), groups=8)
        check_padded(
            Path(), ((0, 0), padding[0][::-1]), "conv2d", *operands, groups=8, format="NHWC"
        )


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
@pytest.mark.parametrize("check", [check_all_pooling, check_all_windows])
def test_pooling_and_windows(path, rng, padding, dtype, check):
    check(path, padding, partial(random, rng, dtype=dtype))
