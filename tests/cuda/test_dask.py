"""Dask arrays whose chunks are sent to a GPU."""

import zlib
from contextlib import contextmanager

import numpy as np
import pytest

import megarray
from tests.ecosystem.dask_path import DaskPath, da, dask
from tests.support.calls import CASES, case, cases_of
from tests.support.compare import assert_matches

QUICK = cases_of(1)
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in CASES if name not in QUICK]


class GpuChunks(DaskPath):
    def upload(self, array):
        return megarray.to_device(super().upload(array), "cuda")

    def download(self, array):
        if isinstance(array._meta, np.ndarray):
            return super().download(array)
        chunks = dask.compute(*array.to_delayed().flat, scheduler=self.scheduler)
        assert all(chunk.device.id == 0 for chunk in chunks)
        return super().download(megarray.to_device(array, "cpu"))


class HostChunksToGpu(GpuChunks):
    def put(self, x):
        return DaskPath(self.rng).put(x)

    @contextmanager
    def context(self):
        with super().context(), megarray.config_context(device="cuda"):
            yield


@pytest.mark.parametrize("name", QUICK + SLOW)
def test_a_call_cut_at_random_matches_the_reference(gpu, name):
    seed = zlib.crc32(name.encode())
    case(name).check((GpuChunks, HostChunksToGpu)[seed % 2](seed))


@pytest.mark.parametrize(("op", "count", "expected"), [("mean", 1, 1.0), ("matmul", 2, 12.0)])
def test_totals_are_joined_on_the_gpu_that_made_them(emulated, op, count, expected):
    result = getattr(megarray, op)(*[da.ones(12, chunks=4)] * count, device="cuda:1")
    total = result.to_delayed().item().compute(scheduler="synchronous")
    assert total.device.id == 1
    assert_matches(total, np.array(expected))
