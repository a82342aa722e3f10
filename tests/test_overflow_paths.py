"""The means by which integers do not wrap: tiles, proofs from values, and when a path waits."""

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint32
from megarray.generic import tiling
from megarray.plans.windows import PoolPlan
from tests import reference
from tests.support.arrays import random
from tests.support.compare import assert_matches
from tests.support.kernels import ran
from tests.test_overflow import BOTTOM, TOP, pixel


@pytest.mark.paths("tuned", "generic", "cuda")
def test_a_warp_saturates_at_the_very_end_of_64_bits(path):
    image, mat = np.float32([[1e30, -1e30]]), [[1, 0, 0], [0, 1, 0]]
    out = path.call("warp_affine", image, mat, (1, 2), interp_mode="nearest", out_dtype="int64")
    assert out.tolist() == [[TOP, BOTTOM]]


@pytest.mark.paths("generic")
def test_exact_sums_span_tiles(path, rng, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_ELEMENTS", 16)
    a, b, real = random(rng, (5, 30), "int64"), random(rng, (30, 4), "uint64"), np.dtype("f8")
    out = path.call("matmul", np.hstack([a, ~a, a * 0 + 1]), np.vstack([b] * 3))
    assert_matches(out, np.zeros((5, 4), "int64"))
    path.check("conv2d", a.reshape(1, 5, 5, 6), b.reshape(6, 5, 2, 2), out_dtype=real)
    path.check("reduce", a, "mean", 1, out_dtype=np.dtype("int64"))


@pytest.mark.paths("strict")
@pytest.mark.parametrize("dtype", ["uint32", "int32", qint32(1, rounding="even")], ids=str)
def test_wide_sums_of_a_pool_round_as_narrow_ones(path, rng, monkeypatch, dtype):
    """Real ones take a window of 2**31 pixels."""
    monkeypatch.setattr(PoolPlan, "may_wrap", True)
    with ran():
        path.check("avg_pool2d", random(rng, (1, 2, 9, 9), dtype), 2, 1, 1)


@pytest.mark.paths("strict")
def test_nothing_waits_where_types_and_sizes_rule_an_error_out(path):
    x = np.ones((1, 4, 4), "int32")
    path.check("reduce", x, "sum")
    path.check("reduce", x.astype("int64"), "mean")
    path.check("reduce", x.astype("int8"), "product", 1)
    path.check("matmul", x, x.astype("int16"))
    path.check("conv2d", *[pixel(1, dtype="int8")] * 2, np.int16([1]))
    path.check("col2im", x, 3, 2)
    path.check("quantize", x.astype("int16"), qint32(0.001))


@pytest.mark.parametrize("dtype", ["int32", "uint64"])
def test_everyday_values_stay_on_the_tuned_kernels(rng, monkeypatch, dtype):
    def refuse(*args):
        raise AssertionError("the exact path ran")

    monkeypatch.setattr("megarray.generic.prepare", refuse)
    monkeypatch.setattr("megarray.cpu.reduce.exactly", refuse)
    x = rng.integers(-1000 * (dtype[0] == "i"), 1000, (1, 9, 9)).astype(dtype)
    with ran():  # which forgets the plans that were made before
        for op, *args in [
            ("matmul", x, x),
            ("conv2d", x[None], x[None], x[0, 0, :1]),
            ("reduce", x, "sum"),
            ("reduce", x, "sum_sqr"),
            ("col2im", x, 5, 3),
        ]:
            assert_matches(getattr(megarray, op)(*args), getattr(reference, op)(*args))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("size", [1, 7, 45, 300_001])
def test_one_large_element_is_found_anywhere(dtype, size):
    top = np.iinfo(dtype).min
    for place in {0, size // 2, size - 1}:
        x = np.ones((size, 6), dtype)
        x[place] = top
        for view in x, np.asfortranarray(x), x[::-1]:
            assert megarray.reduce(view, "sum_sqr", out_dtype="int64") == TOP
            for right in view.T, megarray.prepack(view.T):
                out = megarray.matmul(np.full(6, 2**31 - 1, dtype), right, out_dtype="int64")
                assert out.min() == BOTTOM


@pytest.mark.slow
def test_more_32_bit_elements_than_int64_can_sum():
    da = pytest.importorskip("dask.array")
    x = da.full(2**32 + 2**26, -(2**31), dtype="int32", chunks=2**26)
    assert megarray.reduce(x, "mean", out_dtype="int32").compute() == -(2**31)
    assert megarray.mean(QuantizedArray(x, qint32(1))).values.compute() == -(2**31)
    with pytest.raises(OverflowError):
        megarray.sum(x).compute()
