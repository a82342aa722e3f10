"""Dask arrays give lazy Dask arrays, whose chunks run the kernels that NumPy arrays do."""

import zlib
from unittest import mock

import numpy as np
import pytest

import megarray
from megarray.dispatch import backends, cache
from tests.ecosystem.dask_path import DaskPath, da, dask, never
from tests.support.arrays import random
from tests.support.calls import CASES, case, cases_of
from tests.support.calls.warp import shift
from tests.support.compare import assert_matches
from tests.support.kernels import ran
from tests.support.paths import Path

QUICK = cases_of(2)
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in CASES if name not in QUICK]


@pytest.fixture(autouse=True)
def nothing_computes_by_itself():
    with dask.config.set(scheduler=never):
        yield


def computed(x):
    return DaskPath().get(x)


@pytest.mark.parametrize("name", QUICK + SLOW)
def test_a_call_cut_at_random_matches_the_reference(name):
    case(name).check(DaskPath(zlib.crc32(name.encode())))


@pytest.mark.parametrize("name", cases_of(1))
def test_chunks_run_tuned_kernels_where_numpy_arrays_do(name):
    with ran() as whole:
        case(name).run(Path())
    with ran() as chunks:
        case(name).run(DaskPath(most=1))
    assert set(chunks) <= set(whole) and chunks


def test_per_image_operands_follow_their_chunks_whichever_is_lazy(rng):
    images, weight = random(rng, (5, 3, 8, 8), "float32"), random(rng, (4, 3, 3, 3), "float32")
    full = random(rng, (5, 4, 6, 6), "float32")
    operands = {"inp": images, "weight": weight, "bias": -2 * full, "residual": full}
    expected = megarray.conv2d(**operands)
    for name, x in operands.items():
        result = megarray.conv2d(**{**operands, name: da.from_array(x, 2)})
        assert result.chunks[0] == ((5,) if name == "weight" else (2, 2, 1))
        assert_matches(computed(result), expected, atol=1e-4)


@pytest.mark.parametrize("mat_idx", [None, [0, 0, 3, 4, 4], [4, 0, 2, 0, 1], [1] * 5])
@pytest.mark.parametrize("lazy", ["images", "matrices", "both", "list", "one image"])
def test_matrices_find_their_images(rng, lazy, mat_idx):
    images = random(rng, (5, 6, 7, 3), "uint8")
    matrices = np.array([shift(s) for s in range(5)])
    if lazy == "one image":
        images, mat_idx = images[0], None
    expected = megarray.warp_affine(images, matrices, 4, mat_idx=mat_idx)
    if lazy in ("matrices", "both"):
        matrices = da.from_array(matrices, (3, 1, 2))
    if lazy == "list":
        images = [da.from_array(x, 4) if i % 2 else x for i, x in enumerate(images)]
    elif lazy != "matrices":
        images = da.from_array(images, 2)
    assert_matches(computed(megarray.warp_affine(images, matrices, 4, mat_idx=mat_idx)), expected)


@pytest.mark.parametrize("box_idx", [None, [4, 0, 2, 0, 1]])
@pytest.mark.parametrize("listed", [False, True])
def test_boxes_find_their_images_and_are_read_at_once(rng, listed, box_idx):
    images = random(rng, (5, 12, 14, 3), "uint8")
    lazy, boxes = da.from_array(images, 2), np.float64([[i, 0, 9, 5 + i] for i in range(5)])
    if listed:
        images, lazy = ([x[i:] for i, x in enumerate(batch)] for batch in (images, lazy))
    expected = megarray.resize(images, 4, boxes=boxes, box_idx=box_idx)
    result = megarray.resize(lazy, 4, boxes=boxes, box_idx=box_idx)
    boxes[:] = 0
    assert_matches(computed(result), expected)
    assert computed(megarray.resize(lazy, 4, boxes=[])).shape == (0, 4, 4, 3)
    with pytest.raises(TypeError, match=r"resize: .*boxes .*compute\(\)"):
        megarray.resize(lazy, 4, boxes=da.from_array(boxes))


def test_later_changes_to_host_operands_do_not_reach_the_graph():
    matrix, weight = np.array(shift(0)), np.eye(4)
    image = da.from_array(np.arange(16.0).reshape(4, 4), 2)
    result = megarray.matmul(megarray.warp_affine(image, matrix, 4), weight)
    matrix[:], weight[:] = 0, 0
    assert_matches(computed(result), computed(image))


def test_calls_share_tasks_only_if_they_are_the_same():
    x = da.ones((4, 1, 4, 4), chunks=2)
    first, again, other = (megarray.warp_affine(x, shift(s), 4).name for s in (1, 1, 2))
    assert first == again != other
    scales = np.ones((2, 4))
    scales[1, 3] = 1 + 2.0**-23
    a, b = (megarray.quantize(x, megarray.qint8(row, axis=0)).values.name for row in scales)
    assert a != b


@pytest.mark.parametrize("chunks", [-1, (2, -1), (2, 3)])
def test_prepacked_weights_serve_dask_arrays(rng, chunks):
    a, b = random(rng, (5, 8), "int8"), random(rng, (8, 3), "int8")
    for packed in megarray.prepack(b), megarray.prepack(da.from_array(b, 2)):
        result = megarray.matmul(da.from_array(a, chunks), packed)
        assert_matches(computed(result), a.astype("int32") @ b)


def test_chunks_stay_near_dasks_chunk_size_when_results_grow():
    with dask.config.set({"array.chunk-size": "1MiB"}):
        results = [
            megarray.im2col(da.zeros((1000, 1, 32, 32), chunks=(100, 1, 32, 32)), 5),
            megarray.max_pool2d(da.zeros((1000, 1, 64, 64), chunks=(1000, 1, 8, 8)), 1),
            megarray.warp_affine(da.zeros((8, 8)), np.zeros((1000, 2, 3)), 100),
            megarray.matmul(da.zeros((10_000, 2)), da.zeros((2, 10_000))),
        ]
    assert all(np.prod([*map(max, x.chunks)]) * x.dtype.itemsize <= 2**20 for x in results)


def test_a_result_may_be_larger_than_any_machine():
    images = da.zeros((2**14, 2**10, 2**10, 3), dtype="uint8", chunks=(1, -1, -1, -1))
    with dask.config.set({"array.chunk-size": "16GiB"}):
        assert megarray.warp_affine(images, shift(0), 2**16).size > 2**47


def test_a_tree_of_chunks_keeps_pairwise_accuracy_and_the_type():
    x = da.full((100_000, 2), 0.1, dtype="float32", chunks=(500, 2))
    assert_matches(computed(megarray.mean(x, 0)), np.full(2, 0.1, "float32"), rtol=1e-6)


@pytest.mark.parametrize(
    ("values", "mode", "out_dtype", "expected"),
    [
        (np.array([60000, 60000, -60000], "float16"), "sum", None, np.float16(60000)),
        (np.array([2**62, 3, -(2**62)]), "mean", None, np.float64(1)),
        (np.array([2**63 - 1] * 3), "mean", "int64", np.int64(2**63 - 1)),
        (np.array([np.inf, -np.inf, 1]), "sum", None, np.float64("nan")),
        (np.array([1, np.nan, 3], "float32"), "max", None, np.float32("nan")),
        (np.array([True, False, True]), "min", None, np.False_),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("error")
def test_totals_stay_wide_between_chunks(values, mode, out_dtype, expected):
    result = megarray.reduce(da.from_array(values, 1), mode, out_dtype=out_dtype)
    assert_matches(computed(result), np.asarray(expected))


def test_overflow_is_judged_on_whole_sums():
    row = da.full(2**18, -128, dtype="int8", chunks=2**16)
    with pytest.raises(OverflowError, match=f"{2**18} products"):
        computed(megarray.matmul(row, row))
    halves = da.from_array(np.repeat(np.array([127, -127], "int8"), 2**18), 2**18)
    assert computed(megarray.matmul(halves, abs(halves))) == 0
    levels = da.full(4, 2**30, dtype="int32", chunks=1)
    with pytest.raises(OverflowError, match="4 elements"):
        computed(megarray.sum(megarray.QuantizedArray(levels, megarray.qint32(1))))


@pytest.mark.parametrize(
    "call",
    [
        lambda xp: megarray.sum(xp.ones((0, 3)), 0),
        lambda xp: megarray.matmul(xp.ones((2, 0)), xp.ones((0, 3))),
        lambda xp: megarray.max_pool2d(xp.ones((0, 3, 4, 4)), 2),
        lambda xp: megarray.warp_affine(xp.ones((2, 4, 4, 1)), np.ones((0, 2, 3)), 2, mat_idx=[]),
        lambda xp: megarray.sum(xp.ones(())),
        lambda xp: megarray.dequantize(megarray.quantize(xp.ones(()), megarray.qint8(0.5))),
        lambda xp: megarray.sum(xp.ones((2, 3), dtype=">f4"), ()),
    ],
)
def test_empty_scalar_and_big_endian_arrays(call):
    assert_matches(computed(call(da)), call(np))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: x.astype("uint8"), "is uint8 .* declares float64"),
        (lambda x: x[:, :1], r"shape \(2, 1\).* declares .* \(2, 4\)"),
        (np.ma.masked_array, "masked"),
    ],
    ids=["dtype", "shape", "mask"],
)
def test_a_chunk_that_is_not_as_declared_never_reaches_a_kernel(wrong, message):
    x = da.ones((4, 4), chunks=(2, 4)).map_blocks(wrong, meta=np.empty((0, 0)))
    result = megarray.matmul(x, np.ones((4, 4)))
    with (
        ran() as names,
        pytest.raises((TypeError, ValueError), match=f"matmul: .*inp1 .*{message}"),
    ):
        computed(result)
    assert not names


def test_four_bit_levels_are_checked_when_they_are_computed():
    levels = megarray.QuantizedArray(da.arange(9, dtype="int8", chunks=4), megarray.qint4(1))
    result = megarray.dequantize(levels)
    with pytest.raises(ValueError, match="from -8 to 7"):
        computed(result)


def test_what_cannot_wait_or_is_wrong_is_refused_at_once():
    x = da.ones((2, 4, 4, 1))
    with pytest.raises(TypeError, match=r"mat_idx .*compute\(\)"):
        megarray.warp_affine(x, shift(0), 2, mat_idx=da.arange(2))
    with pytest.raises(TypeError, match=r"warp_affine: .*compute\(\)"):
        megarray.warp_affine(x, shift(0), 2, mean=megarray.mean(x))
    with pytest.raises(TypeError, match=r"choose_qtype: .*data .*compute\(\)"):
        megarray.choose_qtype(x)
    with pytest.raises(ValueError, match=r"sum: inp .*compute_chunk_sizes"):
        megarray.sum(x[x > 0])
    with pytest.raises(ValueError, match="sum: axis"):
        megarray.sum(x, 7)
    assert megarray.to_device(x, "cpu") is x


def test_the_settings_of_the_call_hold_when_it_is_computed():
    x = da.ones((2, 1, 4, 4), chunks=(1, 1, 4, 4))
    with megarray.config_context(threads=5, kernels=False):
        chosen = megarray.im2col(x, 2)
    default = megarray.im2col(x, 2)
    for result, settings in (chosen, (5, False)), (default, (3, True)):
        cache.forget_calls()
        with mock.patch.object(backends, "select", wraps=backends.select) as select:
            with megarray.config_context(threads=3, kernels=not settings[1]):
                computed(result)
        assert {call.args[2:] for call in select.call_args_list} == {settings}
