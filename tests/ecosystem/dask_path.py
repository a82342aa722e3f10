"""Dask arrays as one more path, cut at random."""

import numpy as np
import pytest

from megarray import QuantizedArray
from megarray.interop.query_planning import classic
from megarray.quantized import typed
from tests.support.paths import Path

dask = pytest.importorskip("dask", reason="Dask is not installed")
da = pytest.importorskip("dask.array")


def never(*args, **kwargs):
    raise AssertionError("a call computed a Dask array")


def random_cuts(rng, size, most):
    """Up to `most` chunks, of which some may be empty."""
    edges = np.sort(rng.integers(0, size, rng.integers(most), endpoint=True))
    return tuple(np.diff([0, *edges, size]).tolist()) if size else (0,)


class DaskPath(Path):
    name = "dask"

    def __init__(self, seed=0, scheduler="synchronous", most=3):
        self.rng, self.scheduler, self.most = np.random.default_rng(seed), scheduler, most

    def upload(self, array):
        cut = self.rng.permutation(array.ndim)[:3]
        chunks = [
            random_cuts(self.rng, size, self.most) if axis in cut else size
            for axis, size in enumerate(array.shape)
        ]
        return da.from_array(array, tuple(chunks))

    def put(self, x):
        if isinstance(x, QuantizedArray):
            return typed(self.upload(x.values), x.qtype)
        return self.upload(x)

    def download(self, array):
        """The values, after checking that each chunk is as the array describes it."""
        blocks = dask.compute(*classic(array).to_delayed().flat, scheduler=self.scheduler)
        for index, block in zip(np.ndindex(array.numblocks), blocks, strict=True):
            assert block.shape == tuple(c[i] for c, i in zip(array.chunks, index, strict=True))
            assert block.dtype.name == array.dtype.name
        return np.asarray(array.compute(scheduler=self.scheduler))

    def context(self):
        return dask.config.set(scheduler=never)
