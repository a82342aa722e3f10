"""The parts of a tile. Each reads a window of bounded size, and the tile is joined from them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from megarray.arrays import Array, Shape, beside, empty_beside, namespace
from megarray.devices import activated, place_of
from megarray.generic.images import Store
from megarray.lazy.graphs import Runner
from megarray.lazy.regions import moved, slices
from megarray.lazy.steps import Step
from megarray.lazy.tiles.images import Boxes, Image, Rect, area, bounds
from megarray.plans.resampling import ResamplingPlan

P = TypeVar("P", bound=ResamplingPlan)
# The pixels under a part are bounded for each of so many blocks a side, which follow a slant.
BLOCKS = 16


class Part(NamedTuple):
    """``step`` gives one image in the result's format, with the pixels of ``rects`` in order."""

    rects: list[Rect]
    step: Step


def sized(plan: P, height: int, width: int) -> P:
    """A plan of one output, for one of another size that has all four axes."""
    sizes = {"N": 1, "C": plan.channels, "H": height, "W": width}
    shape = tuple(sizes[letter] for letter in plan.out_format)
    return replace(plan, out_size=(height, width), out_shape=shape)


def divided(
    rect: Rect, boxes_of: Callable[[Rect], Boxes | None], budget: int, least: int
) -> Iterator[tuple[Rect, Boxes | None]]:
    """Halve ``rect`` until the boxes that it reads are known and make a window within ``budget``.

    A rectangle of at most ``least`` pixels is not halved again, and comes without its boxes.
    """
    boxes = boxes_of(rect)
    if boxes is not None and (not boxes.size or area(bounds(boxes)) <= budget):
        yield rect, boxes
    elif area(rect) <= max(least, 1):
        yield rect, None
    else:
        rows, cols = rect
        for half in slice(max(map(len, rect)) // 2), slice(max(map(len, rect)) // 2, None):
            own = (rows[half], cols) if len(rows) >= len(cols) else (rows, cols[half])
            yield from divided(own, boxes_of, budget, least)


def stored(run: Runner, plan: ResamplingPlan, like: Array, values: Array = None) -> Array:
    """The result for ``values``, which are (H, W, C) on the host, or else for the border value."""
    like = run.placed(like)
    store = Store(plan)
    with activated(place_of(like)):
        out = empty_beside(like, plan.out_shape, plan.out_dtype)
        tile = slice(0, 1), slice(0, plan.channels), *(slice(0, n) for n in plan.out_size)
        if values is None:
            value = store.fill(out, tile[1])
        else:
            value = beside(out, values.transpose(2, 0, 1)[None], plan.compute_dtype)
        store.write(out, run.qparams, tile, value)
        return out


def _run_blank(run: Runner, plan: ResamplingPlan, height: int, width: int, like: Array) -> Array:
    row = stored(run, sized(plan, 1, width), like)
    with activated(place_of(row)):
        out = empty_beside(row, sized(plan, height, width).out_shape, plan.out_dtype)
        out[...] = row
        return out


def blank(plan: ResamplingPlan, image: Image, height: int, width: int) -> Step:
    """Outputs that show nothing of the image."""
    return Step(_run_blank, (plan, height, width), image.blank())


def by_pixel(x: Array, format: str) -> Array:
    """A view of one dense image as (pixel, channel)."""
    xp = namespace(x)
    if format == "NHWC":
        return xp.reshape(x, (-1, x.shape[3]))
    return xp.matrix_transpose(xp.reshape(x, (x.shape[1], -1)))


def _run_join(
    _: Runner,
    format: str,
    sizes: dict[str, int],
    shape: Shape,
    places: list[tuple[int, list[Rect]]],
    *values: Array,
) -> Array:
    xp = namespace(values[0])
    with activated(place_of(values[0])):
        out = empty_beside(values[0], tuple(sizes[letter] for letter in format), values[0].dtype)
        images = xp.permute_dims(out, tuple(map(format.index, "NHWC")))
        for (k, rects), value in zip(places, values, strict=True):
            pixels, start = by_pixel(value, format), 0
            for rect in rects:
                own = pixels[start : (start := start + area(rect)), :]
                images[k, *slices(rect), :] = xp.reshape(own, (*map(len, rect), sizes["C"]))
        return xp.reshape(out, shape)


def _run_reshaped(run: Runner, shape: Shape, step: Step, *inputs: Array) -> Array:
    out = step.function(run, *step.fixed, *inputs)
    return namespace(out).reshape(out, shape)


def joined(plan: ResamplingPlan, letters: str, tile: Rect, outputs: list[list[Part]]) -> Step:
    """A chunk with axes ``letters``, from the parts of one ``tile`` of several ``outputs``."""
    sizes = {"N": len(outputs), "C": plan.channels, "H": len(tile[0]), "W": len(tile[1])}
    shape = tuple(sizes[letter] for letter in letters)
    parts = [(k, part) for k, own in enumerate(outputs) for part in own]
    if len(parts) == 1 and parts[0][1].rects == [tile]:
        step = parts[0][1].step
        return Step(_run_reshaped, (shape, Step(step.function, step.fixed)), *step.inputs)
    places = [(k, [relative(rect, tile) for rect in part.rects]) for k, part in parts]
    return Step(_run_join, (plan.out_format, sizes, shape, places), *(p.step for _, p in parts))


def relative(rect: Rect, to: Rect) -> Rect:
    return moved(rect[0], -to[0].start), moved(rect[1], -to[1].start)
