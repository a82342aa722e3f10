"""No integer result wraps: it is exact, or saturates where that was asked for, or is an error."""

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint8, qint32, quint8
from tests import reference
from tests.support.arrays import random
from tests.support.compare import assert_matches

TOP, BOTTOM = 2**63 - 1, -(2**63)
WIDE = ["int32", "uint32", "int64", "uint64"]
OUT_TYPES = [None, *map(np.dtype, ["int64", "uint64", "int16", "float64"])]
pytestmark = pytest.mark.paths("tuned", "generic", "strict", "cuda")


@pytest.fixture
def path(path):
    path.may_sync = True
    return path


def check(path, op, *args, **kwargs):
    """Expect the reference's result, or its OverflowError."""
    try:
        expected = getattr(reference, op)(*args, **kwargs)
    except OverflowError:
        with pytest.raises(OverflowError, match=op):
            path.call(op, *args, **kwargs)
    else:
        assert_matches(path.call(op, *args, **kwargs), expected)


def of_some_size(rng, shape, dtype):
    """Integers of a random number of bits, which is most often all of them."""
    x = random(rng, shape, dtype)
    return x >> int(rng.choice([0, 0, 1, 2, *rng.integers(0, 8 * x.itemsize, 3)]))


def pixel(*channels, dtype):
    return np.array(channels, dtype).reshape(1, -1, 1, 1)


def test_a_float_result_is_the_true_value(path):
    a = np.full(4, 2**31 - 1, "int32")
    assert path.call("matmul", a, a, out_dtype="f8") == float(4 * (2**31 - 1) ** 2)
    b = np.full(1000, 2**64 - 1, "uint64")
    assert path.call("matmul", b, b, out_dtype="f8") == float(1000 * (2**64 - 1) ** 2)
    assert path.call("reduce", b, "sum", out_dtype="f8") == float(1000 * (2**64 - 1))
    with pytest.raises(OverflowError, match=r"matmul: a sum of 4 products .* int64; pass a float"):
        path.call("matmul", a, a)


def test_an_integer_out_dtype_saturates(path):
    inp, weight = pixel(200, 200, dtype="uint8"), np.int8([[1, 1], [-1, 0]]).reshape(2, 2, 1, 1)
    assert path.call("conv2d", inp, weight, out_dtype="uint8").ravel().tolist() == [255, 0]
    assert path.call("conv2d", inp, weight, out_dtype="int8").ravel().tolist() == [127, -128]
    assert path.call("conv2d", inp, weight, out_dtype="uint64").ravel().tolist() == [400, 0]


def test_products_that_cancel_are_exact(path):
    a = np.array([[TOP] * 600 + [-TOP] * 600 + [7], [BOTTOM] * 600 + [TOP] * 600 + [1]])
    b = np.array([2**64 - 1] * 1200 + [6], "uint64")
    assert path.call("matmul", a[:1], b).tolist() == [42]
    assert path.call("matmul", a, b, out_dtype="int64").tolist() == [42, BOTTOM]
    assert path.call("matmul", a, b, out_dtype="f8").tolist() == [42, -600.0 * 2**64]


@pytest.mark.parametrize("total", [TOP, TOP + 1, BOTTOM, BOTTOM - 1, 2**64 - 1, 2**64, -1])
def test_totals_at_the_ends_of_64_bits(path, total):
    terms = np.array([total // 3, total // 3, TOP, -TOP, total - total // 3 * 2])
    for out_dtype in OUT_TYPES[:3]:
        check(path, "matmul", terms, np.ones(5, "int8"), out_dtype=out_dtype)
        check(path, "reduce", terms, "sum", out_dtype=out_dtype)
    check(
        path, "col2im", np.tile(terms, (5, 1)).T[None] * np.eye(5, dtype=int)[::-1], (1, 9), (1, 5)
    )


@pytest.mark.parametrize("types", [WIDE[:2], WIDE[2:]], ids=str)
def test_random_products(path, rng, types):
    for out_dtype in OUT_TYPES:
        a, b = of_some_size(rng, (2, 3, 6), types[0]), of_some_size(rng, (6, 4), types[1])
        check(path, "matmul", a, b, out_dtype=out_dtype)
    for out_dtype in None, np.dtype("float64"):
        inp = of_some_size(rng, (2, 2, 4, 5), types[0])
        weight = of_some_size(rng, (3, 2, 2, 2), types[1])
        bias, residual = of_some_size(rng, 3, "uint64"), of_some_size(rng, (2, 3, 3, 4), "int64")
        options = {"residual": residual, "nonlinear_mode": "relu", "out_dtype": out_dtype}
        check(path, "conv2d", inp, weight, bias, **options)


def test_wide_addends_are_exact(path):
    one, bias = pixel(1, dtype="int8"), np.array([2**63 + 5], "uint64")
    for out_dtype in None, "float32":
        residual = pixel(BOTTOM, dtype="int64")
        assert path.call("conv2d", one, one, bias, residual=residual, out_dtype=out_dtype) == 6
    assert path.call("conv2d", one, one, bias, out_dtype="uint64").item() == 2**63 + 6
    residual = pixel(-(2**60), dtype="int64")
    assert path.call("conv2d", one, one, np.array([2**60]), residual=residual, out_dtype="f4") == 1
    assert path.call("conv2d", -one, one, np.array([BOTTOM]), nonlinear_mode="relu") == 0


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_error_names_the_cause(path, dtype):
    one, top = pixel(1, dtype="int8" if dtype == "int32" else dtype), np.iinfo(dtype).max
    large, small = pixel(top, dtype=dtype), pixel(0, dtype=dtype)
    with pytest.raises(OverflowError, match=f"conv2d: the bias .* default {dtype}; pass"):
        path.call("conv2d", one, one, large, residual=small)
    with pytest.raises(OverflowError, match=f"conv2d: the residual .* default {dtype}; pass"):
        path.call("conv2d", one, one, small, residual=large)
    assert path.call("conv2d", one, one, large, residual=small - 1).item() == top
    many = np.full(
        (1, 40_000, 1, 1), 255 if dtype == "int32" else 2**40, "u1" if dtype == "int32" else dtype
    )
    with pytest.raises(OverflowError, match=f"conv2d: a sum of 40000 products .* {dtype}; pass"):
        path.call("conv2d", many, many, small)


def test_the_error_of_a_quantized_layer_names_the_cause(path):
    one = QuantizedArray(pixel(1, dtype="int8"), qint8(1e-6))
    with pytest.raises(OverflowError, match=r"the bias .* default qint32; pass a float out_dtype"):
        path.call("conv2d", one, one, np.float32([2]))
    with pytest.raises(OverflowError, match="the residual"):
        path.call("conv2d", one, one, residual=pixel(2, dtype="float32"))
    with pytest.raises(OverflowError, match="the nonlinearity"):
        path.call("conv2d", one, one, nonlinear_mode="sigmoid")


@pytest.mark.parametrize(
    ("dtype", "mode", "out_dtype"),
    [
        ("uint64", "sum", None),
        ("int32", "sum_sqr", None),
        ("int64", "product", np.dtype("uint64")),
        ("uint64", "mean", np.dtype("int64")),
    ],
    ids=str,
)
def test_random_reductions(path, rng, dtype, mode, out_dtype):
    for _ in range(8):
        check(path, "reduce", of_some_size(rng, (3, 5), dtype), mode, 0, out_dtype=out_dtype)


def test_sums_that_cancel_are_exact(path):
    x = np.array([TOP] * 500 + [BOTTOM] * 500 + [542])
    assert path.call("sum", x) == 42
    assert path.call("mean", x) == 42 / 1001
    assert path.call("reduce", x, "sum", out_dtype=qint8(2)).values == 21
    with pytest.raises(OverflowError, match=r"sum: a sum of 2 elements .* int64; give reduce\(\)"):
        path.call("sum", x[:2])


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_products_of_many_factors(path, dtype):
    rows = np.ones((6, 300), dtype)
    rows[0], rows[0, -1] = 100, 0
    rows[1, :39], rows[2, :63], rows[3, 100:116] = 3, -2, 3
    rows[4, :63], rows[5], rows[5, 7] = 2, 100, -100
    exact = [0, 3**39, BOTTOM, 3**16]
    assert path.call("prod", rows[:4], 1).tolist() == exact
    assert path.call("prod", rows[3]) == 3**16
    assert path.call("reduce", rows.T, "product", 0, out_dtype="i8").tolist() == [
        *exact,
        TOP,
        BOTTOM,
    ]
    real = path.call("reduce", rows, "product", 1, out_dtype="f8")
    np.testing.assert_allclose(real, [*map(float, exact), 2.0**63, -np.inf], rtol=1e-15)
    with pytest.raises(OverflowError, match="prod: a product of 300 elements"):
        path.call("prod", rows[4])


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_floats_are_truncated_and_saturate(path, dtype):
    x = np.array([[np.inf, 1e30, 2.0**64, -np.inf, -1e30, np.nan, 7.9]], "float32")
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for mode in "sum", "min":
        out = path.call("reduce", x, mode, 0, out_dtype=dtype)
        assert out.tolist() == [high] * 3 + [low] * 2 + [0, 7]


def test_quantized_sums_saturate_in_an_integer_type(path):
    x = QuantizedArray(np.uint8([[255, 0, 130]] * 2), quint8(0.5, 128))
    assert path.call("reduce", x, "sum", 0, out_dtype="int8").tolist() == [127, -128, 4]
    assert path.call("reduce", x, "min", 0, out_dtype="uint8").tolist() == [127, 0, 2]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_random_overlaps(path, rng, dtype):
    for stride, windows in (1, 20), (2, 6), (1, 20), (1, 20):
        check(path, "col2im", of_some_size(rng, (2, 18, windows), dtype), (4, 5), 3, 1, stride)


@pytest.mark.parametrize("rounding", ["away", "even"])
def test_quantize_refuses_a_finite_value_beyond_qint32(path, rounding):
    qtype = qint32([0.5, 1], axis=0, rounding=rounding)
    for value in 2**31 - 0.51, 2**31 - 0.5, -(2**31) - 0.5, -(2**31) - 0.51, 1.7e308, -np.inf:
        x = np.zeros((2, 37))
        x[1, -1] = value
        check(path, "quantize", x, qtype)
        check(path, "quantize", x[::-1], qtype)


def test_a_chosen_qint32_holds_its_data(path, rng):
    x = rng.uniform(1, 2, (50, 2))
    path.check("quantize", x, megarray.choose_qtype(x, "qint32", axis=0))
