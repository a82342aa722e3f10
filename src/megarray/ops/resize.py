"""``resize``."""

from typing import Any

import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, kind_of
from megarray.dispatch import Operator, Role, on_host
from megarray.interop import Abstract
from megarray.ops.images import Images
from megarray.plans.base import Spec
from megarray.plans.resize import FILTERS, MAX_EDGE, ResizePlan
from megarray.tensors import torch_aware
from megarray.validation import checks
from megarray.validation.images import Inputs, Layout

OP = ResizePlan.op


def _check_alpha(inputs: Inputs) -> None:
    if inputs.yuv or inputs.channels < 2:
        got = "a YUVImage" if inputs.yuv else f"{inputs.channels} channel(s)"
        raise ValueError(f"{OP}: alpha=True needs colours and then an opacity, but inp has {got}")
    if inputs.first.scheme:
        raise TypeError(
            f"{OP}: alpha=True needs an inp that is not quantized, got {inputs.first.scheme}; "
            f"dequantize() it"
        )


def _plan(
    layout: Layout,
    out_shape: Any,
    interp_mode: Any,
    antialias: Any,
    lists_boxes: bool,
    letterbox: Any,
    border_val: Any,
    alpha: Any,
    mean: Any,
    std: Any,
    out_dtype: Any,
    boxes: Spec | None,
    indices: Spec | None,
    *images: Spec,
) -> ResizePlan:
    interpolation = checks.option(OP, "interp_mode", interp_mode, FILTERS)
    out_size = checks.pair(OP, "out_shape", out_shape, 0)
    inputs = Inputs.of(OP, layout, images)
    if alpha := checks.flag(OP, "alpha", alpha):
        _check_alpha(inputs)
    names = "boxes", "box_idx", "box", "boxes"
    count = inputs.outputs(boxes.shape[0] if boxes else 1, indices, names)
    is_batch = not inputs.is_single or lists_boxes or indices is not None
    store = border_val, mean, std, out_dtype
    common = inputs.plan(
        count if is_batch else None, out_size, interpolation, *store, may_copy=not alpha
    )
    return ResizePlan(
        **vars(common),
        sources=len(inputs.sources),
        images=inputs.images,
        antialias=checks.flag(OP, "antialias", antialias) or interpolation in ("nearest", "area"),
        letterbox=checks.flag(OP, "letterbox", letterbox),
        alpha=alpha,
    )


# Each maps an image's number of axes to the axis of its height. A list holds no batches.
_HEIGHT_AXES = {
    (False, "NHWC"): {2: 0, 3: 0, 4: 1},
    (False, "NCHW"): {2: 0, 3: 1, 4: 2},
    (True, "NHWC"): {2: 0, 3: 0},
    (True, "NCHW"): {2: 0, 3: 1},
}


def _height_axes(options: tuple[Any, ...]) -> dict[int, int]:
    listed, yuv, format, _ = options[0]
    if yuv:
        return {2: 0} if listed else {2: 0, 3: 1}
    return _HEIGHT_AXES[listed, format]


RESIZE = Operator(
    OP,
    (
        Role("boxes", small=True, optional=True),
        Role("box_idx", small=True, optional=True),
        Role("inp", repeated=True, height_axes=_height_axes),
    ),
    _plan,
)


def _checked_boxes(given: Any) -> Array:
    """(4,) or (K, 4) in float64, in memory that the caller does not hold."""
    if type(given) is Abstract:
        return given
    boxes = on_host(OP, "boxes", given)
    if kind_of(boxes.dtype) not in "fiu":
        raise TypeError(f"{OP}: boxes must be real numbers, got {boxes.dtype}")
    if boxes.shape == (0,):
        return np.empty((0, 4))
    if boxes.shape[-1:] != (4,) or boxes.ndim > 2:
        raise ValueError(f"{OP}: boxes must have shape (4,) or (K, 4), got {boxes.shape}")
    boxes = boxes.astype(FLOAT64, "C")
    rows = boxes.tolist() if boxes.ndim == 2 else [boxes.tolist()]
    for index, (left, top, right, bottom) in enumerate(rows):
        if not (-MAX_EDGE <= left < right <= MAX_EDGE and -MAX_EDGE <= top < bottom <= MAX_EDGE):
            is_near = all(abs(edge) <= MAX_EDGE for edge in rows[index])
            rule = "left < right and top < bottom" if is_near else "finite edges within 2**31"
            raise ValueError(
                f"{OP}: boxes must be (left, top, right, bottom) with {rule}, "
                f"but box {index} is {rows[index]}"
            )
    return boxes


@torch_aware(RESIZE, images=("inp",))
def resize(
    inp: Array,
    out_shape: int | tuple[int, int],
    interp_mode: str = "linear",
    *,
    antialias: bool = True,
    boxes: Any = None,
    box_idx: Any = None,
    letterbox: bool = False,
    border_val: Any = 0,
    alpha: bool = False,
    format: str = "NHWC",
    mean: Any = None,
    std: Any = None,
    out_dtype: Any = None,
    out_format: str | None = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """Resize images, or boxes in them, with antialiasing, and normalise them in the same pass.

    ``inp`` is a batch in ``format``, one image (without the batch axis, or (H, W)), a
    ``YUVImage``, or a list of images of any sizes. ``out_shape`` is **(height, width)**.
    ``interp_mode`` is "nearest", "linear", "cubic", "lanczos3", "lanczos4" or "area". A filter
    widens as it shrinks, as Pillow's does; with ``antialias=False`` it does not, as in OpenCV.

    ``boxes`` is (4,) or (K, 4): (left, top, right, bottom) between pixel edges, by default the
    whole image. Output k shows box k of image ``box_idx[k]``. Without ``box_idx`` it reads image k,
    or the one image given. With ``letterbox`` a box keeps its proportions and is centred. The bars,
    and outputs beyond the image, are ``border_val``. With ``alpha`` the last channel is opacity,
    which weights the colours.

    Each value becomes ``(value - mean) / std``, is converted once to ``out_dtype`` (by default the
    input's type, or float32 with ``mean`` or ``std``) and is stored in ``out_format``.
    ``border_val``, ``mean`` and ``std`` are a number or one for each channel, in the input's stored
    units: 0 to 255 for uint8.

    >>> row = np.array([[0, 10, 20, 30]], np.uint8)
    >>> resize(row, (1, 2), "area")
    array([[ 5, 25]], dtype=uint8)
    >>> resize(row, (1, 2), boxes=[[1, 0, 3, 1], [3, 0, 5, 1]], border_val=99)
    array([[[10, 20]],
    <BLANKLINE>
           [[30, 99]]], dtype=uint8)
    """
    images, lists_boxes = Images(OP, inp, format, out_format, device), False
    if out is not None and (boxes is not None or box_idx is not None):
        out = images.checked_output(out, ("boxes", boxes), ("box_idx", box_idx))
    if box_idx is not None:
        box_idx = images.indices("box_idx", box_idx)
    if boxes is not None:
        boxes = _checked_boxes(boxes)
        lists_boxes = boxes.ndim == 2
        if not boxes.size and box_idx is None:
            box_idx = np.empty(0, INT64)
        elif boxes.ndim == 1 or boxes.shape[0] == 1:
            count = images.count() if box_idx is None else box_idx.shape[0]
            boxes = boxes.reshape(1, 4)
            if type(count) is int and type(boxes) is np.ndarray:  # A traced call needs no copies.
                boxes = boxes.repeat(count, 0)
    options = (
        images.layout,
        out_shape,
        interp_mode,
        antialias,
        lists_boxes,
        letterbox,
        border_val,
        alpha,
        mean,
        std,
        out_dtype,
    )
    return images.run(RESIZE, options, boxes, box_idx, out, device)
