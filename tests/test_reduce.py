import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint8, qint32, quint8
from tests import reference
from tests.support.arrays import random
from tests.support.calls.reduction import MODES
from tests.support.compare import assert_matches


@pytest.mark.parametrize(
    ("op", "mode"),
    [("sum", "sum"), ("mean", "mean"), ("prod", "product"), ("min", "min"), ("max", "max")],
)
def test_shorthands(path, rng, op, mode):
    x = random(rng, (3, 4, 5), "float32")
    assert_matches(path.call(op, x), reference.reduce(x, mode))
    assert_matches(path.call(op, x, 1, True), reference.reduce(x, mode, 1, True))


@pytest.mark.parametrize("mode", ["SUM_SQR", "Max"])
@pytest.mark.parametrize(("shape", "axis"), [((), None), ((4, 3), ()), ((1, 5, 1), (2, 0))])
def test_reducing_one_element(path, rng, shape, axis, mode):
    path.check("reduce", np.asarray(random(rng, shape, "float32")), mode, axis)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_propagates_from_any_position(path, dtype, mode):
    x = np.ones((131, 132), dtype)
    np.fill_diagonal(x, np.nan)
    assert np.isnan(path.call("reduce", x, mode, 1)).all()
    assert np.isnan(path.call("reduce", x, mode, 0)).tolist() == [True] * 131 + [False]


@pytest.mark.parametrize("mode", ["sum", "mean", "min", "max"])
def test_infinities(path, mode):
    x = np.array([[np.inf, 1, 2], [-np.inf] * 3, [np.inf] * 3, [np.inf, -np.inf, 0]], "float32")
    path.check("reduce", x, mode, 1)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((2**21 + 1,), None),
        ((2, 2**20 + 1), 1),
        ((700_001, 3), 0),
        ((50_001, 40), 0),
        ((1001, 2, 1001), (0, 2)),
    ],
    ids=str,
)
def test_float32_sums_keep_pairwise_accuracy_along_any_axis(path, shape, axis):
    tenths = np.full(shape, 0.1, "float32")  # equal terms round the same way, so errors add up
    expected = np.asarray(tenths.sum(axis, "float64"), "float32")
    assert_matches(path.call("sum", tenths, axis), expected, rtol=1e-6)


def test_float16_is_summed_in_float32(path):
    large = np.full(100, 60000, "float16")
    path.check("reduce", large, "sum_sqr", out_dtype=np.dtype("float32"))
    assert path.call("sum", np.ones(5000, "float16")) == 5000
    assert path.call("mean", np.full(5000, 60000, "float16")) == 60000


@pytest.mark.parametrize(("dtype", "value"), [("int8", -128), ("uint8", 255), ("int16", -32768)])
def test_sums_of_extreme_integers_do_not_wrap(path, dtype, value):
    x = np.full((150_001, 2), value, dtype)
    assert path.call("reduce", x, "sum_sqr").item() == x.size * value**2
    assert path.call("sum", x, 0).tolist() == [150_001 * value] * 2


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("out_dtype", [None, "int64"])
def test_the_mean_of_64_bit_integers_uses_their_exact_sum(path, dtype, out_dtype):
    x = np.array([2**63 - 1, 2**63 - 3, 2**63 - 8], dtype)
    path.check("reduce", x, "mean", out_dtype=out_dtype and np.dtype(out_dtype))


@pytest.mark.parametrize(("mode", "expected"), [("mean", [1, -1]), ("sum", [3, -3])])
def test_a_real_total_of_integers_that_cancel_is_not_lost_to_round_off(path, mode, expected):
    x = np.array([[2**62, 3, -(2**62)], [2**62, -3, -(2**62)]], "int64")
    out = path.call("reduce", x, mode, 1, out_dtype=np.dtype("float64"))
    assert_matches(out, np.array(expected, "float64"))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_the_truncated_mean_of_64_bit_integers(path, rng, dtype):
    path.check("reduce", random(rng, (7, 50), dtype), "mean", 0, out_dtype=np.dtype(dtype))


def test_an_integer_mean_truncates_toward_zero(path):
    x = np.array([[-3, -4], [3, 4], [127, 127]], "int8")
    out = path.call("reduce", x, "mean", 1, out_dtype=np.dtype("int8"))
    assert_matches(out, np.array([-3, 3, 127], "int8"))


@pytest.mark.parametrize(
    ("rounding", "expected"), [("away", [98, 99, 101]), ("even", [98, 100, 100])]
)
def test_a_quantized_mean_rounds_around_the_zero_point(path, rounding, expected):
    qtype = quint8(0.1, 100, rounding=rounding)
    x = QuantizedArray(np.array([[98, 99], [99, 100], [100, 101]], "uint8"), qtype)
    assert_matches(path.call("mean", x, 1), QuantizedArray(np.array(expected, "uint8"), qtype))


def test_a_default_qint32_sum_is_exact_or_raises(path):
    x = QuantizedArray(np.array([[2**31 - 2, 1], [2**31 - 1, 1]], "int32"), qint32(0.1))
    saturated = path.call("reduce", x, "sum", 1, out_dtype=qint32(0.1))
    assert saturated.values.tolist() == [2**31 - 1] * 2
    path.may_sync = True
    assert path.call("sum", QuantizedArray(x.values[0], x.qtype)).values == 2**31 - 1
    with pytest.raises(OverflowError, match=r"reduce|sum"):
        path.call("sum", x, 1)


@pytest.mark.parametrize(("mode", "expected"), [("sum_sqr", 3.25), ("product", -1.5)])
def test_quantized_squares_and_products_are_of_real_values(path, mode, expected):
    x = QuantizedArray(np.array([2, -3], "int8"), qint8(0.5))
    assert path.call("reduce", x, mode, out_dtype=np.dtype("float32")) == expected


@pytest.mark.parametrize(
    ("dtype", "mode", "value"),
    [
        ("float32", "sum", 0),
        ("float32", "sum_sqr", 0),
        ("float32", "product", 1),
        ("float32", "mean", np.nan),
        ("int64", "sum", 0),
        ("int64", "product", 1),
    ],
)
def test_reducing_no_elements(path, dtype, mode, value):
    assert_matches(path.call("reduce", np.ones((3, 0), dtype), mode, 1), np.full(3, value, dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_the_mean_of_no_integers_is_nan(path, dtype):
    assert_matches(path.call("mean", np.ones((3, 0), dtype), 1), np.full(3, np.nan))


@pytest.mark.parametrize("op", ["sum", "mean", "prod", "min", "max"])
@pytest.mark.parametrize("dtype", [np.float32, np.dtype("int32"), "float32"], ids=str)
def test_a_dtype_is_not_taken_for_keepdims(op, dtype):
    with pytest.raises(TypeError, match=rf"{op}: keepdims must be True .* reduce\(\) out_dtype="):
        getattr(megarray, op)(np.ones((2, 3)), 0, dtype)
