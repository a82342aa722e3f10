"""The convolutions whose lanes are not output channels: dots, planes and turned layers."""

import numpy as np
import pytest

import megarray
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.products import check, forced, layer, per_channel
from tests.support.arrays import guarded, make_type, narrowed, random
from tests.support.kernels import ran
from tests.support.paths import Path

pytestmark = pytest.mark.usefixtures("guarded_writes")

FLOATS = ("float32", "float32")
TYPES = [
    FLOATS,
    ("float16", "float16"),
    ("float64", "float64"),
    ("int8", "int8"),
    ("uint8", "uint8"),
    ("int32", "int32"),
    ("quint8", "qint8"),
    ("quint8", "quint8"),
]


@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_dots_take_any_window_on_any_type(rng, types):
    for turn in range(12):
        kernel, stride, dilation = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(3))
        padding, format = tuple(rng.integers(0, 2, 2).tolist()), ("NHWC", "NCHW")[turn % 3 == 2]
        size = [d * (k - 1) + rng.integers(1, 15) for k, d in zip(kernel, dilation, strict=True)]
        groups = 3 if turn % 4 == 3 else 1
        shape = (rng.integers(1, 4), groups * rng.choice([1, 7, 16, 33, 64, 70]), *size)
        operands = layer(rng, format, shape, groups * rng.choice([3, 7, 19]), kernel, types, groups)
        mode = rng.choice(["cross_correlation", "convolution"]).item()
        options = (None, stride, padding, dilation, groups, mode)
        check("conv2d", "dots", *map(narrowed, operands), *options, format=format)


@pytest.mark.parametrize("outputs", range(1, 7))
@pytest.mark.parametrize("format", ["NHWC", "NCHW"])
def test_dots_give_each_output_its_own_bias_over_many_blocks(rng, format, outputs):
    inp, weight = layer(rng, format, (2, 20, 41, 47), outputs, (3, 3))
    out = check("conv2d", "dots", inp, weight, random(rng, (outputs,), "float32"), format=format)
    if outputs == 3:
        options = {"residual": out, "nonlinear_mode": "sigmoid", "format": format}
        check("conv2d", "dots", inp, weight, out[::-1], **options)


@pytest.mark.parametrize("name", ["qint8", "quint8"])
def test_dots_requantize_to_the_bits_of_the_array_api_path(rng, name):
    weights = per_channel(rng, name, 5, axis=0)
    inp, weight = layer(rng, "NHWC", (2, 67, 11, 13), 5, (3, 3), ("quint8", weights))
    sums = megarray.qint32(np.float32(weights.scale) * np.float32(inp.qtype.scale), axis=0)
    bias = megarray.QuantizedArray(rng.integers(-9999, 9999, 5, "int32"), sums)
    options = {"bias": bias, "padding": 1, "format": "NHWC", "out_dtype": make_type("quint8", 0.7)}
    out = check("conv2d", "dots", inp, weight, **options)
    with megarray.config_context(kernels=False):
        np.testing.assert_array_equal(out.values, megarray.conv2d(inp, weight, **options).values)


@pytest.mark.parametrize("padding", [0, 1])
def test_dots_keep_a_nan_out_of_the_windows_beside_it(padding):
    inp, weight = np.ones((1, 9, 9, 5), "float32"), np.ones((3, 1, 1, 5), "float32")
    inp[0, 4, 4] = np.nan
    with forced("conv2d", "dots"):
        out = megarray.conv2d(inp, weight, padding=padding, format="NHWC")
    assert np.isnan(out).sum() == 3 and np.isnan(out[0, 4 + padding, 4 + padding]).all()


@pytest.mark.parametrize("types", [*TYPES[:3], ("uint8", "float32")], ids="-".join)
def test_planes_around_a_tile(rng, types):
    for outputs, width in (1, 130), (2, 9), (3, 16), (7, 17), (13, 5), (31, 65), (70, 1100):
        inp, weight = layer(rng, "NCHW", (2, 11, 1, width), outputs, (1, 1), types)
        check("conv2d", "planes", inp, weight, random(rng, (outputs,), types[1]))


@pytest.mark.parametrize(
    ("kernel", "padding", "name"), [(1, 0, "planes"), (1, 1, "gemm"), (3, 1, "gemm")]
)
def test_pixels_that_a_stride_skips_are_left_out_first(rng, kernel, padding, name):
    inp, weight = layer(rng, "NCHW", (2, 5, 31, 47), 40, (kernel, 1))
    with ran() as names:
        Path().check("conv2d", guarded(inp, "after"), weight, stride=(2, 3), padding=(padding, 0))
    assert names == [f"cpu.conv.{name}"]


@pytest.mark.parametrize("outputs", [2, 11])
def test_each_group_of_planes_has_its_own_filters_and_bias(rng, outputs):
    inp, weight = layer(rng, "NCHW", (3, 5 * 6, 13, 9), 5 * outputs, (1, 1), groups=5)
    check("conv2d", "planes", inp, weight, random(rng, (5 * outputs,), "float32"), groups=5)


@pytest.mark.parametrize("outputs", [2, 50])
def test_planes_add_a_full_bias_and_a_residual(rng, outputs):
    inp, weight = layer(rng, "NCHW", (3, 20, 31, 29), outputs, (1, 1))
    bias, residual = (random(rng, (3, outputs, 31, 29), "float32") for _ in range(2))
    check("conv2d", "planes", inp, weight, bias, residual=residual, nonlinear_mode="h_swish")


@pytest.mark.parametrize("format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("types", [FLOATS, ("quint8", "qint8")], ids="-".join)
def test_a_row_is_convolved_as_a_column(rng, format, types):
    inp, weight = layer(rng, format, (2, 21, 3, 50), 21, (1, 7), types, groups=21)
    options = {"stride": (1, 2), "padding": (0, 3), "groups": 21, "conv_mode": "convolution"}
    out = check("conv2d", "columns", inp, weight, format=format, **options)
    if types == FLOATS:
        check("conv2d", "columns", inp, weight, out, residual=out, format=format, **options)


@pytest.mark.parametrize("types", TYPES[:3], ids="-".join)
@pytest.mark.parametrize(("format", "shape"), [("NCHW", (3, 70, 1, 1)), ("NHWC", (1, 33, 1, 2))])
def test_a_few_pixels_are_multiplied_as_vectors(rng, format, shape, types):
    inp, weight = layer(rng, format, shape, 203, (1, 1), types)
    out = check("conv2d", "gemv", inp, weight, random(rng, (203,), types[1]), format=format)
    check("conv2d", "gemv", inp, weight, residual=out, format=format)


@pytest.mark.parametrize(
    ("format", "shape", "outputs", "kernel", "algorithm"),
    [
        ("NHWC", (1, 64, 28, 28), 3, 5, "dots"),
        ("NCHW", (1, 256, 7, 7), 1, 5, "dots"),
        ("NHWC", (1, 3, 28, 28), 2, 5, "direct"),
        ("NCHW", (1, 64, 32, 32), 64, 1, "planes"),
        ("NCHW", (8, 256, 1, 1), 256, 1, "gemm"),
        ("NCHW", (1, 256, 1, 1), 256, 1, "gemv"),
    ],
)
def test_the_shape_picks_the_algorithm(rng, format, shape, outputs, kernel, algorithm):
    with ran() as names:
        megarray.conv2d(*layer(rng, format, shape, outputs, (kernel, kernel)), format=format)
    assert names == [f"cpu.conv.{algorithm}"]
