"""Resampling images that are cut, or too large for a chunk: the result is made in tiles."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from megarray.arrays import FLOAT64, Array
from megarray.devices import to_host
from megarray.lazy.cuts import Cuts, Lazy, chunked, is_lazy, size_limit, split
from megarray.lazy.graphs import Graph
from megarray.lazy.regions import Grid, slices, spans
from megarray.lazy.steps import Layer, Step, same
from megarray.lazy.tiles.images import Image, Rect, letters_of
from megarray.lazy.tiles.parts import Part, joined
from megarray.lazy.tiles.resize import ResizeParts
from megarray.lazy.tiles.warps import MatrixParts, map_parts, whole_image_parts
from megarray.plans.resampling import ResamplingPlan
from megarray.plans.resize import ResizePlan
from megarray.plans.warp import RemapPlan, WarpPlan
from megarray.sizes import ceil_div

LEAST_SIDE = 256  # Smaller tiles would cost Dask more than they cost the kernels.
Parts = Callable[[int, Rect], Iterable[Part]]  # It gives those of an output's tile.


def _chunks(plan: ResamplingPlan, x: Array) -> dict[str, Cuts]:
    chunks = x.chunks if is_lazy(x) else [(size,) for size in x.shape]
    return {"N": (1,)} | dict(zip(letters_of(x, plan.format), chunks, strict=True))


def _image_bytes(plan: ResamplingPlan, x: Array) -> int:
    return int(x.nbytes) // sum(_chunks(plan, x)["N"])


def _pixel_bytes(plan: ResamplingPlan, placement: Array) -> int:
    """What one output pixel takes in the result, or in its map."""
    in_map = 2 * placement.itemsize if isinstance(plan, RemapPlan) else 0
    return max(plan.channels * plan.out_dtype.itemsize, in_map)


def _map_cuts(plan: ResamplingPlan, placement: Array) -> list[Cuts] | None:
    """The chunks of a Dask map's rows and columns, if it is cut there."""
    if isinstance(plan, RemapPlan) and is_lazy(placement):
        return list(placement.chunks[-3:-1]) if max(placement.numblocks[-3:-1]) > 1 else None
    return None


def are_needed(plan: ResamplingPlan, placement: Array, arrays: Sequence[Array]) -> bool:
    """Whether tiles serve better than runs of whole images."""
    limit = size_limit([placement, *arrays])
    if plan.yuv:
        return False
    if math.prod(plan.out_size) * _pixel_bytes(plan, placement) > limit:
        return True
    if _map_cuts(plan, placement) or any(_image_bytes(plan, x) > limit for x in arrays):
        return True
    # Dask matrices are computed only for large images, and small images are best taken in runs.
    chunks = [] if is_lazy(placement) else [_chunks(plan, x) for x in arrays]
    return any(len(own["H"]) * len(own["W"]) > 1 and max(own["N"]) == 1 for own in chunks)


def _out_cuts(plan: ResamplingPlan, placement: Array, image: Image, limit: int) -> dict[str, Cuts]:
    """Tiles are like the map's chunks, or else like the image's."""
    most = max(1, limit // _pixel_bytes(plan, placement))
    sides = [
        max(chunk, LEAST_SIDE) if chunk < size else out
        for chunk, size, out in zip(image.chunk, image.size, plan.out_size, strict=True)
    ]
    cuts = [split((out,), side) for out, side in zip(plan.out_size, sides, strict=True)]
    cuts = _map_cuts(plan, placement) or cuts
    while (pixels := max(cuts[0]) * max(cuts[1])) > most:
        longer = int(max(cuts[1]) > max(cuts[0]))
        cuts[longer] = split(cuts[longer], ceil_div(max(cuts[longer]), 2))
    outputs = split((plan.count,), max(1, min(most, math.prod(image.chunk)) // pixels))
    return {"N": outputs, "C": (plan.channels,), "H": cuts[0], "W": cuts[1]}


def _out_letters(plan: ResamplingPlan) -> str:
    """The axes of the result, which may lack its batch or its channels."""
    sizes = dict(zip(plan.out_format, plan.out_batch_shape, strict=True))
    options = ("".join(a for a in sizes if a not in lacks) for lacks in ("", "N", "C", "NC"))
    return next(own for own in options if tuple(map(sizes.get, own)) == plan.out_shape)


class Outputs:
    """The plan and the image of each output."""

    def __init__(self, plan: Any, indices: Array, arrays: list[Lazy], limit: int) -> None:
        self._plan, self._batch = plan, sum(_chunks(plan, arrays[0])["N"])
        self._firsts = [Image.first_of(x, plan.format, limit) for x in arrays]
        images = self._batch * len(arrays)
        self._indices = np.arange(plan.count) % images if indices is None else indices

    def __getitem__(self, k: int) -> tuple[Any, Image]:
        source, number = divmod(int(self._indices[k]), self._batch)
        return self._plan.narrowed(1, source, 1), self._firsts[source]._replace(number=number)


def _placed_parts(plan: ResamplingPlan, outputs: Outputs, placement: Array) -> Parts:
    """Parts for boxes or matrices."""
    if isinstance(plan, WarpPlan):
        matrices = to_host(placement.compute()) if is_lazy(placement) else placement
        placement = np.array(matrices, FLOAT64).reshape(-1, *placement.shape[-2:])
    kind: Any = ResizeParts if isinstance(plan, ResizePlan) else MatrixParts

    @cache
    def maker(k: int) -> Any:
        return kind(*outputs[k], None if placement is None else placement[k % len(placement)])

    return lambda k, tile: maker(k)(tile)


def _mapped_parts(
    new_layer: Callable[[str], Layer],
    outputs: Outputs,
    given: Array,
    maps: Lazy,
    cuts: dict[str, Cuts],
    is_small: bool,
) -> Parts:
    """Parts for the maps that were ``given``. Tasks read them from ``maps``."""
    grid = Grid.of(maps)

    def region(k: int, tile: Rect) -> Any:
        batch = [range(k % size, k % size + 1) for size in maps.shape[:-3]]
        return grid.region((*batch, *tile, range(2)))

    @cache
    def whole(image: Image) -> Step:
        boxes = np.array([[[0], [size]] for size in image.size])
        return Step(same, (), image.window(boxes).region)

    if not is_lazy(given):
        return lambda k, tile: map_parts(
            None, *outputs[k], tile, own := region(k, tile), given[slices(own.box)]
        )
    if is_small:
        return lambda k, tile: whole_image_parts(
            outputs[k][0], whole(outputs[k][1]), tile, region(k, tile)
        )
    # Only its values tell which chunks a tile reads, so workers survey the map now.
    tiles = list(product(range(sum(cuts["N"])), product(spans(cuts["H"]), spans(cuts["W"]))))
    steps = [Step(map_parts, (*outputs[k], t, own := region(k, t)), own) for k, t in tiles]
    found = dict(zip(tiles, new_layer("survey").computed(steps), strict=True))
    return lambda k, tile: found[k, tile]


def build(
    plan: ResamplingPlan, graph: Graph, placement: Array, indices: Array, given: Sequence[Array]
) -> Lazy:
    limit, arrays = size_limit([placement, *given]), [chunked(x, None) for x in given]
    outputs, letters = Outputs(plan, indices, arrays, limit), _out_letters(plan)
    cuts = _out_cuts(plan, placement, outputs[0][1], limit)
    if isinstance(plan, RemapPlan):
        chunks = (1, cuts["H"], cuts["W"], 2)[-placement.ndim :]
        is_small = all(_image_bytes(plan, x) <= limit for x in arrays)
        arrays.append(maps := chunked(placement, None if is_lazy(placement) else chunks))
        new_layer = partial(Layer, graph, arrays, plan, indices, limit)
        parts = _mapped_parts(new_layer, outputs, placement, maps, cuts, is_small)
    else:
        new_layer = partial(Layer, graph, arrays, plan, indices, limit, placement)
        parts = _placed_parts(plan, outputs, placement)
    steps = (
        joined(plan, letters, (rows, cols), [list(parts(k, (rows, cols))) for k in run])
        for run, rows, cols in product(*(spans(cuts[letter]) for letter in "NHW"))
    )
    with np.errstate(all="ignore"):  # Any numbers may be in a matrix or a map.
        return new_layer().array([cuts[letter] for letter in letters], plan.out_dtype, steps)
