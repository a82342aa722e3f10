"""What the planners of the warps share."""

import math
from collections.abc import Sequence
from typing import Any

from megarray.plans.base import Spec
from megarray.plans.resize import FILTERS
from megarray.plans.warp import BORDERS, TAPS, RemapPlan, WarpPlan
from megarray.validation import checks
from megarray.validation.images import Inputs, Layout


def plan_warp(
    kind: type[WarpPlan],
    layout: Layout,
    out_size: tuple[int, int],
    batch: Sequence[int],
    sampling: tuple[Any, ...],
    indices: Spec | None,
    images: Sequence[Spec],
    antialias: bool = False,
    **own: Any,
) -> WarpPlan:
    """``batch`` is the leading axis of the matrices or maps, or () if they have none.

    ``own`` are the fields that only this ``kind`` has.
    """
    op, (border_mode, border_val, interp_mode, mean, std, out_dtype) = kind.op, sampling
    interpolation = checks.option(op, "interp_mode", interp_mode, FILTERS if antialias else TAPS)
    if border_mode is None:
        border_mode = "replicate" if border_val is None else "constant"
    border = checks.option(op, "border_mode", border_mode, BORDERS)
    inputs, placements = Inputs.of(op, layout, tuple(images)), math.prod(batch)
    if issubclass(kind, RemapPlan):
        count = inputs.outputs(placements, indices, ("map_xy", "map_idx", "map", "maps"))
    else:
        count = inputs.outputs(placements, indices, ("mat", "mat_idx", "matrix", "matrices"))
    is_batch = not inputs.is_single or bool(batch) or indices is not None
    common = inputs.plan(
        count if is_batch else None, out_size, interpolation, border_val, mean, std, out_dtype
    )
    return kind(
        **vars(common),
        sources=inputs.sources,
        shared_matrix=placements == 1,
        border=border,
        antialias=antialias and interpolation != "nearest",
        **own,
    )
