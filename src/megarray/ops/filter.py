"""``filter2d``."""

import math
from numbers import Number
from typing import Any

import numpy as np

from megarray.arrays import Array, kind_of
from megarray.dispatch import Operator, Role
from megarray.ops.images import Images
from megarray.plans.base import Spec
from megarray.plans.filter import FilterPlan
from megarray.plans.warp import BORDERS
from megarray.tensors import torch_aware
from megarray.validation import checks
from megarray.validation.images import Inputs, Layout

OP = FilterPlan.op


def _kernel_size(kernel: Spec, across: Spec | None) -> tuple[int, int]:
    parts = [kernel, across] if across else [kernel]
    for part in parts:
        checks.unquantized(OP, "kernel", part)
        if kind_of(part.dtype) not in "fiub":
            raise TypeError(f"{OP}: kernel must be real numbers, got {part.dtype}")
    shapes = " and ".join(str(part.shape) for part in parts)
    if across:
        is_valid = all(len(x.shape) == 1 or (len(x.shape) == 2 and 1 in x.shape) for x in parts)
        size = math.prod(kernel.shape), math.prod(across.shape)
    else:
        is_valid, size = len(kernel.shape) == 2, kernel.shape  # type: ignore[assignment]
    if not is_valid:
        raise ValueError(
            f"{OP}: kernel must have shape (KH, KW), or be a tuple of two vectors (down, across); "
            f"got {shapes}"
        )
    if 0 in size:
        raise ValueError(f"{OP}: kernel must have at least one weight, got {shapes}")
    return size


def _image_size(inputs: Inputs) -> tuple[int, int]:
    if inputs.yuv:
        raise TypeError(f"{OP}: inp cannot be a YUVImage; filter its planes, or resize() it to RGB")
    first, *others = ((source.height, source.width) for source in inputs.sources)
    for index, size in enumerate(others, 1):
        if size != first:
            raise ValueError(
                f"{OP}: the images in inp must have one size, but image 0 has {first} and image "
                f"{index} has {size}; filter them one at a time"
            )
    return first


def _plan(
    layout: Layout,
    border_mode: Any,
    border_val: Any,
    out_dtype: Any,
    kernel: Spec,
    across: Spec | None,
    *images: Spec,
) -> FilterPlan:
    if border_mode is None:
        border_mode = "reflect_101" if border_val is None else "constant"
    border = checks.option(OP, "border_mode", border_mode, BORDERS)
    rows, cols = _kernel_size(kernel, across)
    inputs = Inputs.of(OP, layout, images)
    size, count = _image_size(inputs), None if inputs.is_single else inputs.images
    common = inputs.plan(count, size, "", border_val, None, None, out_dtype, may_copy=False)
    return FilterPlan(
        **vars(common),
        sources=len(images),
        in_size=size,
        kernel_size=(rows, cols),
        origin=(-(rows // 2), -(cols // 2)),
        is_pair=across is not None,
        border=border,
    )


_KERNEL = Role("kernel", small=True)
FILTER = Operator(OP, (_KERNEL, _KERNEL._replace(optional=True), Role("inp", repeated=True)), _plan)


def _is_pair(kernel: Any) -> bool:
    """A list of two is a pair too, unless it is two equally long rows written as numbers."""
    if not isinstance(kernel, tuple | list) or len(kernel) != 2:
        return False
    down, across = kernel
    if across is None or isinstance(down, Number):
        return False
    are_rows = isinstance(down, list | tuple) and isinstance(across, list | tuple)
    return isinstance(kernel, tuple) or not are_rows or len(down) != len(across)


@torch_aware(FILTER, images=("inp",))
def filter2d(
    inp: Array,
    kernel: Any,
    border_mode: str | None = None,
    border_val: Any = None,
    format: str = "NHWC",
    *,
    out_dtype: Any = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """Correlate every channel of images with one kernel: blur, sharpen or differentiate them.

    ``inp`` is a batch in ``format``, one image (without the batch axis, or (H, W)), or a list of
    images of one size. ``kernel`` is (KH, KW), or a **tuple** of two vectors ``(down, across)``
    that stands for their outer product. It is not flipped, and its element
    ``(KH // 2, KW // 2)`` lies on the output pixel.

    ``border_mode`` is "reflect_101", "reflect", "replicate", "wrap" or "constant", which reads
    ``border_val`` (by default 0): a number or one for each channel, in the input's stored units.
    The default mode is "constant" if ``border_val`` is given, and "reflect_101" if it is not.

    The result has the shape of ``inp``, and its type unless ``out_dtype`` is given. An integer
    result is within 0.75 of the exact value, and saturates.

    >>> row = np.array([[0, 0, 40, 0, 0]], np.uint8)
    >>> filter2d(row, [[0.25, 0.5, 0.25]])
    array([[ 0, 10, 20, 10,  0]], dtype=uint8)
    >>> filter2d(row, ([1], [-1, 0, 1]), out_dtype="int16")
    array([[  0,  40,   0, -40,   0]], dtype=int16)
    """
    images, across = Images(OP, inp, format, None, device), None
    if type(kernel) is not np.ndarray and _is_pair(kernel):
        kernel, across = kernel
    options = images.layout, border_mode, border_val, out_dtype
    return images.run(FILTER, options, kernel, across, out, device)
