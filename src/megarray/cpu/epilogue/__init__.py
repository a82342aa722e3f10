"""The store step of every product kernel.

A kernel is specialised on an ``Ending``, and its own arrays start at position ``FIRST_ARRAY``::

    @traced
    def kernel(xp: Lanes, call: Call, ending: Ending) -> None:
        store, images = Store(xp, call, ending), call.array(FIRST_ARRAY, FLOAT32)
        ...
        store(at, total, store.channels(first, lanes, count), count=count)

    finish = finisher(plan, lambda ending, numbers: kernel(ending).bind(..., **numbers))
    out = finish(bias, residual, images)
"""

from megarray.cpu.epilogue.ending import Ending
from megarray.cpu.epilogue.finishing import finisher
from megarray.cpu.epilogue.store import FIRST_ARRAY, Channels, Store

__all__ = ["FIRST_ARRAY", "Channels", "Ending", "Store", "finisher"]
