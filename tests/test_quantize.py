import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint8, qint32, quint8
from tests.reference.numbers import LEVELS
from tests.support.arrays import make_type
from tests.support.compare import assert_matches

TIES = [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("rounding", "steps"), [("away", [-3, -2, -1, 1, 2, 3]), ("even", [-2, -2, 0, 0, 2, 2])]
)
def test_ties_are_rounded_before_the_zero_point_is_added(path, rounding, steps, dtype):
    out = path.call("quantize", np.array(TIES, dtype), quint8(1, 7, rounding=rounding))
    assert out.values.tolist() == [7 + step for step in steps]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_value_just_short_of_a_tie_is_no_tie(path, dtype):
    x = np.nextafter(np.array(TIES, dtype), 0)
    assert path.call("quantize", x, qint8(1)).values.tolist() == [-2, -1, 0, 0, 1, 2]


@pytest.mark.parametrize(
    ("dtype", "qtype", "level"),
    [("float32", qint8(0.1), 3), ("float64", qint8(0.1), 2), ("float32", qint32(0.1), 2)],
    ids=str,
)
def test_the_quotient_is_float32_unless_either_side_is_wider(path, dtype, qtype, level):
    path.may_sync = qtype.name == "qint32"
    assert path.call("quantize", np.array([0.25], dtype), qtype).values.item() == level


@pytest.mark.parametrize("scale", [0.1, 0.007, 3.3])
def test_the_quotient_is_a_true_division(path, scale):
    near_ties = ((np.arange(-128, 128) + 0.5) * np.float32(scale)).astype("float32")
    x = np.stack([np.nextafter(near_ties, -np.inf), near_ties, np.nextafter(near_ties, np.inf)])
    path.check("quantize", x, qint8(scale))


@pytest.mark.parametrize("name", LEVELS)
def test_infinities_saturate_and_nan_gives_the_zero_point(path, name):
    qtype, (_, lowest, highest) = make_type(name), LEVELS[name]
    x = np.array([np.inf, 3e38, 1e10, -np.inf, -3e38, -1e10, np.nan], "float32")
    if name == "qint32":  # which refuses a finite value beyond it
        path.may_sync, x = True, x * np.float32(np.inf)
    out = path.call("quantize", x, qtype)
    assert out.values.tolist() == [highest] * 3 + [lowest] * 3 + [qtype.zero_point]


def test_qint32_has_its_full_range(path):
    path.may_sync = True
    levels = np.array([2**31 - 1, 2**31 - 2, 2**24 + 1, -(2**31)], "int32")
    assert_matches(path.call("quantize", levels.astype("float64"), qint32(1)).values, levels)


@pytest.mark.parametrize("name", ["qint4", "quint4", "qint8", "quint8"])
def test_every_level_survives_a_round_trip(path, name):
    dtype, lowest, highest = LEVELS[name]
    levels = QuantizedArray(np.arange(lowest, highest + 1).astype(dtype), make_type(name, 0.037))
    assert_matches(path.call("quantize", path.check("dequantize", levels), levels.qtype), levels)


def test_an_array_with_no_axes(path):
    level = path.check("quantize", np.array(1.0, "float32"), quint8(0.25, 3))
    assert path.check("dequantize", level) == 1


def test_a_scale_is_held_rounded_to_float32():
    assert qint8(0.1).scale == float(np.float32(0.1))
    assert qint8(0.1) == qint8(np.float32(0.1))
    assert hash(qint8(0.1)) == hash(qint8(np.float32(0.1)))


def test_types_that_differ_in_anything_are_unequal():
    types = [
        *(getattr(megarray, name)(1) for name in ("qint4", "qint8", "qint32")),
        qint8(2),
        qint8(1, rounding="even"),
        quint8(1, 0),
        quint8(1, 1),
        qint8([1], axis=0),
        qint8([1], axis=1),
    ]
    assert len(set(types)) == len(types)


def test_a_type_keeps_its_own_copy_of_per_channel_scales():
    scales = np.array([1, 2], "float32")
    qtype = qint8(scales, axis=0)
    scales[:] = 5
    assert list(qtype.scale) == [1, 2]


@pytest.mark.parametrize(("source", "target", "axis"), [("NCHW", "NHWC", 1), ("NHWC", "NCHW", -1)])
def test_per_channel_scales_follow_their_axis_through_relayout(path, rng, source, target, axis):
    qtype = quint8([1, 2, 3], [4, 5, 6], axis=axis)
    image = QuantizedArray(rng.integers(0, 256, (2, 3, 3, 3), "uint8"), qtype)
    moved = path.call("dequantize", path.call("relayout", image, source, target))
    assert_matches(moved, path.call("relayout", path.call("dequantize", image), source, target))


def chosen(path, data, *options, **keywords):
    path.may_sync = True
    data = path.put(np.array(data, "float32"))
    with path.context():
        return megarray.choose_qtype(data, *options, **keywords)


def test_symmetric_is_a_switch():
    with pytest.raises(TypeError, match="choose_qtype: symmetric must be True or False, got 'no'"):
        megarray.choose_qtype(np.ones(3), "quint8", symmetric="no")


def test_a_chosen_type_covers_the_data_and_zero(path):
    data = [[-127, 2], [1, 510], [0, 0]]
    assert chosen(path, data) == qint8(510 / 127)
    assert chosen(path, data, axis=0) == qint8([1, 510 / 127, 1], axis=0)
    assert chosen(path, data, "quint8", axis=-1) == quint8([128 / 255, 2], [253, 0], axis=-1)


@pytest.mark.parametrize(
    ("data", "axis", "message"),
    [
        ([1, np.nan], None, "finite"),
        ([-np.inf], 0, "finite"),
        ([1], 1, "axis"),
        ([], None, "empty"),
    ],
)
def test_no_type_is_chosen_for_bad_data(path, data, axis, message):
    with pytest.raises(ValueError, match=f"choose_qtype: .*{message}"):
        chosen(path, data, axis=axis)
