import numpy as np
import pytest

from megarray import QuantizedArray, qint8, qint32, quint8
from tests.support.arrays import narrowed, random
from tests.support.compare import assert_matches


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("float16", "int8", "float16"),
        ("float16", "int16", "float32"),
        ("int32", "float32", "float64"),
        ("float32", "float16", "float32"),
        ("uint8", "int8", "int32"),
        ("int8", "int16", "int64"),
        ("uint64", "uint64", "int64"),
    ],
)
def test_default_result_type(path, rng, first, second, expected):
    path.may_sync = first == "uint64"
    a, b = narrowed(random(rng, (3, 2), first)), narrowed(random(rng, (2, 4), second))
    out = path.check("matmul", a, b)
    assert out.dtype == expected


@pytest.mark.parametrize("compute_mode", ["default", "FLOAT32"])
def test_float16_is_summed_in_float32(path, compute_mode):
    ones = np.ones((3000, 2), "float16")
    out = path.call("matmul", ones, ones, True, False, compute_mode)
    assert_matches(out, np.full((2, 2), 3000, "float16"))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "quint8"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((67, 1100), (1100, 131)),
        ((1, 700), (700, 259)),
        ((259, 700), (700, 1)),
        ((5, 1), (1, 7)),
        ((300, 3, 4), (300, 4, 2)),
        ((2, 1, 3, 4), (3, 4, 5)),
    ],
    ids=str,
)
def test_long_thin_and_tiny_products(path, rng, first, second, dtype):
    path.check("matmul", random(rng, first, dtype), random(rng, second, dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nan_and_infinity_stay_in_their_row_and_column(path, rng, dtype):
    a, b = random(rng, (19, 21), dtype), random(rng, (21, 35), dtype)
    a[3, 0], b[20, 7] = np.nan, np.inf
    path.check("matmul", a, b)


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32"])
def test_products_of_extreme_integers_are_exact(path, dtype):
    extreme = max(np.iinfo(dtype).min, np.iinfo(dtype).max, key=abs)
    a, b = np.full((9, 1001), extreme, dtype), np.full((1001, 20), extreme, dtype)
    if dtype == "int32":  # the products pass 64 bits, and nearly cancel
        path.may_sync, b[1::3], b[2::3] = True, 2**30, 2**30
    path.check("matmul", a, b)


@pytest.mark.parametrize(("dtype", "value", "k"), [("int8", -128, 131072), ("uint8", 255, 33026)])
def test_a_default_int32_result_never_wraps(path, dtype, value, k):
    a = np.full((2, k), value, dtype)
    assert path.call("matmul", a[:, 1:], a[:, 1:].T)[0, 0] == (k - 1) * value**2
    path.may_sync = True
    with pytest.raises(OverflowError, match="matmul"):
        path.call("matmul", a, a.T)


def test_a_long_sum_that_fits_does_not_raise(path):
    a = np.full(300_000, -128, "int8")
    b = np.repeat(np.array([-127, 127], "int8"), 150_000)  # halfway, the sum is beyond int32
    path.may_sync = True
    assert_matches(path.call("matmul", a, b), np.zeros((), "int32"))


@pytest.mark.parametrize("out_dtype", ["int8", "uint16", "int32", "int64", "float64"])
def test_an_explicit_integer_result_saturates_and_a_wide_one_is_exact(path, out_dtype):
    a = np.full((2, 70_001), 255, "uint8")
    path.check("matmul", a, a.T, out_dtype=np.dtype(out_dtype))


def test_a_default_qint32_result_raises_where_an_explicit_one_saturates(path):
    a = QuantizedArray(np.zeros(33026, "uint8"), quint8(1, 255))
    assert path.call("matmul", a, a, out_dtype=qint32(1)).values == 2**31 - 1
    path.may_sync = True
    with pytest.raises(OverflowError, match="matmul"):
        path.call("matmul", a, a)


def test_the_product_of_scales_is_rounded_to_float32(path):
    a, b = (QuantizedArray(np.ones((1, 1), "int8"), qint8(scale)) for scale in (0.1, 0.3))
    assert path.call("matmul", a, b).qtype.scale == float(np.float32(0.1) * np.float32(0.3))
