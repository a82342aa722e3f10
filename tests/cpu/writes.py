"""Other caches, and results at odd addresses, for prepared calls."""

import numpy as np
import pytest

from megarray.cpu.common import results
from megarray.cpu.targets import current_tuning, detection


@pytest.fixture
def set_caches(monkeypatch):
    """A function that changes the sizes of the named caches for calls that are not yet planned."""
    tuning = current_tuning()

    def change(**sizes):
        changed = tuning._replace(caches=tuning.caches._replace(**sizes))
        monkeypatch.setattr(detection, "tuning_for", lambda *_: changed)
        current_tuning.cache_clear()

    yield change
    current_tuning.cache_clear()


@pytest.fixture
def unaligned_results(monkeypatch):
    """Results start at odd addresses, and the bytes around them must not change."""
    buffers = []

    def empty(shape, dtype):
        nbytes = int(np.prod(shape)) * dtype.itemsize
        buffers.append(np.full(nbytes + 130, 0xA5, np.uint8))
        return buffers[-1][65:-65].view(dtype).reshape(shape)

    monkeypatch.setattr(results, "allocator", lambda shape, dtype: lambda: empty(shape, dtype))
    yield
    assert buffers
    assert all((x[:65] == 0xA5).all() and (x[-65:] == 0xA5).all() for x in buffers)
