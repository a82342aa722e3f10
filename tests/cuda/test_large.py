"""Batches past a grid's 65,535 and arrays past 2^31 elements."""

import sys

import numpy as np
import pytest

import megarray
from tests import reference, test_known_traps
from tests.support.arrays import random
from tests.support.calls.warp import shift
from tests.support.compare import assert_matches
from tests.support.kernels import ran

SIDE = 8192
IMAGES = 2**32 // SIDE**2 + 1  # so that the last lies past even an unsigned offset


@pytest.fixture(scope="module")
def corner():
    return random(np.random.default_rng(0), (8, 8), "uint8")


@pytest.fixture(scope="module")
def huge(gpu, corner):
    """Images of which only the top left corners are ever written or read."""
    images = sys.modules["cupy"].empty((IMAGES, 1, SIDE, SIDE), "uint8")
    images[:, 0, :8, :8] = 0
    images[-1, 0, :8, :8] = gpu.put(corner)
    return images


@pytest.mark.parametrize(
    ("op", "args", "options"),
    [
        ("warp_affine", (shift(1), (4, 4)), {"format": "NCHW"}),
        ("im2col", (3,), {"stride": SIDE}),
        ("sliding_window", (3,), {"stride": SIDE}),
        ("max_pool2d", (3, SIDE), {}),
        ("conv2d", (np.ones((5, 1, 3, 3), "int8"),), {"stride": SIDE, "device": "cuda"}),
        ("conv2d", (np.ones((1, 1, 3, 3), "int8"),), {"stride": (15, SIDE), "device": "cuda"}),
    ],
)
def test_reading_past_4_gib(huge, corner, op, args, options):
    with ran() as names:
        out = getattr(megarray, op)(huge, *args, **options)[-1:].get()
    options = {key: value for key, value in options.items() if key != "device"}
    expected = getattr(reference, op)(corner[None, None], *args, **options).values
    assert_matches(out[tuple(map(slice, expected.shape))], expected)
    assert names[0].startswith("cuda.")


def test_picking_an_image_past_4_gib(huge, corner):
    out = megarray.warp_affine(huge, shift(0), 4, format="NCHW", mat_idx=[IMAGES - 1])
    assert_matches(out[0, 0], corner[:4, :4])


@pytest.mark.slow
def test_a_batch_larger_than_a_launch_grid(gpu, rng):
    test_known_traps.test_a_batch_larger_than_a_launch_grid(gpu, rng)


@pytest.mark.slow
def test_writing_and_reducing_more_than_2_to_the_31_elements(gpu, rng):
    images = random(rng, (33, 1, 1039, 1039), "uint8")
    with ran() as names:
        columns = megarray.im2col(gpu.put(images), 8)
        total = megarray.sum(columns)
    assert columns.size > 2**31 and names == ["cuda.windows", "cuda.reduce"]
    assert_matches(columns[-1, -1], images[-1, 0, 7:, 7:].ravel())
    taps = np.convolve(np.ones(1032, int), np.ones(8, int))
    assert total.get() == taps @ images.sum(axis=(0, 1), dtype=int) @ taps
