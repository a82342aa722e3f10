"""The minimum and the maximum in one pass. ``reduce`` takes both from each block in the cache."""

from megarray.cpu.reduce import prepare

__all__ = ["prepare"]
