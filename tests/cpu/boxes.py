"""Small boxes for transposed views, so that small arrays have many."""

import pytest

from megarray.cpu.common import transposed


@pytest.fixture
def small_boxes(monkeypatch):
    monkeypatch.setattr(transposed, "BOX_BYTES", 1024)
    monkeypatch.setattr(transposed, "RUN_BYTES", 32)
