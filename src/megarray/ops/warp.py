"""``warp_affine``."""

import math
from typing import Any

from megarray.arrays import Array
from megarray.dispatch import Operator, Role
from megarray.ops.images import Images
from megarray.plans.base import Spec
from megarray.plans.warp import BORDERS, TAPS, WarpPlan
from megarray.validation import checks
from megarray.validation.images import Inputs, Layout

OP = WarpPlan.op


def _plan(
    layout: Layout,
    out_shape: Any,
    border_mode: Any,
    border_val: Any,
    interp_mode: Any,
    mean: Any,
    std: Any,
    out_dtype: Any,
    mat: Spec,
    indices: Spec | None,
    *images: Spec,
) -> WarpPlan:
    interpolation = checks.option(OP, "interp_mode", interp_mode, TAPS)
    if border_mode is None:
        border_mode = "replicate" if border_val is None else "constant"
    border = checks.option(OP, "border_mode", border_mode, BORDERS)
    out_size = checks.pair(OP, "out_shape", out_shape, 0)
    inputs = Inputs.of(OP, layout, images)
    if mat.shape[-2:] != (2, 3) or len(mat.shape) > 3:
        raise ValueError(f"{OP}: mat must have shape (2, 3) or (N, 2, 3), got {mat.shape}")
    checks.unquantized(OP, "mat", mat)
    matrices = math.prod(mat.shape[:-2])
    count = inputs.outputs(matrices, indices, ("mat", "mat_idx", "matrix", "matrices"))
    is_batch = not inputs.is_single or len(mat.shape) == 3 or indices is not None
    common = inputs.plan(
        count if is_batch else None, out_size, interpolation, border_val, mean, std, out_dtype
    )
    return WarpPlan(
        **vars(common), sources=inputs.sources, shared_matrix=matrices == 1, border=border
    )


WARP = Operator(
    OP,
    (
        Role("mat", small=True),
        Role("mat_idx", small=True, optional=True),
        Role("inp", repeated=True),
    ),
    _plan,
)


def warp_affine(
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
    """Resample images through affine maps: crop, resize, rotate and normalise in one pass.

    ``inp`` is a batch in ``format``, one image (without the batch axis, or (H, W)), a
    ``YUVImage``, or a list of images of any sizes. ``mat`` is (2, 3) or (K, 2, 3) and maps **output
    to input**: output pixel (x, y) reads ``mat @ (x, y, 1)``, with pixel centres at integers.
    ``megarray.affine`` builds such matrices. ``out_shape`` is **(height, width)**. Output k reads
    image ``mat_idx[k]``, by default image k, or the one image given.

    ``interp_mode`` is "nearest", "linear", "cubic" or "lanczos4". ``border_mode`` is "replicate",
    "reflect", "reflect_101", "wrap" or "constant", which reads ``border_val`` (by default 0). The
    default mode is "constant" if ``border_val`` is given, and "replicate" if it is not.

    Each interpolated value becomes ``(value - mean) / std``, is converted once to ``out_dtype``
    (by default the input's type, or float32 with ``mean`` or ``std``) and is stored in
    ``out_format``. ``border_val``, ``mean`` and ``std`` are a number or one for each channel, in
    the input's stored units.

    >>> row = np.array([[0, 10, 20, 30]], np.uint8)
    >>> warp_affine(row, [[1, 0, 0.5], [0, 1, 0]], (1, 4))
    array([[ 5, 15, 25, 30]], dtype=uint8)
    """
    images = Images(OP, inp, format, out_format, device)
    if mat_idx is not None:
        if out is not None:
            out = images.checked_output(out, ("mat", mat), ("mat_idx", mat_idx))
        mat_idx = images.indices("mat_idx", mat_idx)
    options = (images.layout, out_shape, border_mode, border_val, interp_mode, mean, std, out_dtype)
    return images.run(WARP, options, mat, mat_idx, out, device)
