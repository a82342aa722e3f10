"""``relayout``, and the permutations that bring rare layouts to the common kernels."""

import math
from dataclasses import replace
from typing import Any

from megarray.arrays import Array, Shape
from megarray.dispatch import Operator, call, mapped
from megarray.plans.base import Spec
from megarray.plans.convert import PermutePlan
from megarray.quantized import ElementType
from megarray.validation import checks

# Each layout's axes, with "C" for packs of channels and "p" for the channels of a pack.
LAYOUTS = {
    "NCHW": ("NCHW", 1),
    "NHWC": ("NHWC", 1),
    "NHWCD4": ("NHCWp", 4),
    "NCHW4": ("NCHWp", 4),
    "NCHW44": ("NCHWp", 4),
    "NCHW88": ("NCHWp", 8),
    "NCHW32": ("NCHWp", 32),
}
PLAIN = ("NCHW", "NHWC")


def layout_sizes(op: str, name: str, shape: Shape, format: str) -> dict[str, int]:
    """N, C, H and W of an array in ``format``."""
    axes, pack = LAYOUTS[format]
    if len(shape) != len(axes) or (pack > 1 and shape[-1] != pack):
        wanted = ", ".join(axes).replace("C", f"C/{pack}" if pack > 1 else "C")
        raise ValueError(
            f"{op}: {name} must have shape ({wanted.replace('p', str(pack))}) "
            f"for format {format}, got {shape}"
        )
    sizes = {axis: shape[axes.index(axis)] for axis in "NCHW"}
    return {**sizes, "C": sizes["C"] * pack}


def _moved_type(op: str, spec: Spec, source: str, target: str) -> ElementType:
    """A per-channel type follows its axis."""
    if spec.qtype is None or spec.qtype.axis is None:
        return spec.element
    letter = LAYOUTS[source][0][spec.qtype.axis]
    if letter in "Cp" and LAYOUTS[source][1] != LAYOUTS[target][1]:
        checks.per_tensor(op, "inp", spec)
    return replace(spec.qtype, axis=LAYOUTS[target][0].index(letter))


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
    return PermutePlan(shape, spec.dtype, split or spec.shape, axes)


RELAYOUT = Operator("relayout", ("inp",), _plan_relayout)
PERMUTE = Operator("relayout", ("inp",), _plan_permute)


def relayout(inp: Array, src_format: str, dst_format: str, *, device: str | None = None) -> Array:
    """Copy a batch of images from one memory layout to another.

    The layouts are NCHW, NHWC, NHWCD4 (N, H, C/4, W, 4), and (N, C/p, H, W, p) with p = 4 for
    NCHW4 and NCHW44, 8 for NCHW88 and 32 for NCHW32. Any dtype or quantized type is kept.

    >>> relayout(np.zeros((1, 8, 5, 6)), "NCHW", "NCHW4").shape
    (1, 2, 5, 6, 4)
    """
    return call(RELAYOUT, ("relayout", "inp", src_format, dst_format), (inp,), device)


def relaid(op: str, name: str, x: Array, source: str, target: str, device: Any = None) -> Array:
    """``relayout`` on behalf of ``op``, whose name its errors carry."""
    return call(RELAYOUT, (op, name, source, target), (x,), device)


def permuted(x: Array, axes: tuple[int, ...], shape: Shape, split: Shape = ()) -> Array:
    """``x``, first reshaped to any ``split``, permuted, as ``shape``. A prepacked weight keeps it.

    A per-channel type is carried over as it is, so its axis must stay where it was.
    """
    options = (axes, shape, split)
    return mapped(x, lambda values: call(PERMUTE, options, (values,), None), options)
