import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import megarray
from megarray.formulas import winograd
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.products import check, forced, layer, redone_blocks, worst_error
from tests.support.arrays import random

pytestmark = pytest.mark.usefixtures("guarded_writes")

every_tile = pytest.mark.parametrize("algorithm", ["winograd2", "winograd4"])
both_formats = pytest.mark.parametrize("format", ["NHWC", "NCHW"])


@pytest.mark.parametrize("tile", winograd.POINTS)
def test_the_transforms_correlate(rng, tile):
    data, taps = rng.normal(size=tile + 2), rng.normal(size=3)
    products = np.multiply(winograd.inputs(data, tile), winograd.filters(taps, tile))
    np.testing.assert_allclose(winograd.outputs(products, tile), np.correlate(data, taps))


@every_tile
@both_formats
def test_every_overhang_of_a_tile(rng, algorithm, format):
    for height, width in zip(range(1, 11), [5, 1, 9, 2, 8, 3, 7, 4, 6, 37], strict=True):
        inputs, outputs = rng.choice([1, 3, 16, 19]), rng.choice([1, 16, 33, 64, 70])
        operands = layer(rng, format, (2, inputs, height, width), outputs, (3, 3))
        padding = tuple(rng.integers(size < 3, 4).item() for size in (height, width))
        mode = ["cross_correlation", "convolution"][height % 2]
        check("conv2d", algorithm, *operands, padding=padding, conv_mode=mode, format=format)


@every_tile
@both_formats
@pytest.mark.parametrize("shape", [(1, 131, 6, 6), (3, 20, 29, 31), (1, 5, 3, 901)], ids=str)
def test_chunks_and_blocks_with_a_whole_epilogue(rng, algorithm, format, shape):
    inp, weight = layer(rng, format, shape, 70, (3, 3))
    out_shape = (*inp.shape[:3], 70) if format == "NHWC" else (shape[0], 70, *shape[2:])
    bias, residual = random(rng, 70, "float32"), random(rng, out_shape, "float32")
    options = {"padding": 1, "nonlinear_mode": "relu", "residual": residual, "format": format}
    check("conv2d", algorithm, inp, weight, bias, **options)


def in_format(format, *arrays):
    return [np.float32(x if format == "NCHW" else x.transpose(0, 2, 3, 1)) for x in arrays]


@every_tile
@pytest.mark.parametrize("offset", [0, 3])
def test_usual_data_is_never_redone_and_has_a_twentieth_of_the_error(rng, algorithm, offset):
    inp, weight = layer(rng, "NHWC", (2, 512, 11, 13), 16, (3, 3))
    with redone_blocks() as counts:
        assert worst_error(algorithm, inp + offset, weight) < 1e-6
    assert counts == [0]


# Equal products round alike, so their errors add up. One large product makes that worst.
CHANNELS = {
    "equal": (np.ones(64), np.ones(64)),
    "one large": (np.r_[30, np.ones(63)], np.r_[30, np.ones(63)]),
    "cancelling": (np.ones(64), np.repeat([1.001, -0.999], 32)),
    "single": (np.eye(16)[3], np.eye(16)[3]),
}


@every_tile
@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("power", [0, 1, 3, 7])
def test_each_output_meets_its_bound_on_the_worst_data(rng, algorithm, channels, power):
    pixels = rng.normal(size=(300, 6, 6, 1)) ** power if power else rng.random((300, 6, 6, 1))
    taps = rng.normal(size=(32, 3, 3, 1))
    taps[:, 1, 1] = -abs(taps[:, 1, 1])
    of_inp, of_weight = CHANNELS[channels]
    assert worst_error(algorithm, pixels * of_inp, taps * of_weight) < 2e-5


@every_tile
@both_formats
@pytest.mark.parametrize("outlier", [1e4, 1e8, 9.97e36])
def test_an_outlier_stays_in_its_windows(rng, algorithm, format, outlier):
    inp, weight = np.ones((1, 16, 32, 60)), rng.normal(size=(16, 16, 3, 3))
    inp[0, 5, 13, 47] = outlier
    with redone_blocks() as counts:
        check("conv2d", algorithm, *in_format(format, inp, weight), padding=1, format=format)
    assert 0 < min(counts) == max(counts) <= 16


@every_tile
@both_formats
@pytest.mark.parametrize("size", [1, 1e-25, 1e19])
def test_a_window_of_zeros_gives_exactly_the_bias(rng, algorithm, format, size):
    inp = size * rng.normal(size=(2, 19, 21, 22)) * (rng.random((2, 1, 21, 22)) < 0.05)
    weight, bias = rng.normal(size=(20, 19, 3, 3)), np.float32(size * rng.normal(size=20))
    out = check("conv2d", algorithm, *in_format(format, inp, weight), bias, 1, 3, format=format)
    is_empty = ~sliding_window_view(
        np.pad(inp.any(1), [(0, 0), (3, 3), (3, 3)]), (3, 3), (1, 2)
    ).any((3, 4))
    assert is_empty.mean() > 0.5
    assert ((out if format == "NHWC" else np.moveaxis(out, 1, -1))[is_empty] == bias).all()


@every_tile
def test_blank_images_and_dead_filters_are_not_redone(rng, algorithm):
    inp, weight = layer(rng, "NHWC", (2, 16, 12, 12), 20, (3, 3))
    inp[0], weight[3] = 0, 0
    weight[4] *= 1e-12
    with redone_blocks() as counts:
        out = check("conv2d", algorithm, inp, weight, padding=1, format="NHWC")
    assert set(counts) == {0}
    assert not out[0].any()
    assert not out[..., 3].any()


@every_tile
@both_formats
def test_a_filter_of_one_tap_gives_the_rounded_product(rng, algorithm, format):
    inp, weight = rng.normal(size=(1, 40, 9, 9)), rng.normal(size=(20, 40, 3, 3))
    weight[17] = 0
    weight[17, 39, 1, 1] = -0.3
    out = check("conv2d", algorithm, *in_format(format, inp, weight), padding=1, format=format)
    channel = out[..., 17] if format == "NHWC" else out[:, 17]
    np.testing.assert_array_equal(channel, np.float32(inp[:, 39]) * np.float32(-0.3))


@every_tile
def test_a_filter_without_negative_taps_keeps_the_sign_of_the_data(rng, algorithm):
    inp, weight = np.abs(rng.normal(size=(1, 16, 20, 20))), rng.normal(size=(20, 16, 3, 3))
    inp[:, 0] *= rng.random((20, 20)) < 0.1
    weight[19] = 0
    weight[19, 0] = 0.7
    out = check("conv2d", algorithm, *in_format("NCHW", inp, weight))
    assert out[:, 19].min() == 0


@every_tile
@both_formats
@pytest.mark.parametrize("size", [5, 30])
def test_a_nan_changes_no_bit_of_another_image(rng, algorithm, format, size):
    inp, weight = layer(rng, format, (40, 16, size, size), 16, (3, 3))
    weight = megarray.prepack(weight)
    with forced("conv2d", algorithm), redone_blocks() as counts:
        clean = megarray.conv2d(inp, weight, padding=1, format=format)
        inp[7, 2, 2, 2] = np.nan
        out = megarray.conv2d(inp, weight, padding=1, format=format)
    assert np.isnan(out[7]).sum() == 9 * 16
    np.testing.assert_array_equal(np.delete(out, 7, 0), np.delete(clean, 7, 0))
    assert counts[0] == 0 < counts[1] <= 8


@every_tile
@both_formats
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_and_infinity_reach_only_their_windows(rng, algorithm, format, value):
    inp, weight = layer(rng, format, (1, 7, 7, 7), 20, (3, 3))
    for y, x in np.ndindex(7, 7):
        spoiled = inp.copy()
        spoiled[(0, y, x, 6) if format == "NHWC" else (0, 6, y, x)] = value
        out = check("conv2d", algorithm, spoiled, weight, format=format)
        assert 20 <= np.count_nonzero(~np.isfinite(out)) <= 9 * 20


@every_tile
def test_values_that_overflow_only_in_a_transform_are_right(algorithm):
    inp = np.full((1, 8, 8, 1), 3e38, "float32")
    inp[:, ::3] *= -1
    out = check("conv2d", algorithm, inp, np.full((20, 3, 3, 1), 0.01, "float32"), format="NHWC")
    assert np.isfinite(out).all()
