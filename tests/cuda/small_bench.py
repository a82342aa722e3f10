"""The CUDA benchmark at toy sizes on the stand-in. Its times say nothing about any GPU."""

import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from bench.case import Suite
from tests.cuda.emulator import standin

MARK = "[NOT A GPU]"
# For each suite, a small case of each kind, made from `bench.cuda`.
CASES = {
    "warp": {
        "warp_uint8": lambda b: b.warp.warp_uint8((2, 20, 24, 3)),
        "warp_float32": lambda b: b.warp.warp_float32((2, 3, 20, 24)),
    },
    "im2col": {
        "im2col": lambda b: b.streaming.im2col((2, 3, 8, 8), 3),
        "copy": lambda b: b.gpu.at_share_of_copy(b.streaming.im2col((2, 3, 8, 8), 3), 0.7),
    },
    "dct": {
        "dct": lambda b: b.streaming.dct((1, 3, 8, 16), "uint8"),
        "masked dct": lambda b: b.streaming.dct((1, 3, 8, 16), "uint8", masked=True),
    },
    "reduce": {"reduce": lambda b: b.streaming.reduce((50, 3), "uint8", (0,))},
    "matmul": {
        "matmul": lambda b: b.products.matmul_int8(32, "torch", transpose_b=True),
        "cupy matmul": lambda b: b.products.matmul_int8(32, "cupy"),
    },
    "conv": {"conv": lambda b: b.products.conv((2, 4, 6, 6), 4, 3, groups=4)},
}
QUICK = [name for suite in CASES.values() for name in suite]  # Each kernel's build slows the tests.
CASES |= {
    "resize": {"resize": lambda b: b.images.resize_to_tensor((2, 40, 50, 3), (9, 12))},
    "sample": {
        "perspective": lambda b: b.images.perspective((2, 3, 20, 24)),
        "remap": lambda b: b.images.remap((2, 3, 20, 24)),
    },
    "filter": {
        "blur": lambda b: b.images.blur((2, 20, 24, 3), "uint8", 5),
        "float blur": lambda b: b.images.blur((2, 20, 24, 3), "float32", 7),
    },
    "pool": {
        "pool": lambda b: b.streaming.pool((2, 3, 8, 8), "max", 3, 2),
        "global pool": lambda b: b.streaming.pool((2, 3, 8, 8), "avg", 0, 0),
    },
    "add": {"add": lambda b: b.streaming.add((2, 3, 8, 8))},
    "conv-float16": {"float16 conv": lambda b: b.layers.conv_float16((2, 6, 6, 16), 8, 3)},
    "conv-int8": {"int8 conv": lambda b: b.layers.conv_int8((2, 6, 6, 16), 8, 3)},
    "adjoints": {
        "transposed": lambda b: b.layers.transposed((2, 10, 5, 5), 6, 4, 2),
        "weight gradient": lambda b: b.layers.weight_grad((2, 4, 6, 6), 4, 3, groups=4),
    },
}


class Event:
    def record(self):
        self.time = time.perf_counter()

    def synchronize(self):
        pass


def elapsed_time(start, stop):
    return 1000 * (stop.time - start.time)


def marked(case):
    return replace(case, name=f"{MARK} {case.name}")


@contextmanager
def rehearsal():
    """Yield `bench.cuda`, with SciPy for `cupyx.scipy` and CPU tensors for PyTorch's CUDA ones."""
    with pytest.MonkeyPatch.context() as patch:
        for owner, name, value in [
            (standin.cupy, "matmul", standin.on_host(np.matmul)),
            (standin.cupy.cuda, "Event", Event),
            (standin.cupy.cuda, "get_elapsed_time", elapsed_time),
            (standin.ndarray, "sum", standin.on_host(np.sum)),
            (standin.Device, "use", lambda device: None),
        ]:
            patch.setattr(owner, name, value, raising=False)
        bench, ndimage = import_module("bench.cuda"), None
        if find_spec("scipy"):
            transform = standin.on_host(import_module("scipy.ndimage").affine_transform)
            ndimage = SimpleNamespace(affine_transform=transform)
        patch.setitem(sys.modules, "cupyx.scipy.ndimage", ndimage)
        if find_spec("torch"):
            patch.setattr(bench.gpu, "_has_cuda", lambda torch: True)
            patch.setattr(bench.gpu, "_view", lambda torch, x: torch.from_numpy(x.host))
        patch.setattr(bench.gpu, "COPIED_BYTES", 1 << 20)
        suites = {
            name: Suite([marked(make(bench)) for make in CASES[name].values()], targets=())
            for name in bench.PLATFORM.suites
        }
        patch.setattr(bench, "PLATFORM", replace(bench.PLATFORM, suites=suites))
        yield bench
