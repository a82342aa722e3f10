"""The many sizes that a product kernel is bound to."""

from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.simd import Call, Lanes, Pointer, Value
from megarray.cpu.sizes import ceil_div, round_up

MAX_SCRATCH = 64 << 20  # for all threads together


class Numbers:
    """A kernel's integer parameters as attributes. Each use reads the parameter again."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Value:
        return self._call.integer(name)


def odd_lines(nbytes: int) -> int:
    """A stride of at least ``nbytes`` that spreads what it separates over all of a cache's sets."""
    return (ceil_div(nbytes, CACHE_LINE) | 1) * CACHE_LINE


def lay_out(threads: int, **sizes: int) -> dict[str, int]:
    """The arguments of ``bind`` for buffers of these sizes, which may be overrun by a few lines."""
    places, end = {}, 0
    for name, size in sizes.items():
        places[f"{name}_at"] = end
        end += round_up(size, CACHE_LINE) + 4 * CACHE_LINE
    return {**places, "scratch": end, "threads": min(threads, MAX_SCRATCH // end)}


def buffer(xp: Lanes, call: Call, name: str) -> Pointer:
    """The bytes that ``lay_out`` set aside as ``name``."""
    return call.scratch(xp.uint8) + call.integer(f"{name}_at")
