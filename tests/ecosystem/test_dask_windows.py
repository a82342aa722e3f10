"""Convolution and pooling of images that are cut into chunks."""

import numpy as np
import pytest

import megarray
from tests.ecosystem.dask_path import DaskPath, da, dask, random_cuts
from tests.ecosystem.slides import Slide, computed, pattern
from tests.support.arrays import random
from tests.support.compare import assert_matches


def cut(rng, x):
    return da.from_array(x, tuple(random_cuts(rng, size, 4) for size in x.shape))


@pytest.mark.parametrize("seed", range(30))
def test_any_windows_give_the_integers_of_one_array(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = (tuple(rng.integers(1, n, 2).tolist()) for n in (5, 6, 3))
    padding = tuple(rng.integers(0, 9, 2).tolist())  # Some tiles are nothing but padding.
    x, weight = random(rng, (2, 2, 17, 19), "int8"), random(rng, (3, 2, *kernel), "int8")
    within = tuple(p % k for p, k in zip(padding, kernel, strict=True))
    calls = [
        lambda x: megarray.conv2d(x, weight, None, stride, padding, dilation),
        lambda x: megarray.max_pool2d(x, kernel, stride, within),
        lambda x: megarray.avg_pool2d(x, kernel, stride, within),
        lambda x: megarray.avg_pool2d(x, kernel, stride, within, "average"),
        lambda x: megarray.avg_pool2d(x, kernel, stride, within, "average", ceil_mode=True),
        lambda x: megarray.conv2d(x, weight, None, stride, "same", dilation),
    ]
    for call in calls:
        with megarray.config_context(kernels=False):
            with dask.config.set({"array.chunk-size": int(rng.choice([300, 2**20]))}):
                assert_matches(DaskPath().get(call(cut(rng, x))), call(x))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: megarray.conv2d(x, np.ones((2, 3, 3, 3), "u1"), padding=1, format="NHWC"),
        lambda x: megarray.max_pool2d(x, 3, 1, 1, format="NHWC"),
    ],
    ids=["conv2d", "pooling"],
)
def test_a_tile_reads_its_chunk_and_those_around_it(call):
    slide = Slide((2000, 2000), 100)
    values, read = slide.chunks_read(call(slide.array[None])[0, 500:600, 1900:])
    assert read == {(row, col) for row in (4, 5, 6) for col in (18, 19)}
    assert_matches(values, call(pattern(range(499, 601), range(1899, 2000))[None])[0, 1:-1, 1:])


def test_pooling_that_fits_the_chunks_reads_no_neighbour():
    slide = Slide((2000, 2000), 100)
    halved = megarray.avg_pool2d(slide.array[None], 2, format="NHWC")
    assert slide.chunks_read(halved[0, 50:100, :50])[1] == {(1, 0)}


def test_tiles_are_split_where_channels_grow():
    with dask.config.set({"array.chunk-size": "1MiB"}):
        result = megarray.conv2d(da.zeros((4, 1, 999, 999), chunks=300), np.ones((64, 1, 3, 3)))
    assert 2**18 < np.prod(result.chunksize) * 8 <= 4 * 300 * 300 * 8


def test_packed_formats_keep_an_images_chunks(rng):
    x, weight = random(rng, (1, 2, 12, 12, 4), "int8"), random(rng, (4, 2, 3, 3, 4), "int8")
    for call in (
        lambda x: megarray.conv2d(x, weight, padding=1, format="NCHW4"),
        lambda x: megarray.max_pool2d(x, 3, 1, 1, format="NCHW4"),
    ):
        result = call(da.from_array(x, (1, 1, 6, 4, 2)))
        assert result.chunks[2:4] == ((6, 6), (4, 4, 4))
        assert_matches(computed(result), call(x))
