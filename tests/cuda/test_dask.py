"""Dask arrays whose chunks are sent to a GPU."""

import zlib
from contextlib import contextmanager

import numpy as np
import pytest

import megarray
from tests.ecosystem.dask_path import DaskPath, da, dask
from tests.support.calls import CASES, case, cases_of
from tests.support.calls.warp import shift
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


@pytest.mark.parametrize("plain", [0, 1])
def test_a_plain_gpu_array_meets_gpu_chunks(gpu, plain):
    operands = [GpuChunks().upload(np.eye(4)) for _ in range(2)]
    operands[plain] = gpu.upload(2 * np.eye(4))
    assert_matches(GpuChunks().get(megarray.matmul(*operands)), 2 * np.eye(4))


def test_lazy_matrices_leave_an_image_on_its_gpu(gpu):
    image, matrices = np.arange(16.0).reshape(4, 4), da.from_array(np.array([shift(0)] * 2), 1)
    result = megarray.warp_affine(gpu.upload(image), matrices, 4)
    assert_matches(GpuChunks().get(result), np.stack([image] * 2))


SCATTERED = np.random.default_rng(0).uniform(-20, 60, (6, 7, 2))
TILED = {
    "blank": lambda x: megarray.warp_affine(x, [[1, 0, 9], [0, 1, 25]], 30, border_val=3),
    "scattered": lambda x: megarray.remap(x, SCATTERED, border_val=3, out_format="NCHW"),
    "nearest": lambda x: megarray.resize(x, (9, 20), "nearest", letterbox=True),
    "resize sums": lambda x: megarray.resize(x, 2, alpha=True),
    "warp sums": lambda x: megarray.warp_affine(x, 20 * np.eye(2, 3), 2, antialias=True),
}


@pytest.mark.parametrize("kind", [GpuChunks, HostChunksToGpu])
@pytest.mark.parametrize("name", TILED)
def test_every_kind_of_part_ends_on_the_gpu(gpu, rng, name, kind):
    image = rng.random((40, 40, 2), "float32")
    chunks = da.from_array(image, (16, 16, 2))
    chunks = megarray.to_device(chunks, "cuda") if kind is GpuChunks else chunks
    with dask.config.set({"array.chunk-size": 2048}), kind().context():
        result = TILED[name](chunks)
    assert not isinstance(result._meta, np.ndarray)
    assert_matches(kind().get(result), TILED[name](image), atol=1e-5)
