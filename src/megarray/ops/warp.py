"""``warp_affine`` and ``warp_perspective``."""

from functools import partial
from typing import Any

import numpy as np

from megarray.arrays import Array
from megarray.dispatch import Operator, Role, call
from megarray.layouts import PLAIN
from megarray.ops.images import Images
from megarray.plans.warp import PerspectivePlan, WarpPlan
from megarray.tensors import torch_aware
from megarray.validation import checks
from megarray.validation.images import Layout
from megarray.validation.warp import plan_warp

OP = WarpPlan.op
# Each operator has matrices of so many rows, and advice for one of the other kind.
_MATRICES = {
    WarpPlan: (
        2,
        "; a 3 x 3 matrix is for warp_perspective, or if it is affine pass mat[..., :2, :]",
    ),
    PerspectivePlan: (3, "; a 2 x 3 matrix is for warp_affine"),
}


def _plan(
    kind: type[WarpPlan], layout: Layout, out_shape: Any, antialias: Any, *arguments: Any
) -> WarpPlan:
    sampling, (mat, indices, *images) = arguments[:6], arguments[6:]
    op, (rows, advice) = kind.op, _MATRICES[kind]
    out_size = checks.pair(op, "out_shape", out_shape, 0)
    if mat.shape[-2:] != (rows, 3) or len(mat.shape) > 3:
        raise ValueError(
            f"{op}: mat must have shape ({rows}, 3) or (N, {rows}, 3), got {mat.shape}"
            f"{advice if mat.shape[-2:] == (5 - rows, 3) else ''}"
        )
    checks.unquantized(op, "mat", mat)
    antialias = checks.flag(op, "antialias", antialias)
    return plan_warp(kind, layout, out_size, mat.shape[:-2], sampling, indices, images, antialias)


_ROLES = (
    Role("mat", small=True),
    Role("mat_idx", small=True, optional=True),
    Role("inp", repeated=True),
)
WARP = Operator(OP, _ROLES, partial(_plan, WarpPlan))
PERSPECTIVE = Operator(PerspectivePlan.op, _ROLES, partial(_plan, PerspectivePlan))


def _checked_indices(images: Images, mat: Array, mat_idx: Any, out: Any) -> tuple[Array, Any]:
    """``mat_idx`` as kernels take it, and ``out`` once it is known not to overlap the original."""
    if out is not None:
        out = images.checked_output(out, ("mat", mat), ("mat_idx", mat_idx))
    return images.indices("mat_idx", mat_idx), out


@torch_aware(WARP, images=("inp",))
def warp_affine(
    inp: Array,
    mat: Array,
    out_shape: int | tuple[int, int],
    border_mode: str | None = None,
    border_val: Any = None,
    format: str = "NHWC",
    interp_mode: str = "linear",
    *,
    antialias: bool = False,
    mat_idx: Any = None,
    mean: Any = None,
    std: Any = None,
    out_dtype: Any = None,
    out_format: str | None = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """Resample images through affine maps: crop, resize, rotate and normalise in one pass.

    ``inp`` is a batch in ``format``, one image (without the batch axis, or (H, W)), a
    ``YUVImage``, or a list of images of any sizes. ``mat`` is (2, 3) or (K, 2, 3) and maps **output
    to input**: output pixel (x, y) reads ``mat @ (x, y, 1)``, with pixel centres at integers.
    ``megarray.affine`` builds such matrices. ``out_shape`` is **(height, width)**. Output k reads
    image ``mat_idx[k]``, by default image k, or the one image given.

    ``interp_mode`` is "nearest", "linear", "cubic" or "lanczos4". ``border_mode`` is "replicate",
    "reflect", "reflect_101", "wrap" or "constant", which reads ``border_val`` (by default 0). The
    default mode is "constant" if ``border_val`` is given, and "replicate" if it is not.

    With ``antialias`` the filters are those of ``resize``, "lanczos3" and "area" included, and
    widen as far as the matrix shrinks.

    Each interpolated value becomes ``(value - mean) / std``, is converted once to ``out_dtype``
    (by default the input's type, or float32 with ``mean`` or ``std``) and is stored in
    ``out_format``. ``border_val``, ``mean`` and ``std`` are a number or one for each channel, in
    the input's stored units: 0 to 255 for uint8.

    >>> row = np.array([[0, 10, 20, 30]], np.uint8)
    >>> warp_affine(row, [[1, 0, 0.5], [0, 1, 0]], (1, 4))
    array([[ 5, 15, 25, 30]], dtype=uint8)
    """
    options = out_shape, antialias, border_mode, border_val, interp_mode, mean, std, out_dtype
    if type(inp) is np.ndarray and mat_idx is None and out_format is None and format in PLAIN:
        # The rest comes to this for one plain array, and would add a fifth to a small call.
        return call(WARP, ((False, None, format, None), *options), (mat, None, inp), out, device)
    images = Images(OP, inp, format, out_format, device)
    if mat_idx is not None:
        mat_idx, out = _checked_indices(images, mat, mat_idx, out)
    return images.run(WARP, (images.layout, *options), mat, mat_idx, out, device)


@torch_aware(PERSPECTIVE, images=("inp",))
def warp_perspective(
    inp: Array,
    mat: Array,
    out_shape: int | tuple[int, int],
    border_mode: str | None = None,
    border_val: Any = None,
    format: str = "NHWC",
    interp_mode: str = "linear",
    *,
    mat_idx: Any = None,
    mean: Any = None,
    std: Any = None,
    out_dtype: Any = None,
    out_format: str | None = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """Resample images through homographies, as for rectifying a document or stitching photos.

    ``mat`` is (3, 3) or (K, 3, 3) and maps **output to input**: output pixel (x, y) reads the
    input at (X / W, Y / W), with ``(X, Y, W) = mat @ (x, y, 1)``. A W of 0 gives ``border_val``.
    ``megarray.affine.perspective`` fits such a matrix to points. The other arguments are those of
    ``warp_affine``.

    >>> row = np.array([[0, 12, 24, 36]], np.uint8)
    >>> warp_perspective(row, [[4, 0, 0], [0, 1, 0], [1, 0, 1]], (1, 4))
    array([[ 0, 24, 32, 36]], dtype=uint8)
    """
    images = Images(PERSPECTIVE.name, inp, format, out_format, device)
    if mat_idx is not None:
        mat_idx, out = _checked_indices(images, mat, mat_idx, out)
    layout = images.layout
    options = layout, out_shape, False, border_mode, border_val, interp_mode, mean, std, out_dtype
    return images.run(PERSPECTIVE, options, mat, mat_idx, out, device)
