"""The many sizes that a product kernel is bound to."""

from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call
from megarray.sizes import round_up


class Numbers:
    """A kernel's integer parameters as attributes. Each use reads the parameter again."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Value:
        return self._call.integer(name)


def lay_out(**sizes: int) -> dict[str, int]:
    """The arguments of ``bind`` for buffers of these sizes, which may be overrun by a few lines."""
    places, end = {}, 0
    for name, size in sizes.items():
        places[f"{name}_at"] = end
        end += round_up(size, CACHE_LINE) + 4 * CACHE_LINE
    return {**places, "scratch": end}


def buffer(xp: Lanes, call: Call, name: str) -> Pointer:
    """The bytes that ``lay_out`` set aside as ``name``."""
    return call.scratch(xp.uint8) + call.integer(f"{name}_at")
