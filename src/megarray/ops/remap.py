"""``remap``."""

from functools import reduce
from typing import Any

import numpy as np

from megarray import interop
from megarray.arrays import FLOAT32, Array, DType, namespace, numpy_dtype, promoted
from megarray.dispatch import Operator, Role, as_operand, on_host, values_of
from megarray.ops.images import Images
from megarray.plans.base import Spec
from megarray.plans.warp import RemapPlan, SplitRemapPlan, WarpPlan
from megarray.quantized import QuantizedArray
from megarray.tensors import torch_aware
from megarray.validation import checks
from megarray.validation.images import Layout
from megarray.validation.warp import plan_warp

OP = RemapPlan.op


def _map_dtype(*maps: Spec) -> DType:
    for own in maps:
        checks.unquantized(OP, "map_xy", own)
    return reduce(promoted, [own.dtype for own in maps], FLOAT32)


def _plan(layout: Layout, *arguments: Any) -> WarpPlan:
    sampling, (maps, indices, *images) = arguments[:6], arguments[6:]
    if maps.shape[-1:] != (2,) or len(maps.shape) not in (3, 4):
        raise ValueError(
            f"{OP}: map_xy must have shape (OH, OW, 2) or (K, OH, OW, 2), or be a tuple "
            f"(map_x, map_y); got shape {maps.shape}"
        )
    batch, size, dtype = maps.shape[:-3], maps.shape[-3:-1], _map_dtype(maps)
    return plan_warp(RemapPlan, layout, size, batch, sampling, indices, images, map_dtype=dtype)


def _check_pair(map_x: Any, map_y: Any) -> None:
    if map_x.shape != map_y.shape or len(map_x.shape) not in (2, 3):
        raise ValueError(
            f"{OP}: the two maps in map_xy must have one shape, (OH, OW) or (K, OH, OW); "
            f"got {tuple(map_x.shape)} and {tuple(map_y.shape)}"
        )


def _plan_split(layout: Layout, *arguments: Any) -> WarpPlan:
    sampling, (map_x, indices, map_y, *images) = arguments[:6], arguments[6:]
    _check_pair(map_x, map_y)
    batch, size, dtype = map_x.shape[:-2], map_x.shape[-2:], _map_dtype(map_x, map_y)
    return plan_warp(
        SplitRemapPlan, layout, size, batch, sampling, indices, images, map_dtype=dtype
    )


_MAP, _INDICES = Role("map_xy", small=True), Role("map_idx", small=True, optional=True)
REMAP = Operator(OP, (_MAP, _INDICES, Role("inp", repeated=True)), _plan)
SPLIT_REMAP = Operator(OP, (_MAP, _INDICES, _MAP, Role("inp", repeated=True)), _plan_split)


def _is_pair(map_xy: Any) -> bool:
    """A list of two arrays is a pair too, unless each is a whole (OH, OW, 2) map."""
    if not isinstance(map_xy, tuple | list) or len(map_xy) != 2:
        return False
    shape = getattr(map_xy[0], "shape", None)
    return isinstance(map_xy, tuple) or (shape is not None and tuple(shape[2:]) != (2,))


def _is_lazy(x: Any) -> bool:
    return type(x) is not np.ndarray and interop.adapter_of(values_of(x)).lazy


def _stacked(pair: Any) -> Array:
    """A pair as one map, which is how Dask's chunks take it."""
    if any(x is None or isinstance(x, QuantizedArray) for x in pair):
        raise TypeError(f"{OP}: the two maps in map_xy must be plain arrays, got {pair!r}")
    maps = [(as_operand if _is_lazy(x) else on_host)(OP, "map_xy", x) for x in pair]
    _check_pair(*maps)
    _map_dtype(*(Spec(x.shape, numpy_dtype(x.dtype)) for x in maps))  # Stacking would hide a bool.
    return namespace(max(maps, key=_is_lazy)).stack(maps, axis=-1)


@torch_aware(REMAP, images=("inp",))
def remap(
    inp: Array,
    map_xy: Any,
    border_mode: str | None = None,
    border_val: Any = None,
    format: str = "NHWC",
    interp_mode: str = "linear",
    *,
    map_idx: Any = None,
    mean: Any = None,
    std: Any = None,
    out_dtype: Any = None,
    out_format: str | None = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """Resample images at given coordinates, as for undistorting a lens or an elastic deformation.

    ``map_xy`` is (OH, OW, 2) or (K, OH, OW, 2): output pixel (x, y) reads the input at the column
    and row ``map_xy[y, x]``, with pixel centres at integers. A tuple ``(map_x, map_y)`` gives them
    as two arrays. Output k reads image ``map_idx[k]``, by default image k, or the one image given.
    A pixel whose coordinates are NaN or infinite is ``border_val``. The other arguments are those
    of ``warp_affine``.

    >>> row = np.array([[0, 10, 20, 30]], np.uint8)
    >>> remap(row, ([[3, 0.5, np.nan]], [[0, 0, 0]]), border_val=99)
    array([[30,  5, 99]], dtype=uint8)
    """
    images = Images(OP, inp, format, out_format, device)
    maps = map_xy if type(map_xy) is not np.ndarray and _is_pair(map_xy) else (map_xy,)
    if len(maps) == 2 and any(map(_is_lazy, (*maps, *images.arrays))):
        maps = (_stacked(maps),)
    if map_idx is not None:
        if out is not None:
            out = images.checked_output(out, *(("map_xy", x) for x in maps), ("map_idx", map_idx))
        map_idx = images.indices("map_idx", map_idx)
    operator = REMAP if len(maps) == 1 else SPLIT_REMAP
    options = (images.layout, border_mode, border_val, interp_mode, mean, std, out_dtype)
    return images.run(operator, options, maps[0], map_idx, out, device, *maps[1:])
