"""The CPU kernel of quantize and dequantize, bit for bit."""

from unittest import mock

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint4, qint8, qint32, quint8
from megarray.cpu import convert
from tests import reference
from tests.cpu.boxes import small_boxes  # noqa: F401
from tests.cpu.writes import unaligned_results  # noqa: F401
from tests.support.arrays import awkward, random
from tests.support.compare import assert_matches, stored
from tests.support.kernels import ran


def check(op, *operands):
    with ran() as names:
        actual = getattr(megarray, op)(*operands)
    assert names == ["cpu.convert"]
    with megarray.config_context(kernels=False):
        np.testing.assert_array_equal(
            stored(actual), stored(getattr(megarray, op)(*operands)), strict=True
        )
    assert_matches(actual, getattr(reference, op)(*operands))


def alone_in_vectors(values):
    """Zeros between the values, so that no doubt about one has its neighbours divided exactly."""
    x = np.zeros((values.size, 65), values.dtype)
    x[:, 0] = values
    return x.ravel()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rounding", ["away", "even"])
def test_values_at_and_around_every_tie(rng, dtype, rounding):
    for scale in np.float32([0.5, 0.1, *np.exp(rng.uniform(-20, 20, 3))]):
        ties = np.arange(-256.5, 257)[:, None] + np.arange(-8, 9) * 2.0**-15
        x = alone_in_vectors((ties * scale).astype(dtype).ravel())
        for zero_point in 0, 255:
            check("quantize", x, quint8(scale, zero_point, rounding=rounding))
        check("quantize", x, qint8(scale, rounding=rounding))


def test_the_margin_of_a_tie_holds_where_an_estimate_is_worst(rng):
    """A product's estimate has the most roundings, and they are largest at the highest levels."""
    scales, out_type = np.float32(rng.uniform(1.1, 1.2, 65 * 2000) * 2.0**-16), quint8(1.10894, 0)
    weight = QuantizedArray(np.ones((scales.size, 1, 1, 1), "int8"), qint8(scales, axis=0))
    ties = np.round((rng.integers(235, 255, 2000) + 0.5) * out_type.scale / scales[::65])
    bias = QuantizedArray(alone_in_vectors(np.int32(ties)), qint32(scales, axis=0))
    x = QuantizedArray(np.arange(-8, 8, dtype="int8").reshape(1, 4, 4, 1), qint8(1))
    with ran() as names:
        actual = megarray.conv2d(x, weight, bias, format="NHWC", out_dtype=out_type)
    assert names[0].startswith("cpu.conv")
    real = np.float32(x.values + bias.values) * scales
    expected = np.floor(np.float64(real / np.float32(out_type.scale)) + 0.5)
    np.testing.assert_array_equal(actual.values, expected)


@pytest.mark.parametrize("scale", [1e-44, 1e-29, 0.3, 1e29, 3e38])
def test_any_bits_at_any_scale(rng, scale):
    special = np.float32([np.inf, -np.inf, -0.0, 1e-45, 3.4e38])
    nans = (rng.integers(0, 2**32, 50, "u4") | 0x7F800001).view("f4")
    noise = rng.integers(0, 2**32, 999, "u4").view("f4")
    with np.errstate(all="ignore"):
        near = (rng.uniform(-9, 9, 999) * scale).astype("f4")
        x = alone_in_vectors(np.concatenate([special, nans, noise, near]))
        for qtype in qint4(scale), quint8(scale, 7):
            check("quantize", x, qtype)
        beyond = np.isfinite(x) & (np.abs(x.astype("f8")) > 2e9 * qint32(scale).scale)
        check("quantize", np.where(beyond, 0, x), qint32(scale))


@pytest.mark.parametrize("shape", [(5, 300), (300, 5)], ids=str)
def test_extreme_scales_among_everyday_ones(rng, shape):
    axis, scales = shape.index(5), np.float32([0.1, 1e-44, 1, 2e36, 1e-31])
    x = rng.uniform(-130, 130, shape) * np.expand_dims(scales, 1 - axis)
    with np.errstate(all="ignore"):
        check("quantize", x.astype("f4"), quint8(scales, [0, 128, 255, 0, 255], axis=axis))


@pytest.mark.parametrize("make", [qint8, qint32])
def test_no_scale_changes_the_code(make):
    with ran(), mock.patch.object(convert, "convert_rows", wraps=convert.convert_rows) as compiled:
        for scale in 1e-44, 0.1, 3e38:
            megarray.quantize(np.zeros(100, "int16"), make(scale))
    assert compiled.call_count == 1


@pytest.mark.usefixtures("small_boxes")
@pytest.mark.parametrize("place", [0, -1])
def test_an_overflow_in_any_box_is_reported(place):
    x = np.ones((70, 131), "float32").T
    x[place, place] = 3e9
    with pytest.raises(OverflowError, match="beyond the levels"):
        megarray.quantize(x, qint32(1))


@pytest.mark.parametrize("dtype", ["float16", "uint8", "int16", "int32", "uint64"])
def test_other_input_types(rng, dtype):
    x = awkward(random(rng, (1003,), dtype), "guard_after")
    check("quantize", x, quint8(np.abs(x / 200).max(), 100))


@pytest.mark.parametrize("size", [1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 4095, 4096, 4097])
@pytest.mark.parametrize("guard", ["guard_before", "guard_after"])
def test_tails(rng, size, guard):
    check("quantize", awkward(random(rng, (size,), "float32"), guard), qint8(0.01))
    check("dequantize", awkward(random(rng, (size,), "quint8"), guard))


def check_per_channel(rng, shape, axis, view):
    scales, zeros = rng.uniform(0.005, 0.02, shape[axis]), rng.integers(0, 256, shape[axis])
    qtype = quint8(scales, zeros, axis=axis)
    check("quantize", view(random(rng, shape, "float32")), qtype)
    check("dequantize", QuantizedArray(view(random(rng, shape, "uint8")), qtype))


@pytest.mark.parametrize(
    "shape",
    [(1000, 3), (9, 255), (3, 4100), (5, 13, 3, 3), (2, 5, 7, 7), (1, 1), (3, 1, 70)],
    ids=str,
)
def test_a_scale_for_each_index_of_any_axis(rng, shape):
    for axis in range(-1, len(shape)):
        check_per_channel(rng, shape, axis, lambda x: awkward(x, "guard_after"))


@pytest.mark.parametrize(
    "view", ["negative_stride", "fortran", "strided", "cropped", "broadcast", "unaligned"]
)
def test_views_are_read_in_place(rng, view):
    for shape in (3, 5, 70), (70, 5, 3):
        for axis in range(3):
            check_per_channel(rng, shape, axis, lambda x: awkward(x, view))


@pytest.mark.usefixtures("small_boxes")
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1), (2, 1, 0)], ids=str)
def test_boxes_of_a_transposed_view_cover_the_result(rng, order):
    def transposed(x):
        return awkward(x.transpose(order).copy(), "guard_after").transpose(np.argsort(order))

    check("quantize", transposed(random(rng, (3, 37, 131), "float32")), qint8(0.01))
    for axis in range(-1, 2):
        check_per_channel(rng, (3, 37, 131), axis, transposed)


@pytest.mark.usefixtures("unaligned_results", "small_boxes")
@pytest.mark.parametrize("view", [np.asarray, np.asfortranarray])
def test_unaligned_results(rng, view):
    check_per_channel(rng, (37, 131), 1, view)
    check("quantize", view(random(rng, (37, 131), "float32")), qint32(0.001))


def test_threads_share_a_large_array(rng):
    with megarray.config_context(threads=3):
        for axis in range(3):
            check_per_channel(rng, (7, 1001, 67), axis, np.asarray)
