"""Scales and zero points are operands: new ones reuse a plan, and leave nothing behind."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import megarray
from megarray import QuantizedArray, qint8, qint32, quint8
from megarray.dispatch import cache
from tests.cpu.products import forced, layer, per_channel
from tests.support.arrays import random
from tests.support.calls import CASES, Call, case
from tests.support.calls.warp import shift
from tests.support.paths import Path
from tests.support.rescaling import (
    check_rescaled,
    is_quantized,
    nothing_prepared,
    quantized_cases,
    rescaled,
)
from tests.support.strategies import SETTINGS, awkward_calls

QUICK = quantized_cases(5)
SLOW = [
    pytest.param(x, marks=pytest.mark.slow) for x in quantized_cases(len(CASES)) if x not in QUICK
]


@pytest.mark.parametrize("name", [*QUICK, *SLOW])
def test_a_plan_is_right_under_other_scales(path, rng, name):
    check_rescaled(path, case(name), rng)


@pytest.mark.paths("tuned", "generic", "cuda")
@pytest.mark.parametrize(
    "family", ["conv_quantized", "matmul_quantized", "reduce_quantized", "quantize", "dequantize"]
)
@SETTINGS
@given(data=st.data())
def test_random_plans_are_right_under_other_scales(path, family, data):
    assume(is_quantized(call := data.draw(awkward_calls(family))))
    check_rescaled(path, call, np.random.default_rng(0))


def products(rng, algorithm):
    """A product of unsigned operands that `algorithm` takes, and the weight's other forms."""
    if algorithm in ("direct", "dots", "gemm"):
        for weight in per_channel(rng, "quint8", 6, 0), qint8(0.01):
            operands = layer(rng, "NHWC", (1, 7, 6, 9), 6, (3, 3), ("quint8", weight))
            yield Call("conv2d", operands, {"padding": 1, "format": "NHWC"})
    if algorithm not in ("direct", "dots"):
        for weight in per_channel(rng, "quint8", 21, 1), quint8(0.01, 77):
            yield Call(
                "matmul", [random(rng, (3, 18), "quint8"), random(rng, (18, 21), weight)], {}
            )


@pytest.mark.parametrize(
    "algorithm", ["direct", "dots", "gemm", "gemv_dot", "gemv_axpy", "small_gemm"]
)
def test_a_prepacked_weight_serves_every_zero_point_without_repacking(rng, algorithm):
    for call in products(rng, algorithm):
        (inp, weight), function = call.args, getattr(megarray, call.op)
        packed, forms = megarray.prepack(weight), None
        with forced(call.op, algorithm):
            check_rescaled(Path(), call, rng)
            for zero_point in 7, 0, 128, 255:
                x = QuantizedArray(inp.values, quint8(rng.uniform(0.1, 1), zero_point))
                expected = Path().check(call.op, x, weight, **call.kwargs)
                assert (function(x, packed, **call.kwargs).values == expected.values).all()
                forms = packed.forms if forms is None else forms
                assert packed.forms is forms


def test_a_transposed_matrix_times_a_vector_keeps_the_zero_points_apart(path, rng):
    operands = [random(rng, (40, 30), quint8(0.1, 9)), random(rng, 40, quint8(0.2, 200))]
    check_rescaled(path, Call("matmul", operands, {"transpose_a": True}), rng)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_grouped_weight_may_have_scales_along_either_leading_axis(path, rng, axis):
    x, qtype = random(rng, (1, 6, 4, 4), "quint8"), per_channel(rng, "quint8", 3, axis)
    weight = random(rng, (3, 3, 2, 1, 1), qtype)
    found = path.call("conv2d", x, weight, groups=3, out_dtype="float32")
    real = megarray.conv2d(megarray.dequantize(x), megarray.dequantize(weight), groups=3)
    np.testing.assert_allclose(found, real, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("scales", [(1e18, 1e18, 1e-3), (1e-3, 1e-3, 1e-38), (1, 1, 1e38)])
def test_scales_beyond_the_fast_epilogue_share_its_plan(rng, scales):
    a, b = (random(rng, (9, 9), "int8") for _ in "ab")

    def product(left, right, out):
        operands = QuantizedArray(a, qint8(left)), QuantizedArray(b, qint8(right))
        return megarray.matmul(*operands, out_dtype=qint8(out)).values

    with megarray.config_context(kernels=False):
        expected = product(*scales)
    usual, misses = product(0.1, 0.1, 3), cache.planned.cache_info().misses
    assert (product(*scales) == expected).all() and (product(0.1, 0.1, 3) == usual).all()
    assert cache.planned.cache_info().misses == misses


def test_types_that_share_a_scale_and_types_that_do_not_are_kept_apart(path, rng):
    x, image = random(rng, (4, 9), quint8(0.1, 9)), random(rng, (5, 5, 3), quint8(0.1, 9))
    for out in quint8(0.3, 9), quint8(0.1, 9), quint8(0.1, 11), quint8(0.2, 11):
        for mode in "mean", "max":
            path.check("reduce", x, mode, 1, out_dtype=out)
        path.check("warp_affine", image, shift(0.25), 4, out_dtype=out)
    weight = random(rng, (9, 3), qint8(0.5))
    for scale in 0.04, 0.05, 0.06:
        path.check("matmul", x, weight, out_dtype=qint32(scale))


def test_what_depends_on_the_numbers_is_checked_though_the_plan_is_known():
    def levels(qtype, *shape):
        return QuantizedArray(np.ones(shape, qtype.dtype), qtype)

    def conv(scale, bias_scale, **options):
        x, weight = levels(qint8(scale), 1, 1, 2, 2), levels(qint8([2, 4], axis=0), 2, 1, 1, 1)
        return megarray.conv2d(x, weight, levels(qint32(bias_scale, axis=0), 2), **options)

    assert conv(1, [2, 4], out_dtype=qint32([2, 4], axis=1)).qtype == conv(1, [2, 4]).qtype
    with pytest.raises(ValueError, match="bias must have the product"):
        conv(1, [2, 5])
    with pytest.raises(ValueError, match="positive float32"):
        conv(1e38, [2, 4])
    with pytest.raises(TypeError, match="out_dtype must have one scale"):
        conv(1, [2, 4], out_dtype=qint32([2, 5], axis=1))
    megarray.warp_affine([levels(qint8(1), 2, 2), levels(qint8(1), 2, 2)], shift(0), 2)
    with pytest.raises(TypeError, match=r"image 0 is qint8\(1\) and image 1 is qint8\(2\)"):
        megarray.warp_affine([levels(qint8(1), 2, 2), levels(qint8(2), 2, 2)], shift(0), 2)
    megarray.quantize(np.full(3, 9, "float16"), qint32(1))
    with pytest.raises(OverflowError):
        megarray.quantize(np.full(3, 9, "float16"), qint32(1e-9))


def kept_bytes(step, count):
    gc.freeze()  # Collecting among all that the test run holds would take seconds.
    tracemalloc.start()
    for _ in range(count):
        step()
    for _ in range(2):  # Free-threaded Python frees some memory only at the next collection.
        gc.collect()
    # Python's attribute cache keeps some names that NumPy has looked up.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    snapshot = tracemalloc.take_snapshot()
    tracemalloc.stop()
    gc.unfreeze()
    # As a module ends, another thread of its worker receives the next module's list of tests.
    runner = [tracemalloc.Filter(False, f"*/{package}/*") for package in ("execnet", "xdist")]
    return sum(trace.size for trace in snapshot.filter_traces(runner).traces)


@pytest.mark.parametrize(("shape", "axis"), [((32000, 16), 0), ((2048, 31), 0), ((2048, 31), 1)])
def test_ever_new_channel_scales_take_no_more_memory_than_the_cache(rng, shape, axis):
    def step():
        x = rng.standard_normal(shape, np.float32)
        megarray.dequantize(megarray.quantize(x, megarray.choose_qtype(x, "quint8", axis=axis)))

    cache.forget_calls()
    step()
    with nothing_prepared():
        assert kept_bytes(step, 40) < cache.MAX_RECENT_BYTES


@pytest.mark.paths("tuned", "generic")
@pytest.mark.parametrize("name", quantized_cases(1))
def test_ever_new_scales_leave_nothing_but_the_cache(monkeypatch, path, rng, name):
    def step():
        own = rescaled(call, rng)
        getattr(megarray, own.op)(*own.args, **own.kwargs)

    monkeypatch.setattr(cache, "MAX_RECENT_BYTES", 0)
    call = case(name, 2, 4)
    with path.context():
        kept_bytes(step, 5)
        assert kept_bytes(step, 40) < kept_bytes(step, 5) + 8000


def test_layers_that_differ_only_in_scales_are_each_kept_whole(monkeypatch):
    layers = [QuantizedArray(np.ones(4, "int8"), qint8(scale)) for scale in (1, 2, 3)]
    cache.forget_calls()
    for _ in range(2):
        assert [megarray.dequantize(x)[0] for x in layers] == [1, 2, 3]
        monkeypatch.setattr(cache, "Validated", None)
