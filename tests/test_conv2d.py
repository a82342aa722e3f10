import numpy as np
import pytest

from megarray import QuantizedArray, qint8, qint32, quint8
from tests import reference
from tests.support.arrays import random
from tests.support.compare import assert_matches

# Input shape, weight shape and options of layers that call for different algorithms.
LAYERS = {
    "3x3": ((1, 32, 19, 21), (32, 32, 3, 3), {"padding": 1}),
    "3x3_deep": ((2, 130, 7, 7), (70, 130, 3, 3), {"padding": 1}),
    "3x3_stride_2": ((1, 17, 19, 21), (20, 17, 3, 3), {"padding": 1, "stride": 2}),
    "1x1": ((2, 40, 9, 11), (33, 40, 1, 1), {}),
    "stem": ((1, 3, 33, 37), (16, 3, 7, 7), {"padding": 3, "stride": 2}),
    "depthwise": ((1, 19, 15, 37), (19, 1, 3, 3), {"padding": 1, "groups": 19}),
    "multiplier": ((1, 5, 15, 19), (10, 1, 3, 3), {"groups": 5}),
    "image_filter": ((1, 1, 30, 70), (1, 1, 5, 5), {"padding": 2}),
    "all_padding": ((1, 2, 1, 1), (3, 2, 3, 3), {"padding": 4, "dilation": 2}),
}


def layer(rng, name, format, types=("float32", "float32")):
    *shapes, options = LAYERS[name]
    if format == "NHWC":
        shapes = [(n, h, w, c) for n, c, h, w in shapes]
    inp, weight = (random(rng, shape, dtype) for shape, dtype in zip(shapes, types, strict=True))
    return inp, weight, {"format": format, **options}


def pixels(values, dtype):
    return np.array(values, dtype).reshape(1, 1, 1, -1)


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", LAYERS)
def test_float32_error_is_within_2e_5_of_the_norm(path, rng, name, format):
    inp, weight, options = layer(rng, name, format)
    inp += 1  # as after a relu
    exact = reference.conv2d(inp.astype("float64"), weight, **options).values
    out = path.check("conv2d", inp, weight, **options)
    assert np.linalg.norm(out - exact) <= 2e-5 * np.linalg.norm(exact)


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", LAYERS)
def test_nan_and_infinity_reach_only_the_windows_that_hold_them(path, rng, name, format):
    inp, weight, options = layer(rng, name, format)
    inp.flat[[0, inp.size // 2 + 5 * (inp.size > 9), -1]] = np.nan, np.inf, -np.inf
    path.check("conv2d", inp, weight, **options)


@pytest.mark.parametrize("name", ["3x3", "depthwise"])
def test_a_nan_weight_spoils_only_its_own_channel(path, rng, name):
    inp, weight, options = layer(rng, name, "NCHW")
    weight[2, 0, 1, 1] = np.nan
    path.check("conv2d", inp, weight, **options)


@pytest.mark.parametrize("nonlinear_mode", ["relu", "sigmoid", "h_swish"])
def test_activations_over_their_whole_range(path, nonlinear_mode):
    inp = pixels([np.nan, np.inf, 1e30, -1e30, 200, -200, *np.linspace(-20, 20, 81)], "float32")
    options = {"nonlinear_mode": nonlinear_mode}
    out = path.call("conv2d", inp, pixels([1], "float32"), **options)
    expected = reference.conv2d(inp, pixels([1], "float32"), **options).values
    assert_matches(out, expected, atol=1e-7, rtol=2e-6)


def test_convolution_mode_flips_the_filter(path):
    impulse, taps = pixels([0, 0, 1, 0, 0], "float32"), pixels([1, 2, 3], "float32")
    assert_matches(path.call("conv2d", impulse, taps, conv_mode="CONVOLUTION"), taps)
    assert_matches(path.call("conv2d", impulse, taps), taps[..., ::-1])


def test_a_flat_bias_goes_with_the_channels_even_when_it_fits_the_width(path):
    inp, weight = np.zeros((1, 1, 1, 2), "float32"), np.ones((2, 1, 1, 1), "float32")
    out = path.call("conv2d", inp, weight, np.array([5, 7], "float32"))
    assert_matches(out[0, :, 0], np.array([[5, 5], [7, 7]], "float32"))


@pytest.mark.parametrize("compute_mode", ["default", "float32"])
def test_float16_is_summed_in_float32(path, compute_mode):
    ones = np.ones((1, 3000, 1, 1), "float16")
    assert path.call("conv2d", ones, ones, compute_mode=compute_mode).item() == 3000


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", LAYERS)
def test_quantized_sums_are_exact(path, rng, name, format):
    inp, weight, options = layer(rng, name, format, ("quint8", "qint8"))
    path.check("conv2d", inp, weight, **options)


def test_quantized_padding_is_the_zero_point(path):
    inp = QuantizedArray(pixels([101], "uint8"), quint8(1, 100))
    weight = QuantizedArray(pixels([11, 12, 13], "uint8"), quint8(0.5, 10))
    out = path.call("conv2d", inp, weight, padding=(0, 2))
    assert_matches(out, QuantizedArray(pixels([3, 2, 1], "int32"), qint32(0.5)))


@pytest.mark.parametrize(
    ("rounding", "expected"), [("away", [4, 5, 6, 8, 9, 10]), ("even", [5, 5, 7, 7, 9, 9])]
)
def test_requantization_rounds_before_it_adds_the_zero_point(path, rounding, expected):
    inp = QuantizedArray(pixels([-5, -3, -1, 1, 3, 5], "int8"), qint8(0.5))
    weight, qtype = QuantizedArray(pixels([1], "int8"), qint8(1)), quint8(1, 7, rounding=rounding)
    out = path.call("conv2d", inp, weight, out_dtype=qtype)
    assert_matches(out, QuantizedArray(pixels(expected, "uint8"), qtype))


@pytest.mark.parametrize("format", ["NCHW4", "NCHW32"])
def test_per_channel_scales_in_a_packed_layout(path, rng, format):
    pack = int(format.removeprefix("NCHW"))
    inp = random(rng, (1, 1, 5, 6, pack), "qint8")
    weight = random(rng, (2 * pack, 1, 3, 3, pack), qint8(rng.uniform(0.1, 1, 2 * pack), axis=0))
    path.check("conv2d", inp, weight, format=format, out_dtype=qint8(30))


def test_a_qint32_bias_is_added_as_an_integer(path):
    one = QuantizedArray(pixels([1], "int8"), qint8(0.1))
    bias = QuantizedArray(np.array([2**30], "int32"), qint32(0.01))
    path.may_sync = True
    assert path.call("conv2d", one, one, bias).values.item() == 2**30 + 1


@pytest.mark.parametrize("quantized", [False, True])
def test_a_bias_that_overflows_the_default_result_raises(path, quantized):
    one, bias = pixels([1], "int8"), np.array([2**31 - 1], "int32")
    if quantized:
        one, bias = QuantizedArray(one, qint8(1)), QuantizedArray(bias, qint32(1))
    path.may_sync = True
    with pytest.raises(OverflowError, match="conv2d"):
        path.call("conv2d", one, one, bias)


def test_a_sum_and_bias_beyond_int32_still_requantize(path):
    one = QuantizedArray(pixels([100], "int8"), qint8(1))
    bias = QuantizedArray(np.array([2**31 - 1], "int32"), qint32(1))
    assert path.call("conv2d", one, one, bias, out_dtype=qint8(2**25)).values.item() == 64


def test_a_sum_that_overflows_the_default_result_raises(path):
    full = np.full((1, 33026, 1, 1), 255, "uint8")
    path.may_sync = True
    with pytest.raises(OverflowError, match="conv2d"):
        path.call("conv2d", full, full)
    assert path.call("conv2d", full, full, out_dtype=np.dtype("int64")).item() == 33026 * 255**2
