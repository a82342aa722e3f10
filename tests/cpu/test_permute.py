"""The CPU kernels of relayout and of other permutations, against NumPy's transpose."""

import itertools
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import megarray
from megarray.cpu.permute import kernels
from megarray.layouts import permuted
from tests.cpu.writes import unaligned_results  # noqa: F401
from tests.reference.layouts import from_nchw
from tests.support.arrays import awkward, random
from tests.support.kernels import ran

GUARDS = ["guard_before", "guard_after"]
FORMATS = ["NCHW", "NHWC", "NHWCD4", "NCHW4", "NCHW88", "NCHW32"]


def check(x, axes):
    expected = x.transpose(axes)
    with ran() as names:
        actual = permuted(x, tuple(axes), expected.shape)
    assert names == ["cpu.permute"]
    assert actual.flags.c_contiguous
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_transposes_around_every_edge_of_a_block(rng, dtype):
    line = 64 // np.dtype(dtype).itemsize
    for short, long in itertools.product([3, 9, line - 1, line + 1], [line, 5 * line + 3]):
        for shape, guard in itertools.product([(short, long), (long, short)], GUARDS):
            check(awkward(random(rng, (2, *shape), dtype), guard), (0, 2, 1))


@pytest.mark.parametrize(
    ("kernel", "shape", "axes", "dtype"),
    [
        ("interleave_planes", (2, 3, 5507), (0, 2, 1), "uint8"),
        ("interleave_planes", (7, 601), (1, 0), "float32"),
        ("interleave_planes", (9, 4, 27), (0, 2, 1), "uint8"),
        ("split_planes", (9, 11, 3), (0, 2, 1), "float32"),
        ("split_planes", (2, 5507, 3), (0, 2, 1), "uint8"),
        ("split_planes", (1025, 8), (1, 0), "int16"),
        ("transpose", (131, 523), (1, 0), "float32"),
        ("transpose", (70, 1024), (1, 0), "uint8"),
        ("transpose", (1024, 70), (1, 0), "float32"),
        ("transpose", (37, 19, 4), (1, 0, 2), "int8"),
        ("transpose", (37, 19, 4), (1, 0, 2), "float32"),
        ("transpose", (37, 19, 8), (1, 0, 2), "float32"),
        ("transpose", (5, 6, 3, 3), (0, 1, 3, 2), "float32"),
        ("copy_pixels", (137, 419, 3), (1, 0, 2), "uint8"),
        ("copy_pixels", (2, 37, 19, 3), (0, 2, 1, 3), "float32"),
        ("copy_rows", (37, 19, 5), (1, 0, 2), "uint8"),
        ("copy_rows", (3, 5, 4099), (1, 0, 2), "float32"),
        ("copy_rows", (1, 1, 1), (2, 0, 1), "float64"),
    ],
    ids=str,
)
@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.usefixtures("unaligned_results")
def test_each_kernel_across_tiles(rng, kernel, shape, axes, dtype, guard):
    with mock.patch.object(kernels, kernel, wraps=getattr(kernels, kernel)) as chosen:
        check(awkward(random(rng, shape, dtype), guard), axes)
    assert chosen.called


@pytest.mark.parametrize(
    "view", ["negative_stride", "fortran", "strided", "cropped", "broadcast", "unaligned"]
)
def test_views_are_read_in_place(rng, view):
    x = awkward(random(rng, (3, 18, 5, 21), "float32"), view)
    for axes in itertools.permutations(range(4)):
        check(x, axes)


@pytest.mark.parametrize(("dtype", "step"), [("uint8", 2), ("int16", 3), ("float64", 4)])
def test_rows_with_a_small_step_are_picked_from_vectors(rng, dtype, step):
    for width, guard in itertools.product([9, 65, 16_385], GUARDS):
        x = awkward(random(rng, (2, 3, (width - 1) * step + 1), dtype), guard)[..., ::step]
        with mock.patch.object(kernels, "pick_rows", wraps=kernels.pick_rows) as chosen:
            check(x, (1, 0, 2))
        assert chosen.called


PICKED = {
    "mirrored": np.s_[:, ::-1],
    "every other": np.s_[:, ::2],
    "every third, backwards": np.s_[:, ::-3],
    "reversed channels": np.s_[..., ::-1],
    "without the last channel": np.s_[..., :-1],
}


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("int16", 4), ("float32", 2)])
@pytest.mark.parametrize("view", PICKED)
def test_pixels_with_a_small_step_are_picked_from_vectors(rng, view, dtype, channels):
    for width, guard in itertools.product([193, 6001], GUARDS):
        x = awkward(random(rng, (3, width, channels), dtype), guard)[PICKED[view]]
        with mock.patch.object(kernels, "pick_rows", wraps=kernels.pick_rows) as chosen:
            check(x, (0, 1, 2))
        assert chosen.called


@pytest.mark.slow
def test_random_slices_of_pixels(rng):
    for _ in range(150):
        shape, dtype = (3, rng.integers(1, 90), rng.integers(1, 7)), rng.choice(["u1", "u2", "f4"])
        steps = rng.choice([-5, -2, -1, -1, 1, 1, 2, 3], 3).tolist()
        x = awkward(random(rng, shape, np.dtype(dtype).name), rng.choice(GUARDS))
        check(x[:: steps[0], :: steps[1], :: steps[2]], rng.choice([(0, 1, 2), (1, 0, 2)]).tolist())


def test_windows_that_overlap_in_memory(rng):
    windows = sliding_window_view(random(rng, (999,), "float32"), 40)
    x = sliding_window_view(windows, 4, axis=1)[:, ::4]
    for axes in itertools.permutations(range(3)):
        check(x, axes)


def test_random_permutations_of_seven_axes(rng):
    for _ in range(60):
        x = random(rng, rng.choice([1, 2, 3, 4, 4, 8], 7), "float32")
        check(awkward(x, "guard_after"), rng.permutation(7).tolist())


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("threads", [1, 3])
def test_relayout_between_all_layouts(rng, dtype, threads):
    x = random(rng, (2, 96, 41, 53), dtype)
    stored = {format: np.ascontiguousarray(from_nchw(x, format)) for format in FORMATS}
    with megarray.config_context(threads=threads):
        for source, target in itertools.product(FORMATS, repeat=2):
            actual = megarray.relayout(stored[source], source, target)
            np.testing.assert_array_equal(actual, stored[target], strict=True)
