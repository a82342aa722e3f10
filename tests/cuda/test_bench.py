"""Small cases of the CUDA benchmark, so that it is right before it first meets a GPU."""

import sys
import time
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.ndimage

from tests.cuda.emulator import standin

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytest.importorskip("bench.suites", reason="the benchmark's peers are not installed")

CASES = {
    "warp_uint8": lambda b: b.warp.warp_uint8((2, 20, 24, 3)),
    "warp_float32": lambda b: b.warp.warp_float32((2, 3, 20, 24)),
    "im2col": lambda b: b.streaming.im2col((2, 3, 8, 8), 3),
    "dct": lambda b: b.streaming.dct((1, 3, 8, 16), "uint8"),
    "masked dct": lambda b: b.streaming.dct((1, 3, 8, 16), "uint8", masked=True),
    "reduce": lambda b: b.streaming.reduce((50, 3), "uint8", (0,)),
    "copy": lambda b: b.streaming._against_copy(b.streaming.im2col((2, 3, 8, 8), 3)),
    "matmul": lambda b: b.products.matmul_int8(32, "torch", transpose_b=True),
    "cupy matmul": lambda b: b.products.matmul_int8(32, "cupy"),
    "conv": lambda b: b.products.conv((2, 4, 6, 6), 4, 3, groups=4),
}


class Event:
    def record(self):
        self.time = time.perf_counter()

    def synchronize(self):
        pass


@pytest.fixture
def bench(emulated, monkeypatch):
    """`bench.cuda`, with SciPy for `cupyx.scipy` and PyTorch's CPU tensors for its CUDA ones."""
    ndimage = SimpleNamespace(affine_transform=standin.on_host(scipy.ndimage.affine_transform))
    monkeypatch.setitem(sys.modules, "cupyx.scipy.ndimage", ndimage)
    monkeypatch.setattr("torch.utils.dlpack.from_dlpack", lambda x: torch.from_numpy(x.host))
    for owner, name, value in [
        (standin.cupy, "matmul", standin.on_host(np.matmul)),
        (standin.cupy.cuda, "Event", Event),
        (
            standin.cupy.cuda,
            "get_elapsed_time",
            lambda start, stop: 1000 * (stop.time - start.time),
        ),
        (standin.ndarray, "sum", standin.on_host(np.sum)),
        (standin.Device, "use", lambda device: None),
    ]:
        monkeypatch.setattr(owner, name, value, raising=False)
    monkeypatch.setattr("bench.cuda.gpu.COPIED_BYTES", 1 << 20)
    return import_module("bench.cuda")


@pytest.mark.parametrize("name", CASES)
def test_ours_and_the_peers_agree(bench, rng, name):
    from bench.case import Setup
    from bench.race import race

    result = race(CASES[name](bench), Setup(1, rng), bench.PLATFORM, budget=0)
    assert result.faults == [] and result.ratio > 0
