"""Guard pages after the memory that kernels write."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from megarray.cpu.common import results
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.runtime import launch
from tests.support.arrays import guarded


def _soiled(shape, dtype):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return guarded(np.full(nbytes, 0xFF, np.uint8), "after").view(dtype).reshape(shape)


@pytest.fixture
def guarded_writes(monkeypatch):
    """Scratch and small results start full of NaN, and end at a page that cannot be touched."""
    scratch = partial(_soiled, dtype=np.uint8)
    monkeypatch.setattr(launch, "borrow_scratch", lambda nbytes: scratch(nbytes - CACHE_LINE))
    monkeypatch.setattr(results, "np", SimpleNamespace(empty=_soiled))
