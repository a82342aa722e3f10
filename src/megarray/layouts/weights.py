"""Weights of the packed formats, as those of a plain one."""

from typing import Any

from megarray.arrays import Array
from megarray.dispatch import shape_of
from megarray.layouts.copies import permuted
from megarray.layouts.formats import LAYOUTS
from megarray.prepacked import Prepacked, derived
from megarray.quantized import QuantizedType, typed
from megarray.validation import checks


def _along_axis(weight: Array, axis: int) -> Array:
    """``weight`` with its scales along another axis."""
    old = weight.qtype
    qtype = QuantizedType.trusted(old.scheme._replace(axis=axis), old.scales, old.zero_points)
    if isinstance(weight, Prepacked):
        return derived(weight, ("axis", axis), lambda values: Prepacked(values, qtype))
    return typed(weight.values, qtype)


def plain_filters(op: str, weight: Array, format: str, groups: Any) -> Array:
    """A convolution's weight of a packed format, in NHWC's layout."""
    shape, p = shape_of(op, "weight", weight), LAYOUTS[format][1]
    packs_outputs = format in ("NCHW44", "NCHW88")
    if not packs_outputs and len(shape) in (5, 6) and shape[-1] == p:
        *lead, packs, height, width, _ = shape
        c = len(lead)
        axes = (*range(c), c + 1, c + 2, c, c + 3)
        plain = permuted(weight, axes, (*lead, height, width, packs * p))
        if (qtype := getattr(weight, "qtype", None)) and (qtype.axis or 0) < 0:
            return _along_axis(plain, qtype.axis + len(shape))
        return plain
    checks.per_tensor(op, "weight", weight)
    if packs_outputs and len(shape) == 6 and groups != 1 and (*shape[1:3], shape[5]) == (1, 1, p):
        return permuted(weight, (0, 5, 1, 3, 4, 2), (shape[0] * p, 1, *shape[3:5], 1))
    if packs_outputs and len(shape) in (6, 7) and shape[-2:] == (p, p):
        *lead, outputs, packs, height, width, _, _ = shape
        o = len(lead)
        axes = (*range(o + 1), o + 5, o + 2, o + 3, o + 1, o + 4)
        return permuted(weight, axes, (*lead, outputs * p, height, width, packs * p))
    wanted = f"OC/{p}, IC/{p}, KH, KW, {p}, {p}" if packs_outputs else f"OC, IC/{p}, KH, KW, {p}"
    raise ValueError(
        f"{op}: weight must have shape ({wanted}) for format {format}, after an axis for any "
        f"groups; got {shape}"
    )
