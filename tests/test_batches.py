"""Operators whose results the manual says do not depend on the rest of the batch."""

import numpy as np
import pytest

import megarray
from megarray import affine

SIZE, COUNT = (40, 56), 9
TURNS = affine.rotation((20, 20), np.arange(1, COUNT + 1), np.linspace(0.5, 2, COUNT))
HOMOGRAPHIES = np.concatenate([TURNS, np.tile([1e-4, 0, 1], (COUNT, 1, 1))], axis=1)
MAPS = np.random.default_rng(0).uniform(0, 40, (COUNT, 13, 17, 2))


def planar(x):
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2))


# Each takes NHWC images, and the slice of the whole batch that they are.
CALLS = {
    "resize": lambda x, _: megarray.resize(x, (23, 31)),
    "warp_affine": lambda x, own: megarray.warp_affine(x, TURNS[own], 33),
    "unturned": lambda x, own: megarray.warp_affine(x, TURNS[own] * [[1, 0, 1], [0, 1, 1]], 33),
    "antialiased": lambda x, own: megarray.warp_affine(x, TURNS[own], 33, antialias=True),
    "warp_perspective": lambda x, own: megarray.warp_perspective(x, HOMOGRAPHIES[own], 33),
    "remap": lambda x, own: megarray.remap(x, MAPS[own]),
    "filter2d": lambda x, _: megarray.filter2d(x, ([0.3, 0.4, 0.3],) * 2),
    "avg_pool2d": lambda x, _: megarray.avg_pool2d(planar(x), 3, 2),
    "col2im": lambda x, _: megarray.col2im(megarray.im2col(planar(x), 3), SIZE, 3),
    "dct": lambda x, _: megarray.idct_channel_select(megarray.dct_channel_select(planar(x))),
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("name", CALLS)
def test_an_image_has_the_same_bits_alone_and_in_a_batch(rng, name, dtype):
    images = rng.uniform(0, 255, (COUNT, *SIZE, 3)).astype(dtype)
    together = CALLS[name](images, slice(None))
    for own in (slice(i, i + 1) for i in range(COUNT)):
        np.testing.assert_array_equal(CALLS[name](images[own], own), together[own])
