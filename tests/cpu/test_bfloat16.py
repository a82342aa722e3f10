"""Products of bfloat16, which the blocked product takes in pairs where the processor can."""

import ml_dtypes
import numpy as np
import pytest

import megarray
from megarray.cpu.targets import current_target
from tests.cpu.products import check, forced, layer
from tests.support.arrays import random

B = np.dtype(ml_dtypes.bfloat16)


def with_infinities(x):
    """Beside a weight of 0 that only fills a word, any of these would become a NaN."""
    x.flat[:: x.size // 5 + 1] = x.flat[-1] = np.inf
    return x


@pytest.mark.parametrize("format", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("channels", "kernel", "options"),
    [
        (6, (3, 3), {"padding": 1}),
        (3, (7, 7), {"padding": 3, "stride": 2}),
        (3, (1, 2), {}),
        (33, (1, 1), {}),
        (65, (3, 3), {"stride": 4, "conv_mode": "convolution"}),
        (10, (2, 3), {"groups": 2, "dilation": 2, "padding": 2}),
    ],
    ids=str,
)
def test_layers(rng, format, channels, kernel, options):
    groups = options.get("groups", 1)
    x, w = layer(rng, format, (2, channels, 11, 37), 21 * groups, kernel, (B, B), groups)
    check("conv2d", "gemm", with_infinities(x), w, format=format, **options)


@pytest.mark.parametrize("kernel", [(3, 3), (3, 4)], ids=["filled words", "words across pixels"])
def test_skipping_the_padding(rng, kernel):
    x, w = layer(rng, "NHWC", (2, 35, 5, 7), 21, kernel, (B, B))
    check("conv2d", "gemm", with_infinities(x), w, padding=2, format="NHWC")
    w[3, 0, 0, 0] = np.inf  # Now the padding counts.
    check("conv2d", "gemm", x, w, padding=2, format="NHWC")


@pytest.mark.parametrize(("channels", "outputs"), [(24, 4), (12, 8), (7, 8)])
def test_few_outputs_take_several_lanes_each(rng, channels, outputs):
    x, w = layer(rng, "NHWC", (1, channels, 9, 20), outputs, (3, 3), (B, B))
    check("conv2d", "gemm", with_infinities(x), w, padding=1, format="NHWC")


@pytest.mark.parametrize(
    ("algorithm", "format", "channels", "kernel", "stride"),
    [
        ("direct", "NHWC", 21, 3, 2),
        ("direct", "NHWC", 3, 5, 2),
        ("direct", "NCHW", 4, 3, 2),
        ("direct", "NCHW", 4, 5, 1),
        ("channelwise", "NHWC", 21, 3, 1),
    ],
)
def test_depthwise_layers_widen_as_they_read(rng, algorithm, format, channels, kernel, stride):
    x, w = layer(rng, format, (2, channels, 9, 37), channels, (kernel,) * 2, (B, B), channels)
    check("conv2d", algorithm, with_infinities(x), w, None, stride, 1, 1, channels, format=format)


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("depth", [1, 2, 31, 64, 1301])
def test_matrices(rng, depth, transpose_a, transpose_b):
    a = with_infinities(random(rng, (2, depth, 27) if transpose_a else (2, 27, depth), B))
    b = with_infinities(random(rng, (2, 21, depth) if transpose_b else (2, depth, 21), B))
    check("matmul", "gemm", a, b, transpose_a, transpose_b)


@pytest.mark.parametrize("algorithm", ["gemv_dot", "gemv_axpy"])
@pytest.mark.parametrize(("rows", "depth"), [(1, 7), (3, 70), (4, 1003)])
def test_a_few_rows(rng, algorithm, rows, depth):
    a, b = (with_infinities(random(rng, shape, B)) for shape in [(rows, depth), (depth, 41)])
    check("matmul", algorithm, a, b)


@pytest.mark.parametrize("format", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("inputs", "groups"), [(6, 1), (10, 2)])
def test_transposed_layers(rng, format, inputs, groups):
    x, w = layer(rng, format, (2, inputs, 7, 9), inputs, (3, 3), (B, B), groups)
    options = {"stride": 2, "groups": groups, "format": format}
    check("conv_transpose2d", "gemm", with_infinities(x), w, **options)


@pytest.mark.skipif(not current_target().has_bfloat16_dot, reason="this processor has none")
def test_the_dot_product_is_used_and_takes_subnormals_for_zero():
    a, b = np.full((32, 32), 2.0**-130, B), np.full((32, 32), 2.0**100, B)
    with forced("matmul", "gemm"):
        assert not megarray.matmul(a, b).any()


@pytest.mark.parametrize(
    ("format", "algorithm", "types"),
    [
        ("NHWC", "winograd4", (B, B)),
        ("NCHW", "winograd2", (B, B)),
        ("NCHW", "winograd4", ("f2", "f4")),
    ],
    ids=str,
)
def test_winograd_widens_its_operands(rng, format, algorithm, types):
    x, w = layer(rng, format, (2, 67, 11, 13), 21, (3, 3), types)
    x[1, 5, 5, 5] = np.inf  # Its tiles are redone.
    check("conv2d", algorithm, x, w, padding=1, format=format)
