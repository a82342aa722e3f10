"""The CPU kernel of reduce: each kind of loop, at its edges and on views."""

import math
from itertools import product
from unittest import mock

import numpy as np
import pytest

import megarray
from megarray.cpu import reduce as tuned
from megarray.cpu.common.strided import ANY_STEP
from megarray.cpu.reduce.loops import Columns, Runs, ShortRuns
from tests import reference
from tests.cpu.boxes import small_boxes  # noqa: F401
from tests.cpu.writes import unaligned_results  # noqa: F401
from tests.support.arrays import awkward, guarded, random
from tests.support.compare import assert_matches
from tests.support.kernels import ran

VIEWS = ["guard_before", "negative_stride", "fortran", "strided", "cropped", "broadcast"]
# One shape for each kind of loop, large enough for several tiles or parts.
LARGE = [
    ((300_001,), None),
    ((2001, 128), 1),
    ((201, 777), 1),
    ((9, 301, 37), (0, 2)),
    ((1501, 523), 0),
    ((5, 30_001), 0),
    ((100_003, 3), 0),
    ((100_003, 3), 1),
    ((9, 37, 1001), (0, 2)),
    ((9, 1001, 37), 1),
    ((20_001, 3, 3), 1),
]
CHANNELS = [(100_003, 3), (3, 100_003), (501, 523), (9, 301, 37)]


def reduce(x, mode, axis=None, **options):
    with ran() as names:
        result = megarray.reduce(x, mode, axis, **options)
    assert names == ["cpu.reduce"]
    return result


def check_sum(x, axis):
    """Integers, whose sum shows any element that is missed or taken twice."""
    expected = x.sum(axis, "u8" if x.dtype.kind == "u" else "i8")
    np.testing.assert_array_equal(reduce(x, "sum", axis), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "axis", "loop", "step", "traits"),
    [
        ((300_001,), None, Runs, 1, ["parts"]),
        ((201, 777), 1, Runs, 1, []),
        ((2001, 37), 1, ShortRuns, 1, ["direct"]),
        ((9, 2001, 37), (0, 2), ShortRuns, 1, []),
        ((5, 30_001), 0, Columns, 1, ["direct"]),
        ((3001, 1201), 0, Columns, 1, ["parts"]),
        ((800_003, 3), 0, Columns, 1, ["parts", "side_by_side"]),
        ((100_003, 3), 1, Columns, 3, ["direct"]),
        ((20_001, 3, 3), 1, Columns, ANY_STEP, []),
    ],
    ids=str,
)
def test_the_shape_chooses_the_loop(rng, shape, axis, loop, step, traits):
    seen, make = [], tuned.ReducePass
    with mock.patch.object(
        tuned, "ReducePass", lambda *a, **k: seen.append(make(*a, **k)) or seen[-1]
    ):
        check_sum(guarded(random(rng, shape, "int16"), "after"), axis)
    [own] = seen
    found = {
        "direct": own.direct,
        "parts": own.parts > 1,
        "side_by_side": own.tiling.side_by_side > 1,
    }
    assert (own.tiling.kind, own.step, [*filter(found.get, found)]) == (loop, step, traits)


@pytest.mark.parametrize(
    ("dtype", "mode"), [("uint8", "min"), ("int8", "sum"), ("float32", "max"), ("float64", "sum")]
)
@pytest.mark.parametrize("side", ["before", "after"])
def test_lengths_around_whole_vectors(rng, dtype, mode, side):
    for length in [2, 3, 4, 5, *(2**k + d for k in range(3, 9) for d in (-1, 0, 1))]:
        for shape in (19, length), (length, 19):
            x = guarded(random(rng, shape, dtype), side)
            for axis in 0, 1:
                assert_matches(reduce(x, mode, axis), reference.reduce(x, mode, axis))


@pytest.mark.parametrize(("shape", "axis"), LARGE, ids=str)
@pytest.mark.parametrize("view", VIEWS)
def test_views_are_read_in_place(rng, shape, axis, view):
    check_sum(awkward(random(rng, shape, "int16"), view), axis)


@pytest.mark.parametrize(("shape", "axis"), LARGE, ids=str)
def test_arrays_past_the_caches_are_prefetched_harmlessly(rng, monkeypatch, shape, axis):
    monkeypatch.setattr(tuned.tiling, "PREFETCHED_FROM", 0)
    check_sum(guarded(random(rng, shape, "int16"), "after"), axis)


@pytest.mark.parametrize(("dtype", "mode"), [("uint8", "max"), ("int16", "min")])
@pytest.mark.parametrize("length", [511, 512, 513, 1000, 2048, 2049])
def test_a_short_run_of_distant_elements_ends_with_its_row(dtype, mode, length):
    x = guarded(np.zeros((10, length, 64), dtype), "after")[..., 0]
    x[:, 0] = np.arange(10) * (1 if mode == "max" else -1)
    np.testing.assert_array_equal(reduce(x, mode, 1), x[:, 0])


@pytest.mark.parametrize("block_bytes", [16 << 10, 128 << 10])
def test_blocks_for_other_caches(rng, monkeypatch, block_bytes):
    monkeypatch.setattr(tuned.tiling, "BLOCK_BYTES", block_bytes)
    for shape, axis in LARGE:
        check_sum(guarded(random(rng, shape, "int16"), "after"), axis)
        check_sum(np.full(shape, 255, "uint8"), axis)


@pytest.mark.usefixtures("unaligned_results")
def test_unaligned_results(rng):
    for shape, axis in LARGE:
        check_sum(random(rng, shape, "int16"), axis)
    check_sum(random(rng, (70, 131, 3), "int16").T, 0)


def test_random_views_and_axes(rng):
    for _ in range(400):
        shape = rng.choice([1, 2, 3, 4, 7, 16, 33, 70], rng.integers(1, 5))
        x = guarded(
            random(rng, np.minimum(shape, [300, 70, 33, 7][: len(shape)]), "int16"), "after"
        )
        x = x[tuple(slice(None, None, rng.choice([1, 1, 1, 2, 3, 4, 5, -1, -2])) for _ in shape)]
        axes = tuple(np.flatnonzero(rng.integers(0, 2, x.ndim)).tolist())
        check_sum(x.transpose(rng.permutation(x.ndim)), axes)


@pytest.mark.parametrize(("shape", "axis"), LARGE, ids=str)
def test_the_thread_count_changes_no_bit(rng, shape, axis):
    x, results = rng.standard_normal(shape), []
    for threads in 1, 2, 5:
        with megarray.config_context(threads=threads):
            results.append(reduce(x, "sum", axis).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize(("shape", "axis"), LARGE, ids=str)
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 5e-7), ("float64", 1e-15)])
def test_errors_do_not_grow_with_the_count(shape, axis, dtype, rtol):
    x = np.full(shape, 0.1, dtype)
    total = reduce(x, "sum", axis)
    np.testing.assert_allclose(total, math.fsum(x.flat[: x.size // total.size]), rtol=rtol)


@pytest.mark.parametrize(("shape", "axis"), LARGE, ids=str)
def test_narrow_partial_sums_hold_the_largest_terms(shape, axis):
    check_sum(np.full(shape, 255, "uint8"), axis)
    lowest = megarray.QuantizedArray(np.zeros(shape, "uint8"), megarray.quint8(1, 255))
    total = reduce(lowest, "sum", axis).values
    np.testing.assert_array_equal(total, -255 * math.prod(shape) // total.size)


@pytest.mark.parametrize("shape", [(3, 200), (200, 3), (200, 70)], ids=str)
def test_a_float32_partial_sum_may_overflow_where_the_result_does_not(shape):
    x = np.full(shape, 3e38, "float32")
    for axis in 0, 1:
        np.testing.assert_array_equal(reduce(x, "mean", axis), np.float32(3e38))
    assert reduce(np.stack([x, -x], -1), "sum") == 0


def test_a_small_call_that_needs_care_leaves_later_ones_right():
    for value in 1, 3e38, 2, 3e38:
        assert megarray.mean(np.full(256, value, "float32")) == np.float32(value)


def test_floats_summed_to_an_integer_keep_more_than_their_own_digits():
    x = np.float32([2**24, *[1] * 99])
    assert reduce(x, "sum", out_dtype="int32") == 2**24 + 99


def test_a_product_is_not_lost_to_overflow_in_one_lane():
    assert reduce(np.arange(100_000.0), "product") == 0
    assert reduce(np.tile([2.0**100, 2.0**-100], 5000), "product") == 1


def test_a_product_in_order_is_cut_into_tasks_that_go_on_from_each_other():
    x = np.tile([2.0**100, 2.0**-100], (3, 100_000))
    x[:, -1] *= [2, 3, 5]
    x[1, :3] = 0, 1e300, 1e300
    with megarray.config_context(threads=3):
        assert reduce(x, "product", 1).tolist() == [2, 0, 5]
    assert reduce(x[2], "product") == 5


@pytest.mark.parametrize(
    ("shape", "axis"), [((300_001,), None), *product(CHANNELS, [0, 1])], ids=str
)
def test_both_extremes_come_from_one_pass(rng, shape, axis):
    x = guarded(rng.standard_normal(shape, "float32"), "after")
    with ran() as names:
        qtype = megarray.choose_qtype(x, "quint8", axis=axis)
    assert names == ["cpu.reduce"]
    others = None if axis is None else tuple({*range(x.ndim)} - {axis})
    low, high = x.min(others, initial=0).astype("f8"), x.max(others, initial=0).astype("f8")
    np.testing.assert_array_equal(qtype.scale, np.float32((high - low) / 255))
    np.testing.assert_array_equal(qtype.zero_point, np.round(-low / (high - low) * 255))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("out_dtype", [None, "int64"])
def test_means_of_64_bit_integers_are_exact(rng, dtype, out_dtype):
    for view in "guard_after", "negative_stride":
        x = awkward(random(rng, (41, 67), dtype), view)
        for axis in None, 0, 1:
            expected = reference.reduce(
                x, "mean", axis, out_dtype=out_dtype and np.dtype(out_dtype)
            )
            assert_matches(reduce(x, "mean", axis, out_dtype=out_dtype), expected)


@pytest.mark.parametrize(("dtype", "sign"), [("int64", 1), ("int64", -1), ("uint64", 1)])
def test_a_mean_on_either_side_of_a_sum_that_wraps(dtype, sign):
    for value in 2**63 // 100, 2**63 // 100 + 1, 2**64 // 100 + 1:
        x = np.full((9, 100), sign * value, dtype)
        assert reduce(x, "mean", 1, out_dtype=dtype).tolist() == [sign * value] * 9


def test_many_results_of_a_transposed_view_come_in_order(rng):
    x = random(rng, (23, 5, 1, 19, 31), "int16")
    for order in (4, 1, 2, 3, 0), (1, 0, 4, 2, 3), (3, 4, 0, 2, 1):
        check_sum(x.transpose(order), order.index(1))


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.usefixtures("small_boxes")
def test_boxes_of_a_transposed_view_cover_the_result(rng, keepdims):
    x = guarded(random(rng, (3, 37, 2, 131), "int16"), "after")
    for order in (0, 3, 2, 1), (3, 0, 1, 2), (2, 3, 1, 0):
        view, axis = x[:, ::-1].transpose(order), order.index(2)
        expected = view.sum(axis, "i8", keepdims=keepdims)
        actual = reduce(view, "sum", axis, keepdims=keepdims)
        assert actual.flags.c_contiguous
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.usefixtures("small_boxes")
@pytest.mark.parametrize(("dtype", "large"), [("float32", 3e38), ("int64", 2**62)])
def test_one_box_of_a_transposed_view_is_redone(dtype, large):
    x = np.ones((3, 70, 131), dtype).transpose(0, 2, 1)
    x[:, 50, 40] = large
    np.testing.assert_array_equal(reduce(x, "mean", 0, out_dtype=dtype), x[0], strict=True)


@pytest.mark.parametrize("bits", [20, 62])
def test_many_means_of_64_bit_integers(rng, bits):
    middle = rng.integers(-(2**bits), 2**bits, (1031, 1021))
    x = np.stack([middle - 7, middle + 3, middle + 4])
    np.testing.assert_array_equal(reduce(x, "mean", 0, out_dtype="int64"), middle, strict=True)


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("length", [100, 129, 513, 1500])
def test_one_deciding_bool_is_found_anywhere(mode, length):
    decides = mode == "max"
    x = np.eye(length + 1, length, dtype=bool) == decides
    assert reduce(x, mode, 1).tolist() == [decides] * length + [not decides]
    assert reduce(x[::-1].T, mode, 0).tolist() == [not decides] + [decides] * length
    assert reduce(x[-2:], mode) == decides


@pytest.mark.parametrize(("mode", "dtype"), [("min", "float16"), ("max", "float32")])
def test_a_nan_is_found_anywhere_in_a_long_run(mode, dtype):
    x = np.where(np.eye(701, 700), np.nan, 1).astype(dtype)
    np.testing.assert_array_equal(reduce(x, mode, 1), [np.nan] * 700 + [1])


def test_every_nonzero_byte_is_one_true():
    x = np.arange(256, dtype="uint8").view(bool)
    assert reduce(x, "sum") == 255
    assert reduce(x, "max").view("uint8") == 1


def test_an_overflow_in_one_of_many_parts_is_reported():
    values = np.zeros((3, 200_000), "int32")
    values[2, [0, -1]] = 2**30
    with megarray.config_context(threads=2), pytest.raises(OverflowError, match="qint32"):
        reduce(megarray.QuantizedArray(values, megarray.qint32(1)), "sum", 1)


@pytest.mark.parametrize("rows", [49, 128, 129, 2**22, 2**22 + 1])
@pytest.mark.parametrize(("zero_point", "level"), [(0, 255), (255, 0)])
def test_means_of_the_most_extreme_bytes_fit_their_totals(rows, zero_point, level):
    values = np.full((rows, 300 if rows < 200 else 2), level, np.uint8)
    values[: rows // 2 + 1, 1] ^= 1
    mean = megarray.mean(megarray.QuantizedArray(values, megarray.quint8(0.5, zero_point)), 0)
    assert mean.values.tolist() == [level, level ^ 1, *[level] * (values.shape[1] - 2)]
