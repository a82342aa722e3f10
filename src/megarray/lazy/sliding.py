"""``conv2d`` and pooling on images that are cut: each tile reads the pixels under its windows."""

from dataclasses import replace
from itertools import accumulate, compress, pairwise, product
from typing import Any

from megarray.arrays import Array
from megarray.lazy import batches
from megarray.lazy.cuts import Cuts, Lazy, bounded, chunked, is_lazy, size_limit, split
from megarray.lazy.graphs import Graph, Runner
from megarray.lazy.regions import Box, Grid, Region, spans
from megarray.lazy.steps import Layer, Step, same
from megarray.plans.products import ConvPlan
from megarray.plans.windows import PoolPlan, WindowAxis
from megarray.prepacked import Prepacked
from megarray.sizes import ceil_div

Sliding = ConvPlan | PoolPlan


def _narrowed(axis: WindowAxis, outputs: range) -> tuple[range, WindowAxis]:
    """The pixels that some outputs read, and the windows' path over just those."""
    start = outputs.start * axis.stride - axis.before
    length = (len(outputs) - 1) * axis.stride + axis.span
    pixels = range(max(start, 0), min(start + length, axis.size))
    before = pixels.start - start if pixels else length
    after = length - before - len(pixels)
    return pixels, axis._replace(size=len(pixels), before=before, after=after)


def _output_cuts(axis: WindowAxis, cuts: Cuts) -> Cuts:
    """Each output goes with the chunk that holds the middle of its window."""
    middle = (axis.span - 1) // 2 - axis.before
    firsts = (ceil_div(edge - middle, axis.stride) for edge in accumulate(cuts[:-1]))
    edges = sorted({0, axis.outputs, *(first for first in firsts if 0 < first < axis.outputs)})
    return tuple(stop - start for start, stop in pairwise(edges))


def _cuts(plan: Sliding, x: Array, addends: list[Any]) -> dict[str, Cuts]:
    """The result's chunks. They follow the images, or else a residual or a full bias."""
    followers, axes = [x, *addends], {"H": plan.rows, "W": plan.cols}
    leader = next((own for own in followers if is_lazy(own)), None)
    cuts: dict[str, Cuts] = dict(zip(plan.format, ((n,) for n in plan.out_shape), strict=True))
    channels = cuts["C"][0]
    if leader is not None:
        given = dict(zip(plan.format, leader.chunks, strict=True))
        if leader is x:
            given |= {letter: _output_cuts(axis, given[letter]) for letter, axis in axes.items()}
        cuts = given | {"C": cuts["C"]}
    read = x.shape[plan.format.index("C")] * x.dtype.itemsize * plan.rows.stride * plan.cols.stride
    pixel, limit = max(read, channels * plan.out_dtype.itemsize), size_limit(followers)
    while (area := max(cuts["H"]) * max(cuts["W"])) > max(limit // pixel, 1):
        longer = max(axes, key=lambda letter: max(cuts[letter]))
        cuts[longer] = split(cuts[longer], ceil_div(max(cuts[longer]), 2))
    return cuts | {"N": bounded(cuts["N"], area * pixel, followers)}


def _run_tile(
    run: Runner, plan: Any, box: Box, rows: WindowAxis, cols: WindowAxis, *operands: Any
) -> Array:
    shape = tuple(map(len, box))
    return run(replace(plan, out_shape=shape, batch=shape[0], rows=rows, cols=cols), *operands)


def _tiled(
    plan: Sliding, graph: Graph, cuts: dict[str, Cuts], x: Array, rest: list[tuple[Any, bool]]
) -> Lazy:
    """Each operand of the ``rest`` either has the result's shape, or goes to every tile whole."""
    arrays = [chunked(x, None)]
    images, sources = Grid.of(arrays[0]), list[Grid | Step | None]()
    for own, follows in rest:
        if own is None or isinstance(own, Prepacked):
            sources.append(None if own is None else Step(same, (own,)))
            continue
        arrays.append(chunked(own, None))
        grid = Grid.of(arrays[-1])
        sources.append(grid if follows else Step(same, (), grid.region(grid.whole)))

    def tile(box: Box) -> Step:
        wanted = dict(zip(plan.format, box, strict=True))
        wanted["H"], rows = _narrowed(plan.rows, wanted["H"])
        wanted["W"], cols = _narrowed(plan.cols, wanted["W"])
        wanted["C"] = images.whole[plan.format.index("C")]
        inputs: list[Region | Step | None] = [images.region(tuple(wanted.values()))]
        inputs += [own.region(box) if isinstance(own, Grid) else own for own in sources]
        return Step(_run_tile, (plan, box, rows, cols), *inputs)

    chunks = [cuts[letter] for letter in plan.format]
    layer = Layer(graph, arrays, plan, chunks, rest)
    return layer.array(chunks, plan.out_dtype, map(tile, product(*map(spans, chunks))))


def _build(plan: Sliding, graph: Graph, x: Array, *rest: tuple[Any, bool]) -> Lazy:
    cuts = _cuts(plan, x, [own for own, follows in rest if follows and own is not None])
    if len(cuts["H"]) * len(cuts["W"]) > 1:
        return _tiled(plan, graph, cuts, x, list(rest))
    operands, follow = zip((x, True), *rest, strict=True)
    runs = batches.batch_cuts(plan, list(compress(operands, follow)))
    return batches.by_batch(batches.run_images, plan, graph, runs, operands, follow)


def pool(plan: PoolPlan, graph: Graph, x: Lazy) -> Lazy:
    return _build(plan, graph, x)


def conv(plan: ConvPlan, graph: Graph, x: Array, weight: Any, bias: Array, residual: Array) -> Lazy:
    rest = (weight, False), (bias, plan.epilogue.full_bias), (residual, True)
    return _build(plan, graph, x, *rest)
