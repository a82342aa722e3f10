"""Tiny caches, so that small arrays are cut into many tiles."""

from megarray.cpu.targets import current_tuning
from megarray.cpu.targets.tuning import Caches


def shrink_caches(monkeypatch, module):
    tiny = current_tuning()._replace(caches=Caches(3, 16, 16))
    monkeypatch.setattr(module, "current_tuning", lambda: tiny)
