import numpy as np
import pytest

from megarray import QuantizedArray, qint8, quint8
from tests.support.arrays import random
from tests.support.compare import assert_matches


def row(values, dtype):
    return np.array(values, dtype).reshape(1, 1, 1, -1)


def test_sliding_window_takes_padding_before_stride(path):
    out = path.call("sliding_window", row([1, 2, 3], "int8"), (1, 2), (0, 1), 3)
    assert_matches(out, np.array([0, 1, 3, 0], "int8").reshape(1, 1, 1, 2, 1, 2))


@pytest.mark.parametrize(
    ("kernel_size", "stride"), [(1, 1), (16, 16), (16, 1), (3, 7), ((32, 48), 1)]
)
def test_windows_from_one_pixel_to_the_whole_image(path, rng, kernel_size, stride):
    image = random(rng, (2, 2, 32, 48), "float32")
    path.check("im2col", image, kernel_size, stride=stride)
    path.check("sliding_window", image, kernel_size, stride=stride)


@pytest.mark.parametrize(
    "geometry", [(3, 1, 1, 1), ((2, 4), (0, 3), (3, 2), (2, 1)), (2, 0, 5, 1)], ids=str
)
def test_col2im_is_the_adjoint_of_im2col(path, rng, geometry):
    image = random(rng, (2, 3, 11, 14), "float64")
    patches = path.call("im2col", image, *geometry)
    cols = random(rng, patches.shape, "float64")
    folded = path.call("col2im", cols, (11, 14), *geometry)
    assert np.vdot(image, folded) == pytest.approx(np.vdot(patches, cols), abs=1e-11)


@pytest.mark.parametrize(
    ("dtype", "sums"), [("float32", "float32"), ("int8", "int64"), ("uint8", "uint64")]
)
def test_col2im_adds_overlaps(path, dtype, sums):
    out = path.call("col2im", np.full((1, 3, 3), 100, dtype), (1, 5), (1, 3))
    assert_matches(out, row([100, 200, 300, 200, 100], sums))


@pytest.mark.parametrize(
    ("dtype", "lowest"), [("float32", -np.inf), ("float16", -np.inf), ("int8", -128)]
)
def test_padding_never_wins_a_maximum(path, dtype, lowest):
    out = path.call("max_pool2d", row([lowest, lowest, -5], dtype), (1, 2), 1, (0, 1))
    assert_matches(out, row([lowest, lowest, -5, -5], dtype))


def test_quantized_padding_never_wins_a_maximum(path):
    image = QuantizedArray(row([3], "uint8"), quint8(1, 200))
    assert path.call("max_pool2d", image, 3, 1, 1).values.item() == 3


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("op", ["max_pool2d", "avg_pool2d"])
def test_nan_reaches_exactly_the_windows_that_hold_it(path, rng, op, format):
    image = random(rng, (1, 19, 20, 21), "float32")
    image[rng.random(image.shape) < 0.03] = np.nan
    path.check(op, image, 3, 2, 1, format=format)


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float16", "uint8"])
@pytest.mark.parametrize("op", ["max_pool2d", "avg_pool2d"])
def test_pooling_a_whole_image(path, rng, op, dtype, format):
    path.check(op, np.abs(random(rng, (2, 23, 23, 23), dtype)), 23, format=format)


@pytest.mark.parametrize(
    ("mode", "expected"), [("average", [2, 6, 4]), ("AVERAGE_COUNT_EXCLUDE_PADDING", [4, 6, 8])]
)
def test_average_modes(path, mode, expected):
    out = path.call("avg_pool2d", row([4, 8], "float32"), (1, 2), 1, (0, 1), mode)
    assert_matches(out, row(expected, "float32"))


@pytest.mark.parametrize(
    ("qtype", "values", "expected"),
    [
        (qint8(1), [-3, -2, 2, 3], [-3, 3]),
        (qint8(1, rounding="even"), [-3, -2, 3, 4], [-2, 4]),
        (quint8(1, 100), [2, 3, 200, 201], [3, 201]),
    ],
    ids=str,
)
def test_averages_round_the_stored_values(path, qtype, values, expected):
    dtype = "uint8" if qtype.name == "quint8" else "int8"
    out = path.call("avg_pool2d", QuantizedArray(row(values, dtype), qtype), (1, 2))
    assert_matches(out, QuantizedArray(row(expected, dtype), qtype))


def test_pooling_keeps_integers_that_no_float_of_their_size_can_hold(path):
    labels = row([2**63 - 1, 2**63 - 2], "int64")
    assert path.call("max_pool2d", labels, (1, 2)).item() == 2**63 - 1
    top = 2**31 - 1
    counts = row([top, top - 2, -top, 3 - top], "int32")
    assert_matches(path.call("avg_pool2d", counts, (1, 2)), row([top - 1, 1 - top], "int32"))


def test_integer_averages_are_exact_at_a_tie_of_any_window_size(path):
    levels = np.arange(255, dtype="uint8").reshape(1, -1, 1, 1)
    image = levels + np.tile(np.array([0, 1], "uint8"), (7, 7))
    assert_matches(path.call("avg_pool2d", image, (7, 14)), levels + 1)
