"""The store step of every product kernel.

A kernel is specialised on an ``EpilogueSpec``, and its own arrays start at ``FIRST_ARRAY``::

    @program(Params[int])
    def kernel(xp: Lanes, call: Call, p: Params[Value], spec: EpilogueSpec) -> None:
        store, images = Store(xp, call, spec), call.array(FIRST_ARRAY, FLOAT32)
        ...
        store(at, total, store.channels(first, lanes, count), count=count)

    ProductLaunch(plan, kernel, params, work, threads).run(out, qparams, bias, residual, images)
"""

from megarray.cpu.epilogue.launch import ProductLaunch
from megarray.cpu.epilogue.spec import EpilogueSpec
from megarray.cpu.epilogue.store import FIRST_ARRAY, WEIGHT_ZEROS, Channels, Store, left_zero_point

__all__ = [
    "FIRST_ARRAY",
    "WEIGHT_ZEROS",
    "Channels",
    "EpilogueSpec",
    "ProductLaunch",
    "Store",
    "left_zero_point",
]
