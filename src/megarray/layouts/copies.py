"""Copies from one layout to another, on behalf of any operator."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from megarray.arrays import Array, Shape
from megarray.dispatch import Operator, Output, as_operand, call, mapped, shape_of
from megarray.interop import adapter_of
from megarray.layouts.formats import LAYOUTS, layout_sizes
from megarray.plans.base import Spec
from megarray.plans.convert import PermutePlan
from megarray.quantized import ElementType
from megarray.validation import checks


def _moved_type(op: str, spec: Spec, source: str, target: str) -> ElementType:
    """A per-channel type follows its axis."""
    if spec.scheme is None or spec.scheme.axis is None:
        return spec.element
    letter = LAYOUTS[source][0][spec.scheme.axis]
    if letter in "Cp" and LAYOUTS[source][1] != LAYOUTS[target][1]:
        checks.per_tensor(op, "inp", spec)
    return spec.scheme._replace(axis=LAYOUTS[target][0].index(letter))


def _plan_relayout(op: str, name: str, source: Any, target: Any, spec: Spec) -> PermutePlan:
    source = checks.option(op, "src_format", source, LAYOUTS)
    target = checks.option(op, "dst_format", target, LAYOUTS)
    sizes = layout_sizes(op, name, spec.shape, source)
    channels, packs = sizes["C"], (LAYOUTS[source][1], LAYOUTS[target][1])
    if channels % packs[1]:
        raise ValueError(
            f"{op}: {name} has {channels} channels, but {target} needs a multiple of {packs[1]}; "
            f"pad it to {channels + -channels % packs[1]}"
        )
    # A channel number has three digits: a beyond the larger pack, c within the smaller, b between.
    sizes |= {"a": channels // max(packs), "b": max(packs) // min(packs), "c": min(packs)}

    def digits(format: str) -> list[str]:
        axes, pack = LAYOUTS[format]
        outer, inner = ("a", "bc") if pack == max(packs) else ("ab", "c")
        names = {"C": outer, "p": inner} if pack > 1 else {"C": outer + inner}
        return [names.get(axis, axis) for axis in axes]

    before, after = "".join(digits(source)), "".join(digits(target))
    return PermutePlan(
        out_shape=tuple(math.prod(sizes[digit] for digit in axis) for axis in digits(target)),
        out_type=_moved_type(op, spec, source, target),
        split=tuple(sizes[digit] for digit in before),
        axes=tuple(before.index(digit) for digit in after),
    )


def _plan_permute(axes: tuple[int, ...], shape: Shape, split: Shape, spec: Spec) -> PermutePlan:
    return PermutePlan(shape, spec.element, split or spec.shape, axes)


RELAYOUT = Operator("relayout", ("inp",), _plan_relayout)
PERMUTE = Operator("relayout", ("inp",), _plan_permute)


def relaid(
    op: str,
    name: str,
    x: Array,
    source: str,
    target: str,
    device: Any = None,
    out: Output | None = None,
) -> Array:
    """``relayout`` on behalf of ``op``, whose name its errors carry."""
    return call(RELAYOUT, (op, name, source, target), (x,), out, device)


def relaid_images(
    op: str,
    name: str,
    images: Array,
    source: str,
    target: str,
    device: Any,
    out: Output | None = None,
) -> Array:
    """Change the layout of a batch, or of one image without the batch axis."""
    images = as_operand(op, name, images)
    shape = shape_of(op, name, images)
    # Four channels lie alike in NHWC and NHWCD4.
    if source == "NHWCD4" and len(shape) in (4, 5) and (shape[-3], shape[-1]) == (1, 4):
        return mapped(images, lambda x: x[..., 0, :, :], "first pack")
    if len(shape) != len(LAYOUTS[source][0]) - 1:
        return relaid(op, name, images, source, target, device, out)
    batch = mapped(images, lambda x: x[None, ...], None)
    run = partial(relaid, op, name, batch, source, target, device)
    return reshaped_result(run, lambda shape: shape[1:], out)


def reshaped_result(
    run: Callable[[Output | None], Array], final_shape: Callable[[Shape], Shape], out: Output | None
) -> Array:
    """The result of ``run(out)``, in a shape that follows from its own."""
    if out is not None:
        return run(out._replace(final_shape=final_shape))
    result = run(None)
    shape = final_shape(tuple(result.shape))
    return mapped(result, lambda x: adapter_of(x).reshape(x, shape), None)


def permuted(
    x: Array, axes: tuple[int, ...], shape: Shape, split: Shape = (), out: Output | None = None
) -> Array:
    """``x``, first reshaped to any ``split``, permuted, as ``shape``. A prepacked weight keeps it.

    A per-channel type is carried over as it is, so its axis must stay where it was.
    """
    options = (axes, shape, split)
    if out is not None:
        return call(PERMUTE, options, (x,), out, None)
    return mapped(x, lambda values: call(PERMUTE, options, (values,), None, None), options)
