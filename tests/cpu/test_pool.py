"""The tuned pooling kernels: each way through a tile, at every edge."""

from unittest import mock

import numpy as np
import pytest

import megarray
from megarray.cpu.pool import pixels, tiling
from tests.cpu.caches import shrink_caches
from tests.reference.layouts import from_nchw
from tests.support.arrays import awkward, guarded, random
from tests.support.compare import assert_matches, stored
from tests.support.kernels import ran
from tests.support.paths import Path

FORMATS = ["NCHW", "NHWC"]
OPS = ["max_pool2d", "avg_pool2d"]


def check(op, image, *window, kernel="cpu.pool", **options):
    with ran() as names:
        for side in "before", "after":
            Path().check(op, guarded(image, side), *window, **options)
    assert set(names) == {kernel}


def images(rng, shape, dtype, format):
    sizes = dict(zip("NCHW", shape, strict=True))
    return random(rng, [sizes[axis] for axis in format], dtype)


@pytest.fixture(params=["one pass", "two passes", "small tiles"])
def method(request, monkeypatch):
    monkeypatch.setattr(pixels, "MAX_TAPS", 0)
    if request.param == "two passes":
        monkeypatch.setattr(tiling, "MAX_ONE_PASS_LOADS", 0)
    if request.param == "small tiles":
        shrink_caches(monkeypatch, tiling)
        for name in "TILE_ROWS", "HALO":
            monkeypatch.setattr(tiling, name, 1)


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("window", [(3, 1, 1), (3, 2, 1)], ids=str)
def test_rows_and_pixels_around_the_width_of_a_vector(rng, op, window):
    for size in 1, 7, 8, 15, 16, 17, 33, 65:
        check(op, images(rng, (2, 3, 1 + size % 6, size), "float32", "NCHW"), *window)
    for channels in 3, 15, 16, 17, 40:
        check(op, images(rng, (2, channels, 11, 13), "float32", "NHWC"), *window, format="NHWC")


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("dtype", "format", "channels", "window"),
    [
        ("float16", "NCHW", 2, (2, 2, 1)),
        ("float64", "NHWC", 5, ((2, 3), (3, 1), (1, 2))),
        ("uint8", "NHWC", 3, (2, 2, 0)),
        ("qint8", "NCHW", 2, (5, 3, 2)),
        ("quint8", "NHWC", 70, (13, 1, 6)),
        ("int8", "NHWC", 2, ((17, 5), 2, 1)),
        ("int16", "NCHW", 1, ((12, 11), 11, 3)),
        ("uint32", "NHWC", 9, (1, 2, 0)),
        ("float32", "NCHW", 2, ((9, 34), (2, 1), (8, 33))),
    ],
    ids=str,
)
def test_types_and_windows(rng, op, dtype, format, channels, window):
    check(op, images(rng, (2, channels, 19, 37), dtype, format), *window, format=format)


@pytest.mark.parametrize(
    ("op", "dtype", "window"),
    [
        ("max_pool2d", "float32", (3, 2, 1)),
        ("max_pool2d", "int8", ((2, 5), (4, 3), (1, 4))),
        ("avg_pool2d", "float16", (2, 3, 1)),
        ("avg_pool2d", "float64", (8, 7, 3)),
        ("avg_pool2d", "int16", (3, 2, 2)),
        ("avg_pool2d", "quint8", (3, 2, 1, "average")),
    ],
    ids=str,
)
def test_wide_pixels_are_pooled_a_window_at_a_time(rng, op, dtype, window):
    with mock.patch.object(pixels, "pool_pixels", wraps=pixels.pool_pixels) as chosen:
        for channels in 256, 257, 383:
            check(op, images(rng, (2, channels, 6, 11), dtype, "NHWC"), *window, format="NHWC")
    assert chosen.call_count == 3


@pytest.mark.parametrize("op", OPS)
def test_wide_pixels_keep_nan_infinity_and_the_largest_means(op):
    image = np.full((1, 3, 4, 256), -(2.0**127), "float32")
    for k, value in enumerate([np.nan, -np.inf]):
        image.reshape(12, 256)[range(12), range(12 * k, 12 * k + 12)] = value
    check(op, image, 3, 2, 1, format="NHWC")


@pytest.mark.usefixtures("method")
def test_counted_padding_is_the_zero_point(rng):
    check("avg_pool2d", random(rng, (1, 2, 9, 40), "quint8"), 3, 1, 2, "average")


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize("op", OPS)
def test_nan_and_infinity_at_every_place_in_a_window(op):
    image = np.full((3, 25, 5, 5), -1, "float32")
    for n, value in enumerate([np.nan, -np.nan, -np.inf]):
        image[n].reshape(25, 25)[np.diag_indices(25)] = value
    check(op, image, 3, 1, 1)


@pytest.mark.usefixtures("method")
def test_a_mean_does_not_overflow():
    image = np.full((1, 1, 4, 4), -(2.0**127), "float32")
    assert_matches(megarray.avg_pool2d(image, 3, 1, 1), image, rtol=2e-7)


@pytest.mark.parametrize("rounding", ["away", "even"])
@pytest.mark.parametrize("side", [2, 12, 182])
def test_integer_means_next_to_a_tie(side, rounding):
    ones = side * side // 2 + np.array([-1, 0, 1])[:, None]
    windows = (np.arange(side * side) < ones).reshape(3, 1, side, side)
    levels = np.array([-128, -3, 0, 125, 126]).reshape(-1, 1, 1) + np.tile(windows, 2)
    image = megarray.QuantizedArray(levels.astype("int8"), megarray.qint8(1, rounding=rounding))
    check("avg_pool2d", image, side)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_every_sum_of_bytes_is_divided_exactly(dtype):
    levels = np.iinfo(dtype)
    for area in 8, 9, 49, 97, 127, 128:
        sums = np.arange(levels.min * area, levels.max * area + 1)
        windows = (sums + np.arange(area)[:, None]) // area
        means = megarray.avg_pool2d(windows.astype(dtype)[None, None], (area, 1))
        np.testing.assert_array_equal(means.ravel(), np.trunc(sums / area + np.copysign(0.5, sums)))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("op", "dtype", "kernel"),
    [
        ("max_pool2d", "quint8", "cpu.reduce"),
        ("avg_pool2d", "float32", "cpu.reduce"),
        ("avg_pool2d", "quint8", "cpu.reduce"),
        ("avg_pool2d", "int8", "cpu.reduce"),
        ("avg_pool2d", "int16", "cpu.pool"),
    ],
)
def test_a_window_over_the_whole_image(rng, op, dtype, kernel, format):
    check(op, images(rng, (3, 40, 2, 3), dtype, format), (2, 3), kernel=kernel, format=format)


@pytest.mark.parametrize("kind", ["negative_stride", "cropped", "unaligned"])
def test_views(rng, kind):
    Path().check("max_pool2d", awkward(random(rng, (2, 3, 9, 21), "float32"), kind), 3, 2, 1)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("window", [(3, 2, 1), (9, 1, 4)], ids=str)
def test_threads_change_nothing(rng, format, window):
    image = np.ascontiguousarray(from_nchw(random(rng, (2, 20, 90, 150), "float32"), format))
    results = []
    for threads in 1, 3:
        with megarray.config_context(threads=threads):
            results.append(stored(megarray.avg_pool2d(image, *window, format=format)))
    np.testing.assert_array_equal(*results)
    with megarray.config_context(kernels=False):
        assert_matches(results[0], megarray.avg_pool2d(image, *window, format=format), atol=1e-6)
