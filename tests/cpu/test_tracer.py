"""Traced values compute what NumPy does."""

import os
import sys
from typing import Generic, NamedTuple

import numpy as np
import pytest

from megarray.cpu.jit import Int, shuffles
from megarray.cpu.runtime import NoParams, Work, program
from tests.support.arrays import guarded
from tests.support.process import run_python

LANES = 16
NOT_EMULATED = pytest.mark.skipif("QEMU_CPU" in os.environ, reason="the memory is an emulator's")


class SizeParams(NamedTuple, Generic[Int]):
    size: Int


@program(SizeParams[int])
def elementwise(xp, call, p, function, dtypes, result):
    with call.tasks() as task:
        at = task * LANES
        count = p.size - at
        values = [
            call.array(i, t).load(at, LANES, count=count, fill=1) for i, t in enumerate(dtypes)
        ]
        call.array(len(dtypes), result).store(at, function(xp, *values), count=count)


def apply(function, result, *arrays):
    out = guarded(np.zeros(arrays[0].size, result), "after")
    out.flags.writeable = True
    kernel = elementwise(function, tuple(x.dtype for x in arrays), out.dtype)
    launch = kernel.bind(SizeParams(out.size), Work(-(-out.size // LANES), 1e6), threads=2)
    launch.run(*(guarded(x, "after") for x in arrays), out)
    return out


def test_every_float16_converts_both_ways(rng):
    halves = np.arange(2**16, dtype="u2").view("f2")
    widened = apply(lambda xp, x: xp.astype(x, xp.float32), "f4", halves)
    np.testing.assert_array_equal(widened, halves.astype("f4"))
    finite = np.sort(halves[np.isfinite(halves)].astype("f4"))
    ties = (finite[1:] + finite[:-1]) / 2
    noise = rng.integers(0, 2**32, 9999, "u4").view("f4")
    floats = np.concatenate([widened, ties, noise, np.float32([65519, 65520])])
    with np.errstate(all="ignore"):
        expected = floats.astype("f2")
    narrowed = apply(lambda xp, x: xp.astype(x, xp.float16), "f2", floats)
    np.testing.assert_array_equal(narrowed, expected)


@pytest.mark.parametrize("dtype", ["i4", "i8", "u1"])
def test_integer_division_rounds_down(rng, dtype):
    limits = np.iinfo(dtype)
    x = rng.integers(limits.min, limits.max, 999, dtype)
    divisor = rng.integers(1, 200, 999, dtype)
    np.testing.assert_array_equal(apply(lambda xp, a, b: a // b, dtype, x, divisor), x // divisor)
    np.testing.assert_array_equal(apply(lambda xp, a: a % 7 + a % 8, dtype, x), x % 7 + x % 8)


@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_extremes_keep_a_nan_on_either_side(name):
    a, b = np.float32([1, np.nan, 3, -np.inf, 5]), np.float32([2, 0, np.nan, 1, 4])
    actual = apply(lambda xp, a, b: getattr(xp, name)(a, b), "f4", a, b)
    np.testing.assert_array_equal(actual, getattr(np, name)(a, b))


@pytest.mark.parametrize(("dtype", "reach", "rtol"), [("f4", 86, 2.5e-7), ("f8", 707, 5e-16)])
def test_exp_is_accurate_to_round_off(dtype, reach, rtol):
    x = np.array([*np.linspace(-reach, reach + 1, 9999), -np.inf, np.inf, np.nan, -900, 900], dtype)
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype("f8")).astype(dtype)
    np.testing.assert_allclose(apply(lambda xp, x: xp.exp(x), dtype, x), expected, rtol=rtol)


def test_float64_is_rounded_to_float16_only_once():
    halves = np.arange(2**16, dtype="u2").view("f2")
    finite = np.sort(halves[np.isfinite(halves)].astype("f8"))
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate([ties, ties * (1 + 2**-40), ties * (1 - 2**-40), [np.inf, np.nan, 1e-300]])
    narrowed = apply(lambda xp, x: xp.astype(x, xp.float16), "f2", x)
    np.testing.assert_array_equal(narrowed, x.astype("f2"))


@pytest.mark.parametrize("streams", [2, 3, 4, 5, 6, 16])
def test_interleaving_is_a_transpose(streams):
    @program(NoParams)
    def kernel(xp, call, _):
        src, mixed, back = (call.array(i, xp.int32) for i in range(3))
        with call.tasks():
            vectors = shuffles.interleave([src.load(k * LANES, LANES) for k in range(streams)])
            mixed.store(0, shuffles.concatenate(vectors))
            back.store(0, shuffles.concatenate(shuffles.deinterleave(vectors)))

    x = np.arange(streams * LANES, dtype="i4").reshape(streams, LANES)
    mixed, back = np.empty((LANES, streams), "i4"), np.empty_like(x)
    kernel().bind(NoParams(), Work(1, 0), threads=1).run(x, mixed, back)
    np.testing.assert_array_equal(mixed, x.T)
    np.testing.assert_array_equal(back, x)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("nanoseconds", [1e6, 1e10], ids=["one slice", "many slices"])
def test_each_task_runs_once_with_scratch_of_its_thread(threads, nanoseconds):
    runs = np.zeros(10_007, "i8")
    launch = count_runs().bind(NoParams(), Work(runs.size, nanoseconds), threads, scratch=8)
    for _ in range(50):
        launch.run(runs)
    np.testing.assert_array_equal(runs, 50 * np.arange(runs.size))


@program(NoParams)
def count_runs(xp, call, _):
    runs, scratch = call.array(0, xp.int64), call.scratch(xp.int64)
    with call.tasks() as task:
        scratch.store(0, task)
        runs.store(task, runs.load(task) + scratch.load_shared())


def test_a_kernel_can_call_the_c_library():
    x, divisor = np.float32([1e30, -7.5, 3]), np.float32([7, 2, 5])
    np.testing.assert_array_equal(
        apply(lambda xp, a, b: xp.remainder(a, b), "f4", x, divisor), x % divisor
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_a_frame_of_many_pages_can_be_used_from_its_far_end(threads):
    """Windows grows a stack only page by page, so such a frame must call ``__chkstk``."""
    words = 40_000

    @program(NoParams)
    def kernel(xp, call, _):
        out, frame = call.array(0, xp.int64), xp.stack(xp.int64, words)
        with call.tasks() as task:
            with xp.loop(0, words) as i:
                frame.store(i, i * task)
            out.store(task, frame.load(out.load(task)))

    out = np.arange(900)
    kernel().bind(NoParams(), Work(out.size, 1e7), threads).run(out)
    np.testing.assert_array_equal(out, np.arange(900) ** 2)


@NOT_EMULATED
def test_code_is_unloaded_once_nothing_holds_it():
    code = """
        import psutil
        from megarray.cpu import loader
        from megarray.cpu.jit import compiler
        from megarray.cpu.targets import current_target

        class Owner: ...

        target, sizes = current_target(), []
        image = compiler.translate(compiler.trace(lambda xp: None, [], target), target)
        for _ in range(2):
            for _ in range(1000):
                loader.load(image, target.triple, Owner())
            sizes.append(psutil.Process().memory_info().rss)
        print(sizes[1] - sizes[0])
    """
    pytest.importorskip("psutil")
    assert int(run_python(code)) < 2**20  # Each that stayed would hold at least a page.


def test_values_of_different_types_do_not_mix():
    with pytest.raises(TypeError, match="astype"):
        apply(lambda xp, a, b: a + b, "f4", np.ones(1, "f4"), np.ones(1, "f8"))


@NOT_EMULATED
@pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux places mappings")
def test_kernels_link_when_free_pages_lie_gigabytes_apart():
    code = """
        import mmap, numpy as np, megarray

        megarray.sum(np.ones(9))
        pages, walls = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000)], []
        for _ in range(40):
            walls.append(mmap.mmap(-1, 1 << 32, mmap.MAP_PRIVATE, prot=0))
            pages += [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(520)]
        for page in pages[3519::520]:
            page.close()
        for dtype in "uint8", "int8", "float32":
            print(megarray.quantize(np.full(99, 3, dtype), megarray.qint8(0.5)).values[0])
    """
    assert run_python(code).split() == ["6", "6", "6"]
