"""filter2d on Dask arrays: tiles with halos."""

import pytest
from numpy.testing import assert_array_equal

import megarray
from tests.support.arrays import random
from tests.support.calls.filter import BORDERS, random_kernel

da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("border_mode", BORDERS)
@pytest.mark.parametrize("chunks", [(9, 11, 2), (2, 30, 3), (20, 3, 3)])
def test_tiles_equal_the_whole_image(rng, border_mode, chunks):
    image, kernel = random(rng, (20, 30, 3), "uint8"), random_kernel(rng, (9, 8), "pair", "whole")
    options = {"border_mode": border_mode, "border_val": (1, 2, 3), "out_dtype": "int16"}
    out = megarray.filter2d(da.from_array(image, chunks), kernel, **options)
    assert out.chunksize == (*chunks[:2], 3)
    assert_array_equal(out.compute(scheduler="sync"), megarray.filter2d(image, kernel, **options))


def test_a_tile_of_a_huge_image_reads_only_its_neighbours():
    read = []

    def chunk(block_id):
        read.append(block_id)
        return da.ones((50, 50), dtype="uint8").compute(scheduler="sync")

    image = da.map_blocks(
        chunk, chunks=((50,) * 20,) * 2, meta=da.ones((0, 0), dtype="uint8")._meta
    )
    tile = megarray.filter2d(image, ([1, 1, 1], [1, 1, 1])).blocks[7, 0]
    assert (tile.compute(scheduler="sync") == 9).all()
    assert sorted(read) == [(y, x) for y in (6, 7, 8) for x in (0, 1)]


@pytest.mark.parametrize("format", ["NHWC", "NCHW"])
def test_a_list_of_planes_and_a_dask_kernel(rng, format):
    planes, kernel = random(rng, (2, 8, 9), "uint8"), random_kernel(rng, (3, 3), "dense", "whole")
    lazy = [da.from_array(planes[0], 4), planes[1]]
    out = megarray.filter2d(lazy, da.from_array(kernel, 2), format=format)
    assert_array_equal(out.compute(scheduler="sync"), megarray.filter2d(list(planes), kernel))
