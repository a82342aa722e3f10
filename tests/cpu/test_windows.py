"""The traced kernels of im2col, sliding_window and col2im, against NumPy's window view."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import megarray
from megarray.cpu import fold
from megarray.cpu.common import results
from megarray.cpu.windows import tiling
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.writes import set_caches, unaligned_results  # noqa: F401
from tests.support.arrays import AWKWARD, awkward, guarded, random
from tests.support.kernels import ran

pytestmark = pytest.mark.usefixtures("guarded_writes")

# Below, at and above each width of copy, in elements of any size.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 300]


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def viewed(x, kernel, padding=0, stride=1, dilation=1, fill=0):
    """Every window, as (N, C, OH, OW, KH, KW)."""
    (ph, pw), (sh, sw), (dh, dw) = pair(padding), pair(stride), pair(dilation)
    padded = np.pad(x, [(0, 0), (0, 0), (ph, ph), (pw, pw)], constant_values=fill)
    span = [(k - 1) * d + 1 for k, d in zip(pair(kernel), (dh, dw), strict=True)]
    return sliding_window_view(padded, span, axis=(2, 3))[:, :, ::sh, ::sw, ::dh, ::dw]


def check_windows(x, *options):
    expected = viewed(x, *options)
    with ran() as names:
        windows, columns = megarray.sliding_window(x, *options), megarray.im2col(x, *options)
    assert [name.split(".")[:2] for name in names] == [["cpu", "windows"]] * 2
    assert np.array_equal(windows, expected)
    assert np.array_equal(columns, expected.transpose(0, 1, 4, 5, 2, 3).reshape(columns.shape))
    return names


def check_fold(rng, shape, dtype, *options, kind="guard_after"):
    """Sums of small whole numbers are exact in any order."""
    size = np.prod(shape)
    places = viewed(np.arange(size).reshape(shape), *options, fill=size).transpose(0, 1, 4, 5, 2, 3)
    columns = rng.integers(0, 8, places.shape).astype(dtype)
    columns = awkward(columns.reshape(shape[0], -1, places.shape[4] * places.shape[5]), kind)
    with ran() as names:
        image = megarray.col2im(columns, shape[2:], *options)
    assert [name.split(".")[:2] for name in names] == [["cpu", "fold"]]
    expected = np.bincount(places.ravel(), columns.ravel(), size + 1)[:size]
    assert np.array_equal(image, expected.reshape(shape))
    return names[0]


def drawn(rng):
    """A shape and options, with any vertical stride and a few horizontal ones."""
    kernel, dilation = rng.integers(1, 7, 2), rng.choice([1, 1, 2], 2)
    padding, stride = rng.choice([0, 0, 1, 9], 2), [rng.integers(1, 9), rng.choice([1, 2, 7])]
    size = np.maximum((kernel - 1) * dilation + 1 - 2 * padding, 1) + rng.integers(0, [20, 90])
    options = [tuple(map(int, option)) for option in (kernel, padding, stride, dilation)]
    return (*rng.integers(1, 4, 2), *map(int, size)), options


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("side", ["before", "after"])
def test_runs_of_every_length(rng, dtype, side):
    for length in LENGTHS:
        check_windows(guarded(random(rng, (1, 2, 3, length + 1), dtype), side), 2)
        check_windows(guarded(random(rng, (1, 2, 3, length), dtype), side), (2, 3), 1)


@pytest.mark.parametrize(
    ("dtype", "stride"),
    [
        *[("uint8", stride) for stride in (2, 3, 4, 5, 19)],
        *[("int16", stride) for stride in (3, 9)],
        *[("float32", stride) for stride in (3, 7)],
        ("float64", 5),
    ],
)
def test_strides_shorter_and_longer_than_the_kernel(rng, dtype, stride):
    for kernel in stride - 1, stride, stride + 2:
        for outputs in 2, 15, 16, 17, 33:
            shape = (2, 9, 2 * kernel + 1, (outputs - 1) * stride + kernel)
            x = guarded(random(rng, shape, dtype), "after")
            assert check_windows(x, kernel, 0, stride) == ["cpu.windows"] * 2


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_arrays(rng, kind):
    x = awkward(random(rng, (2, 3, 19, 45), "float32"), kind)
    for options in (
        (3, 0, 1),
        (3, 1, 2),
        (7, 0, 7),
        (2, 0, 7),
        ((1, 5), 0, (1, 5)),
        ((3, 1), (1, 0)),
    ):
        check_windows(x, *options)
        check_fold(rng, x.shape, "float32", *options, kind=kind)


@pytest.mark.parametrize("scratch", [2500, 1 << 18])
def test_random_sweeps_in_boxes_of_any_size(rng, monkeypatch, set_caches, scratch):  # noqa: F811
    set_caches(l1=scratch, l2=4 * scratch)
    monkeypatch.setattr(tiling, "TASK_BYTES", (scratch // 4, scratch))
    monkeypatch.setattr(fold, "SUMS_BYTES", scratch)
    monkeypatch.setattr(fold, "SMALL_PLANES_BYTES", scratch // 4)
    for threads in [1, 3] * 40:
        shape, options = drawn(rng)
        with megarray.config_context(threads=threads):
            check_windows(guarded(random(rng, shape, "float32"), "after"), *options)
            check_fold(rng, shape, "float32", *options)


def test_padding_is_the_zero_point_however_wide(rng):
    x = random(rng, (2, 2, 5, 6), "quint8")
    for padding in 1, (3, 200):
        expected = viewed(x.values, 3, padding, fill=x.qtype.zero_point)
        assert np.array_equal(megarray.sliding_window(x, 3, padding).values, expected)


def test_rows_longer_than_the_scratch(rng):
    check_windows(random(rng, (1, 1, 2, 200_001), "float32"), (2, 3), 1, (1, 2))
    check_fold(rng, (1, 1, 2, 200_001), "float32", (2, 3), 1, (1, 2))


def test_kernels_that_copy_whole_rows_or_images(rng):
    x = guarded(random(rng, (2, 3, 7, 5), "float32"), "after")
    for options in (1,), ((7, 5),), ((3, 1), (4, 0), 1, 2), ((7, 1),), ((1, 5),):
        check_windows(x, *options)


@pytest.mark.parametrize(("dtype", "kernel"), [("float32", (2, 5)), ("float16", (4, 3))])
def test_windows_that_tile_the_images_are_a_permutation(rng, dtype, kernel):
    x = guarded(random(rng, (2, 3, 20, 45), dtype), "after")
    assert check_windows(x, kernel, 0, kernel) == ["cpu.windows.tiles"] * 2
    assert check_fold(rng, x.shape, dtype, kernel, 0, kernel) == "cpu.fold.tiles"
    assert check_fold(rng, x.shape, dtype, kernel, (0, 1), kernel) == "cpu.fold"


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_sparse_windows_are_scattered(rng, dtype):
    for options in (2, 0, 3), (3, 4, 5, 5), (1, 0, (50, 2000)):
        assert check_fold(rng, (2, 3, 41, 37), dtype, *options) == "cpu.fold.scatter"


def test_results_past_the_caches_and_on_huge_pages(rng, monkeypatch, set_caches):  # noqa: F811
    set_caches(l3=0)
    for name in "ALIGNED_FROM", "FRESH_FROM":
        monkeypatch.setattr(results, name, 0)
    for width in 255, 258, 301:
        check_windows(guarded(random(rng, (1, 2, 6, width), "float32"), "after"), 3)


@pytest.mark.usefixtures("unaligned_results")
@pytest.mark.parametrize("l3", [0, 1 << 25], ids=["streamed", "cached"])
def test_unaligned_results(rng, set_caches, l3):  # noqa: F811
    set_caches(l3=l3)
    for options in (3, 1), (3, 1, 2), (2, 0, 3), (2, 0, 2):
        check_windows(random(rng, (1, 2, 6, 602), "float32"), *options)


def test_steps_too_long_for_a_kernel_run_in_the_array_api(rng):
    x, far = random(rng, (1, 1, 3, 3), "float32"), 2**60
    with ran() as names:
        columns = megarray.im2col(x, 1, far, far)
        image = megarray.col2im(columns, 3, 1, far, far)
    assert names == ["generic.windows", "generic.fold"]
    assert np.array_equal(columns.ravel(), np.eye(9)[4] * x[0, 0, 0, 0])
    assert np.array_equal(image.ravel(), np.eye(9)[0] * x[0, 0, 0, 0])


@pytest.mark.parametrize(
    ("dtype", "stride"),
    [
        *[("float32", stride) for stride in (1, 2, 3, 4, 5, 16)],
        *[("float16", 1), ("float16", 6), ("float64", 2), ("float64", 5), ("int8", 3)],
    ],
)
def test_fold_of_runs_of_every_length(rng, dtype, stride):
    for length in LENGTHS[:14]:
        for kernel, kind in (stride + 1, "guard_after"), (max(stride - 1, 1), "guard_before"):
            shape, options = (1, 2, 7, length * stride + kernel - 1), ((3, kernel), 0, (2, stride))
            assert check_fold(rng, shape, dtype, *options, kind=kind) == "cpu.fold"


def test_fold_does_not_depend_on_the_threads(rng):
    columns = random(rng, (1, 25, 200 * 200), "float32")
    images = []
    for threads in 1, 2, 5:
        with megarray.config_context(threads=threads):
            images.append(megarray.col2im(columns, 200, 5, padding=2))
    assert all(np.array_equal(image, images[0]) for image in images)


def test_fold_keeps_nan_to_its_pixel():
    columns = np.ones((1, 4, 9), "float32")
    columns[0, 0, 3] = np.nan
    assert np.argwhere(np.isnan(megarray.col2im(columns, 4, 2))).tolist() == [[0, 0, 1, 0]]


def test_views_of_interleaved_channels(rng):
    check_windows(random(rng, (1, 80, 81, 3), "float32")[..., ::-1].transpose(0, 3, 1, 2), 3, 1)


@pytest.mark.slow
def test_columns_over_two_gibibytes(rng):
    x = random(rng, (1, 1, 16_000, 16_000), "uint8")
    columns = megarray.im2col(x, 3, padding=1)
    assert np.array_equal(columns[0, 8].reshape(x.shape[2:])[:-1, :-1], x[0, 0, 1:, 1:])
