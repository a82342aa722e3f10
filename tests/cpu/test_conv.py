"""Convolution as a blocked product, and the choice of algorithm."""

from unittest import mock

import numpy as np
import pytest

import megarray
from megarray.cpu.conv import implicit_gemm
from megarray.cpu.gemm import driver
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.products import check, forced, layer, per_channel
from tests.support.arrays import make_type, narrowed, random
from tests.support.kernels import ran

pytestmark = pytest.mark.usefixtures("guarded_writes")

FORMATS = ["NHWC", "NCHW"]
TYPES = [
    ("float32", "float32"),
    ("float16", "float16"),
    ("float64", "float64"),
    ("uint8", "float32"),
    ("int8", "int8"),
    ("int8", "uint8"),
    ("uint8", "int8"),
    ("uint8", "uint8"),
    ("int16", "int16"),
    ("uint16", "int8"),
    ("int32", "uint64"),
    ("quint8", "qint8"),
    ("quint8", "quint8"),
    ("quint4", "qint4"),
]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_any_window_on_any_type(rng, format, types):
    for _ in range(12):
        kernel, stride, dilation = (tuple(rng.integers(1, 5, 2).tolist()) for _ in range(3))
        padding, groups = tuple(rng.integers(0, 3, 2).tolist()), int(rng.choice([1, 1, 3]))
        size = [d * (k - 1) + rng.integers(1, 15) for k, d in zip(kernel, dilation, strict=True)]
        inputs, outputs = groups * rng.integers(1, 10), groups * rng.choice([1, 16, 17, 64, 70])
        shape = (rng.integers(1, 4), inputs, *size)
        operands = layer(rng, format, shape, outputs, kernel, types, groups)
        mode = rng.choice(["cross_correlation", "convolution"]).item()
        options = (None, stride, padding, dilation, groups, mode)
        check("conv2d", "gemm", *map(narrowed, operands), *options, format=format)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("types", [("float32", "float32"), ("quint8", "quint8")], ids="-".join)
@pytest.mark.parametrize(
    ("shape", "kernel", "padding"),
    [
        pytest.param((1, 4, 2, 1601), (2, 3), 1, id="blocks within a row"),
        pytest.param((2, 4, 45, 41), (3, 3), 0, id="blocks of rows"),
        pytest.param((70, 3, 5, 5), (3, 3), 1, id="blocks of images"),
        pytest.param((2, 181, 6, 7), (3, 3), 1, id="chunks of depth"),
        pytest.param((3, 8, 31, 29), (1, 1), 0, id="pointwise"),
        pytest.param((1, 2, 1, 1), (3, 3), 4, id="mostly padding"),
    ],
)
def test_each_way_to_cut_the_work(rng, format, types, shape, kernel, padding):
    operands = layer(rng, format, shape, 70, kernel, types)
    check("conv2d", "gemm", *operands, padding=padding, format=format)


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "stride", "padding", "dilation"),
    [
        ((3, 30, 7, 6), 70, (7, 5), 1, (3, 2), 1),
        ((2, 141, 9, 11), 8, (3, 4), (1, 2), ((7, 9), (0, 9)), 3),
        ((1, 40, 2, 900), 24, (5, 2), 1, (2, 0), 1),
        ((130, 64, 2, 2), 16, (3, 3), 1, 4, 1),
    ],
)
@pytest.mark.parametrize("mode", ["cross_correlation", "convolution"])
def test_skipping_the_padding_changes_no_bit(
    rng, shape, outputs, kernel, stride, padding, dilation, mode
):
    inp, weight = layer(rng, "NHWC", shape, outputs, kernel)
    options = random(rng, outputs, "float32"), stride, padding, dilation, 1, mode
    for tap in 1, np.inf:  # Padding times infinity is NaN.
        weight[3, 0, 0, 0] = tap
        with mock.patch.object(driver, "reach_table", wraps=driver.reach_table) as table:
            out = check("conv2d", "gemm", inp, weight, *options, format="NHWC")
        assert table.called
        with forced("conv2d", "gemm"), mock.patch.object(implicit_gemm, "MOST_TAKEN", 0):
            np.testing.assert_array_equal(
                megarray.conv2d(inp, weight, *options, format="NHWC"), out
            )


@pytest.mark.parametrize(("shape", "outputs"), [((2, 12, 7, 9), 8), ((1, 64, 21, 21), 128)])
def test_planes_that_are_moved_to_nhwc(rng, shape, outputs):
    inp, weight = layer(rng, "NCHW", shape, outputs, (3, 3))
    residual = random(rng, (shape[0], outputs, *((n + 1) // 2 for n in shape[2:])), "float32")
    check("conv2d", "transposed", inp, weight, None, 2, 1, residual=residual)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("outputs", "spread"), [(3, 4), (8, 2), (12, 4), (24, 2), (70, 2)])
def test_outputs_that_are_spread_over_lanes(rng, dtype, outputs, spread):
    for inputs, groups, kernel, mode in (8, 5, 3, "convolution"), (800, 1, 2, "cross_correlation"):
        shape, channels = (2, inputs * groups, 5, 7), outputs * groups
        operands = layer(rng, "NHWC", shape, channels, (kernel, kernel), [dtype] * 2, groups)
        options = random(rng, channels, dtype), 1, 1, 1, groups, mode
        with mock.patch.object(implicit_gemm, "best_spread", return_value=spread) as asked:
            check("conv2d", "gemm", *operands, *options, format="NHWC")
        assert asked.called


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("activation", "rounding"), [("relu", "away"), ("identity", "even"), ("h_swish", "away")]
)
def test_requantized_results_have_the_bits_of_the_array_api_path(rng, format, activation, rounding):
    weights = per_channel(rng, "quint8", 106, axis=0)
    inp, weight = layer(rng, format, (2, 10, 21, 23), 106, (3, 3), ("quint8", weights), groups=2)
    sums = megarray.qint32(np.float32(weights.scale) * np.float32(inp.qtype.scale), axis=0)
    options = {
        "bias": megarray.QuantizedArray(rng.integers(-9999, 9999, 106, "int32"), sums),
        "residual": random(
            rng, (2, 19, 21, 106) if format == "NHWC" else (2, 106, 19, 21), "qint8"
        ),
        "out_dtype": make_type("quint8", 0.7, rounding=rounding),
        "nonlinear_mode": activation,
        "groups": 2,
        "format": format,
    }
    out = check("conv2d", "gemm", inp, weight, **options)
    with megarray.config_context(kernels=False):
        np.testing.assert_array_equal(out.values, megarray.conv2d(inp, weight, **options).values)


@pytest.mark.parametrize("rounding", ["away", "even"])
def test_ties_round_as_a_division_does_at_any_scale(rng, rounding):
    levels = np.arange(-128, 128, dtype="int8").reshape(1, 16, 16, 1)
    odd = np.arange(-63, 64, 2, dtype="int8").reshape(64, 1, 1, 1)
    for scale in np.float32([*rng.uniform(0.001, 9, 40), 2.0**-60, 2.0**50]):
        inp = megarray.QuantizedArray(levels, megarray.qint8(scale))
        weight = megarray.QuantizedArray(odd, megarray.qint8(0.5))
        out = megarray.qint8(scale * rng.choice([1, 3, 7]), rounding=rounding)
        with forced("conv2d", "gemm"):
            actual = megarray.conv2d(inp, weight, format="NHWC", out_dtype=out)
        real = (levels * odd.ravel().astype("float32")) * (scale * np.float32(0.5))
        with megarray.config_context(kernels=False):
            np.testing.assert_array_equal(actual.values, megarray.quantize(real, out).values)


@pytest.mark.parametrize(
    ("name", "zero", "activation"),
    [
        ("qint8", 0, "identity"),
        ("quint8", 1, "relu"),
        ("quint8", 254, "identity"),
        ("quint4", 7, "relu"),
    ],
)
def test_every_sum_near_a_tie_gets_the_level_of_the_exact_steps(rng, name, zero, activation):
    sums = np.arange(-16_000, 16_000)
    digits = np.stack(np.divmod(sums, 127), -1).astype("int8").reshape(1, 1, -1, 2)
    scales = np.float32(rng.uniform(0.003, 0.03, 64))
    inp = megarray.QuantizedArray(digits, megarray.qint8(0.5))
    weight = np.tile(np.int8([127, 1]), (64, 1, 1, 1))
    weight = megarray.QuantizedArray(weight, megarray.qint8(scales, axis=0))
    out = make_type(name, 0.37, **({"zero_point": zero} if zero else {}))
    with forced("conv2d", "gemm"):
        actual = megarray.conv2d(
            inp, weight, format="NHWC", out_dtype=out, nonlinear_mode=activation
        )
    exact = np.float32(sums[:, None]) * (scales * np.float32(0.5)) / np.float32(0.37)
    levels = np.trunc(np.float64(exact) + np.copysign(0.5, exact)) + zero
    low, high = {"qint8": (-128, 127), "quint8": (0, 255), "quint4": (0, 15)}[name]
    expected = np.clip(levels, zero if activation == "relu" else low, high)
    np.testing.assert_array_equal(actual.values[0, 0], expected)


def test_a_bias_near_the_end_of_int32_is_added_in_64_bits(rng):
    inp, weight = layer(rng, "NHWC", (1, 8, 5, 5), 20, (3, 3), ("uint8", "int8"))
    bias = np.zeros(20, "int32")
    bias[-1] = -(2**31)
    weight[-1] = -1
    check("conv2d", "gemm", inp, weight, bias, format="NHWC", out_dtype="int64")
    with forced("conv2d", "gemm"), pytest.raises(OverflowError, match="conv2d"):
        megarray.conv2d(inp, weight, bias, format="NHWC")


def test_threads_that_share_a_block_keep_each_group_s_zero_points_apart(rng):
    inp, weight = layer(
        rng, "NHWC", (1, 16 * 32, 7, 7), 16 * 200, (1, 1), ["quint8"] * 2, groups=16
    )
    operands = inp, megarray.prepack(weight)
    expected = check("conv2d", "gemm", inp, weight, groups=16, format="NHWC").values
    with forced("conv2d", "gemm"), megarray.config_context(threads=5):
        for _ in range(100):
            out = megarray.conv2d(*operands, groups=16, format="NHWC")
            np.testing.assert_array_equal(out.values, expected)


def test_a_wide_dilation_needs_little_scratch(rng):
    inp, weight = layer(rng, "NHWC", (1, 64, 3, 8), 16, (3, 3))
    with forced("conv2d", "gemm"):
        out = megarray.conv2d(inp, weight, padding=(50_000, 1), dilation=(50_000, 1), format="NHWC")
    middle = check("conv2d", "gemm", inp, weight[:, 1:2], padding=(0, 1), format="NHWC")
    np.testing.assert_allclose(out, middle, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "dtype", "options", "algorithm"),
    [
        ((1, 64, 28, 28), 64, 3, "float32", {}, "winograd4"),
        ((1, 128, 6, 6), 128, 3, "float32", {"padding": 1}, "winograd2"),
        ((1, 64, 9, 9), 64, 3, "float32", {"stride": 2}, "gemm"),
        ((1, 64, 28, 28), 64, 3, "int8", {}, "gemm"),
        ((1, 3, 28, 28), 64, 7, "float32", {}, "gemm"),
        ((1, 32, 28, 28), 64, 1, "float32", {}, "gemm"),
        ((1, 64, 28, 28), 64, 3, "float32", {"groups": 64}, "channelwise"),
        ((1, 5, 28, 28), 5, 3, "float32", {"groups": 5}, "direct"),
    ],
)
def test_the_shape_picks_the_algorithm(rng, shape, outputs, kernel, dtype, options, algorithm):
    groups = options.get("groups", 1)
    operands = layer(rng, "NHWC", shape, outputs, (kernel, kernel), (dtype, dtype), groups)
    with ran() as names:
        megarray.conv2d(*operands, format="NHWC", **options)
    assert names == [f"cpu.conv.{algorithm}"]
