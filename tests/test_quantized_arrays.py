"""Quantized arrays as containers, and that nothing can part their levels from their type."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import megarray
from megarray import QuantizedArray, QuantizedType, qint4, qint8, quint8
from tests import reference
from tests.support.compare import assert_matches

SHAPE = (3, 4, 1, 5)


def levels(axis=None):
    values = np.arange(60, dtype="uint8").reshape(SHAPE)
    if axis is None:
        return QuantizedArray(values, quint8(0.5, 3))
    channels = np.arange(SHAPE[axis])
    return QuantizedArray(values, quint8(channels + 1.5, channels * 7, axis=axis, rounding="even"))


def real(q):
    return reference.dequantize(q).values


def assert_stands_for(part, expected, whole):
    assert type(part.values) is np.ndarray and part.qtype.rounding == whole.qtype.rounding
    QuantizedArray(part.values, part.qtype)  # which checks that the two fit
    assert_matches(megarray.dequantize(part), np.asarray(expected))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from([None, 0, 1, 2, -1]), basic_indices(SHAPE, allow_newaxis=True))
def test_basic_indexing_gives_a_view_of_the_same_real_values(axis, key):
    q = levels(axis)
    assert_stands_for(q[key], real(q)[key], q)
    assert np.shares_memory(q[key].values, q.values) or 0 in q[key].shape


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize(
    "key",
    [
        [2, 0, 2],
        [],
        np.array([True, False, True]),
        np.s_[None, :, np.array([-1, 0], "int8")],
        np.s_[::-1, ..., [4, 1]],
        np.s_[np.array(1), np.int8(2)],
    ],
    ids=str,
)
def test_a_vector_picks_scales_with_their_levels(axis, key):
    q = levels(axis)
    assert_stands_for(q[key], real(q)[key], q)


@pytest.mark.parametrize(
    "key", [np.s_[[0, 1], [1, 2]], np.s_[0, :, :, [1]], np.ones((3, 4), bool), [[0], [1]], True]
)
def test_an_index_that_scales_cannot_follow_works_only_with_one_scale(key):
    assert_stands_for(levels()[key], real(levels())[key], levels())
    with pytest.raises(IndexError, match="QuantizedArray: scales along axis 1 can follow"):
        levels(1)[key]


def test_an_integer_leaves_one_scale_and_a_slice_keeps_the_axis():
    q = levels(1)
    assert q[[0, 1], 2].qtype == quint8(3.5, 14, rounding="even")
    assert q[0, 2:3].qtype == quint8([3.5], [14], axis=0, rounding="even")
    with pytest.raises(IndexError):
        q[:, 4]


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_length_and_iteration_are_along_the_first_axis(axis):
    q = levels(axis)
    assert len(q) == 3
    for row, expected in zip(q, real(q), strict=True):
        assert_stands_for(row, expected, q)
    for use in len, iter:
        with pytest.raises(TypeError, match="no length"):
            use(q[0, 0, 0, 0])


@pytest.mark.parametrize(
    ("axis", "shape", "new_axis"),
    [
        (None, (-1,), None),
        (0, (3, -1), 0),
        (1, (1, 3, 4, 5), 2),
        (-1, (12, 5), 1),
        (2, (60,), None),
    ],
)
def test_scales_follow_their_axis_through_a_reshape(axis, shape, new_axis):
    q = levels(axis)
    for reshaped in q.reshape(shape), q.reshape(*shape):
        assert reshaped.qtype.axis == new_axis
        assert_stands_for(reshaped, real(q).reshape(shape), q)


@pytest.mark.parametrize("shape", [(12, 5), (3, 2, 2, 5), (4, 3, 5), (3, 5, 4)])
def test_a_reshape_may_not_mix_channels(shape):
    with pytest.raises(ValueError, match=r"reshape: .* splits or merges axis 1"):
        levels(1).reshape(shape)


@pytest.mark.paths("strict", "torch", "cuda")
def test_values_of_any_library_stay_in_it(path):
    q = path.put(levels(1))
    for part, expected in (q[1, 1:3], real(levels(1))[1, 1:3]), (q.reshape(3, 4, 5), None):
        expected = real(levels(1))[:, :, 0] if expected is None else expected
        assert_matches(megarray.dequantize(part), expected, like=q)


def test_nothing_takes_a_quantized_array_for_a_plain_one():
    q = levels()
    for use in np.asarray, np.mean, lambda q: np.ones(5) * q, lambda q: megarray.sum([q, q]):
        with pytest.raises(TypeError, match=r"\.values .*dequantize\(\)|array of numbers"):
            use(q)
    with pytest.raises(TypeError, match="no truth value"):
        bool(q[0, 0, 0, 3])
    assert (np.shape(q), np.ndim(q)) == (SHAPE, 4)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("values", np.ones((3, 4), "float32"), TypeError),
        ("values", np.ones((3, 4), "uint8"), TypeError),
        ("values", [[1] * 4] * 3, TypeError),
        ("values", np.ones((3, 4000), "int8"), ValueError),
        ("values", np.full((3, 4), 8, "int8"), ValueError),
        ("qtype", quint8(1, 0), TypeError),
        ("qtype", None, TypeError),
        ("qtype", qint8([1, 2], axis=1), ValueError),
    ],
)
def test_an_assignment_that_does_not_fit_changes_nothing(name, value, error):
    q = QuantizedArray(np.ones((3, 4), "int8"), qint4([1, 2, 3, 4], axis=1))
    with pytest.raises(error, match=r"QuantizedArray: (values|qtype) "):
        setattr(q, name, value)
    assert megarray.dequantize(q).tolist() == [[1, 2, 3, 4]] * 3


def test_an_assignment_that_fits_takes_effect():
    q = QuantizedArray(np.ones(3, "int8"), qint8(1))
    q.values = np.full(5, 2, "int8")
    q.values += 1
    q.qtype = qint4(0.5)
    assert megarray.reduce(q, "sum", out_dtype="float32") == 7.5


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("device", [None, "CPU"], ids=["shortcut", "general road"])
@pytest.mark.parametrize(
    ("name", "value", "error"), [("shape", (1, 12), ValueError), ("dtype", "int32", TypeError)]
)
def test_values_that_were_reshaped_or_retyped_in_place_are_refused(device, name, value, error):
    q = QuantizedArray(np.ones((3, 4), "int8"), qint8([1, 2, 3, 4], axis=1))
    megarray.dequantize(q, device=device)
    setattr(q.values, name, value)
    with pytest.raises(error, match=r"^dequantize: "):
        megarray.dequantize(q, device=device)
    with pytest.raises(error, match=r"^matmul: "):
        left = QuantizedArray(np.ones(len(q), "int8"), qint8(1))
        megarray.matmul(left, megarray.prepack(q), device=device)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_prepacked_weight_cannot_be_changed():
    weight = megarray.prepack(QuantizedArray(np.ones((16, 32), "int8"), qint8(1)))
    left = QuantizedArray(np.ones((8, 16), "int8"), qint8(1))
    megarray.matmul(left, weight)
    for name, value in ("values", np.ones((16, 64), "int8")), ("qtype", quint8(1, 0)):
        with pytest.raises(AttributeError, match=f"prepack: .*{name} is fixed"):
            setattr(weight, name, value)
    with pytest.raises(ValueError, match="read-only"):
        weight.values[...] = 0
    weight.values.shape = (32, 16)
    assert_matches(megarray.matmul(left, weight).values, np.full((8, 32), 16, "int32"))


def test_a_prepacked_weight_in_a_packed_format_keeps_scales_on_a_negative_axis(rng):
    inp = QuantizedArray(rng.integers(-9, 9, (1, 1, 5, 5, 4), "int8"), qint8(1))
    values = rng.integers(-9, 9, (4, 1, 3, 3, 4), "int8")
    weight = QuantizedArray(values, qint8([1, 2, 3, 4], axis=-5))
    options = {"format": "NCHW4", "out_dtype": np.dtype("float32")}
    expected, prepacked = reference.conv2d(inp, weight, **options), megarray.prepack(weight)
    for filters in weight, prepacked, prepacked:
        assert_matches(megarray.conv2d(inp, filters, **options), expected)


class Forged:
    """Pickles as a quantized type with any fields."""

    def __init__(self, fields):
        self.fields = fields

    def __reduce__(self):
        return QuantizedType, tuple(self.fields.values())


FIELDS = {
    "name": "quint8",
    "scale": (1.0, 2.0),
    "zero_point": (0, 1),
    "axis": 0,
    "rounding": "away",
}


@pytest.mark.parametrize(
    "change",
    [
        {"name": "qint16"},
        {"name": "qint32"},
        {"scale": 1.0},
        {"scale": (1.0, 0.0)},
        {"scale": (1.0, float("nan"))},
        {"zero_point": (0,)},
        {"zero_point": (0, 256)},
        {"zero_point": (0, 0.5)},
        {"axis": None},
        {"axis": 0.5},
        {"rounding": "up"},
    ],
    ids=str,
)
def test_no_way_of_making_a_type_takes_bad_fields(change):
    for make in (
        lambda: QuantizedType(**FIELDS | change),
        lambda: replace(QuantizedType(**FIELDS), **change),
        lambda: pickle.loads(pickle.dumps(Forged(FIELDS | change))),
    ):
        with pytest.raises(ValueError, match=r"^\w+: (name|scale|zero_point|axis|rounding) must"):
            make()


def test_a_type_that_is_built_directly_equals_the_usual_one():
    built = QuantizedType("quint8", [0.1, 0.2], np.int64(3), np.int8(0), "EVEN")
    assert {built} == {quint8([0.1, 0.2], 3, axis=0, rounding="even")}
    assert replace(qint8(1), scale=0.1).scale == float(np.float32(0.1))
