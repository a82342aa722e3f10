"""Joining the partial totals of chunks."""

from collections.abc import Sequence
from itertools import product

from megarray.arrays import Array, namespace
from megarray.devices import Place, activated, place_of
from megarray.formulas.wide import Wide, carried
from megarray.lazy.cuts import Lazy
from megarray.lazy.graphs import Graph, Runner
from megarray.lazy.steps import Block, Layer, Step

# Each step adds this many totals, so round-off grows with the logarithm of their number.
FAN_IN = 8


def _add_digits(totals: Sequence[Array]) -> Array:
    """The sum of integer sums, of which some are digits along an extra first axis."""
    xp, ndim = namespace(totals[0]), max(x.ndim for x in totals)
    return sum(x if x.ndim == ndim else xp.stack(carried([x])) for x in totals)


def _combined(reducer: str, totals: Sequence[Array]) -> Array:
    if isinstance(totals[0], Wide):
        return Wide(*(_combined(reducer, field) for field in zip(*totals, strict=True)))
    xp = namespace(totals[0])
    if len({x.ndim for x in totals}) > 1:
        return _add_digits(totals)
    return getattr(xp, reducer)(xp.stack(totals), axis=0)


def place_of_total(total: Array | Wide) -> Place:
    return place_of(total.low if isinstance(total, Wide) else total)


def _join(_: Runner, reducer: str, *totals: Array) -> Array:
    with activated(place_of_total(totals[0])):
        return _combined(reducer, totals)


def _tree(reducer: str, parts: Sequence[Step | Block]) -> Step:
    if len(parts) <= FAN_IN:
        return Step(_join, (reducer,), *parts)
    groups = (parts[i : i + FAN_IN] for i in range(0, len(parts), FAN_IN))
    return _tree(reducer, [Step(_join, (reducer,), *group) for group in groups])


def joined(graph: Graph, totals: Lazy, mode: str, axes: tuple[int, ...]) -> Lazy:
    """Reduce wide ``totals``, one for each chunk along ``axes``, as a tree. Axes are kept.

    Where integers may pass 64 bits, a chunk is ``Wide`` or has digits along an extra first axis.
    """
    if all(totals.shape[axis] == 1 for axis in axes):
        return totals
    reducer = {"min": "min", "max": "max", "product": "prod"}.get(mode, "sum")
    chunks = [(1,) if axis in axes else cuts for axis, cuts in enumerate(totals.chunks)]

    def total(index: tuple[int, ...]) -> Step:
        ranges = (range(n) if a in axes else [index[a]] for a, n in enumerate(totals.numblocks))
        return _tree(reducer, [Block(totals.name, own) for own in product(*ranges)])

    steps = map(total, product(*(range(len(cuts)) for cuts in chunks)))
    return Layer(graph, [totals], mode, axes).array(chunks, totals.dtype, steps)
