"""``filter2d`` on Dask arrays. Each chunk of the result reads its own pixels and a halo."""

from dataclasses import replace
from itertools import product

from dask.array.core import stack

from megarray.arrays import Array
from megarray.formulas.borders import PERIODIC
from megarray.lazy.cuts import Cuts, Lazy, bounded, chunked, size_limit, split
from megarray.lazy.graphs import Graph, Runner
from megarray.lazy.regions import Box, Grid, spans
from megarray.lazy.steps import Layer, Step, same
from megarray.plans.filter import FilterPlan
from megarray.sizes import ceil_div


def _cuts(plan: FilterPlan, x: Lazy, letters: str) -> list[Cuts]:
    """The chunks of ``x`` with whole pixels, split where they would be too large."""
    cuts = {"N": (1,)} | dict(zip(letters, x.chunks, strict=True)) | {"C": (plan.channels,)}
    pixel, limit = plan.channels * max(x.itemsize, plan.out_dtype.itemsize), size_limit([x])
    while (area := max(cuts["H"]) * max(cuts["W"])) > max(limit // pixel, 1):
        longer = max("HW", key=lambda letter: max(cuts[letter]))
        cuts[longer] = split(cuts[longer], ceil_div(max(cuts[longer]), 2))
    cuts["N"] = bounded(cuts["N"], area * pixel, [x])
    return [cuts[letter] for letter in letters]


def _with_halo(plan: FilterPlan, axis: int, outputs: range) -> range:
    """The pixels that some outputs read. The kernel makes the border wherever it can."""
    size, start = plan.in_size[axis], outputs.start + plan.origin[axis]
    stop = start + len(outputs) + plan.kernel_size[axis] - 1
    if plan.border in PERIODIC and len(outputs) < size:
        return range(start, stop)
    return range(max(start, 0), min(stop, size))


def _run_tile(run: Runner, plan: FilterPlan, letters: str, box: Box, *operands: Array) -> Array:
    wanted = {"N": range(1)} | dict(zip(letters, box, strict=True))
    rows, cols = (_with_halo(plan, axis, wanted[letter]) for axis, letter in enumerate("HW"))
    top, left = wanted["H"].start - rows.start, wanted["W"].start - cols.start
    own = replace(
        plan,
        out_shape=tuple(map(len, box)),
        count=len(wanted["N"]),
        out_size=(len(wanted["H"]), len(wanted["W"])),
        sources=1,
        in_size=(len(rows), len(cols)),
        origin=(plan.origin[0] + top, plan.origin[1] + left),
    )
    return run(own, *operands)


def build(plan: FilterPlan, graph: Graph, kernel: Array, across: Array, *images: Array) -> Lazy:
    x = chunked(images[0], None)
    if len(images) > 1 or x.ndim < len(plan.out_shape):
        x = stack([chunked(image, None).reshape(plan.out_shape[1:]) for image in images])
        x = x.reshape(plan.out_batch_shape)
    letters = {2: "HW", 3: plan.format[1:], 4: plan.format}[x.ndim]
    weights = [chunked(own, -1) for own in (kernel, across) if own is not None]
    whole = [Step(same, (), grid.region(grid.whole)) for grid in map(Grid.of, weights)]
    grid, chunks = Grid.of(x), _cuts(plan, x, letters)

    def tile(box: Box) -> Step:
        read = tuple(
            _with_halo(plan, "HW".index(letter), span) if letter in "HW" else span
            for letter, span in zip(letters, box, strict=True)
        )
        first, second, *_ = *whole, None
        return Step(_run_tile, (plan, letters, box), first, second, grid.region(read, plan.border))

    layer = Layer(graph, [x, *weights], plan, chunks, [own.name for own in weights])
    out = layer.array(chunks, plan.out_dtype, map(tile, product(*map(spans, chunks))))
    return out.reshape(plan.out_shape)
