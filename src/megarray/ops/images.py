"""The argument ``inp`` of a resampling operator, and the layouts around its call."""

from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from megarray.arrays import INT64, Array
from megarray.dispatch import (
    Operator,
    Output,
    call,
    checked_output,
    is_plainly_apart,
    on_host,
    shape_of,
)
from megarray.interop import SEQUENCES, Abstract
from megarray.layouts import LAYOUTS, PLAIN, relaid_images, reshaped_result
from megarray.validation import checks
from megarray.yuv import YUVImage, planes_of


def _is_image_list(inp: Any) -> bool:
    """Whether ``inp`` lists images, and is not one array, even one written as nested numbers."""
    if not isinstance(inp, SEQUENCES):
        return False
    if not inp or hasattr(inp[0], "shape"):
        return True
    return not all(isinstance(entry, (*SEQUENCES, range, Number)) for entry in inp)


class Images:
    """A batch, an image or a list of them, as the operands of a ``ResamplingPlan``.

    ``layout`` is the option from which a planner reads them: see ``validation.images.Layout``.
    """

    __slots__ = ("arrays", "given", "layout", "op", "packed")

    def __init__(self, op: str, inp: Any, format: Any, out_format: Any, device: Any) -> None:
        self.op, self.packed = op, None
        arrays: Any = (inp,)
        listed, yuv = False, None
        if type(inp) is not np.ndarray:
            if listed := _is_image_list(inp):
                arrays = inp
                if not inp:
                    raise ValueError(f"{op}: inp must hold at least one image, got an empty list")
            if any(issubclass(kind, YUVImage) for kind in set(map(type, arrays))):
                yuv, arrays = planes_of(op, arrays)
        self.given = arrays
        if format not in PLAIN or (out_format is not None and out_format not in PLAIN):
            format = checks.option(op, "format", format, LAYOUTS)
            if out_format is not None:
                out_format = checks.option(op, "out_format", out_format, LAYOUTS)
            if (out_format or format) not in PLAIN:
                self.packed, out_format = out_format or format, "NHWC"
            if format not in PLAIN:
                if not yuv:
                    arrays = [relaid_images(op, "inp", x, format, "NHWC", device) for x in arrays]
                format = "NHWC"
        self.arrays, self.layout = arrays, (listed, yuv, format, out_format)

    def count(self) -> int | None:
        """How many images there are, or None for one without a batch axis."""
        listed, yuv, _, _ = self.layout
        if listed:
            return len(self.arrays) // (3 if yuv else 1)
        shape = shape_of(self.op, "inp", self.arrays[0])
        return shape[0] if len(shape) == (3 if yuv else 4) else None

    def indices(self, name: str, given: Any) -> Array:
        """The image of each output, as kernels take it."""
        if type(given) is Abstract:
            return given
        indices, count = on_host(self.op, name, given), self.count()
        count = 1 if count is None else count
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise ValueError(
                f"{self.op}: {name} must be a vector of integers, got {indices.dtype} of "
                f"shape {indices.shape}"
            )
        if indices.size and not 0 <= indices.min() <= indices.max() < count:
            raise ValueError(
                f"{self.op}: {name} must be from 0 to {count - 1}, as inp has {count} images; "
                f"got {indices.min()} to {indices.max()}"
            )
        return indices.astype(INT64)

    def checked_output(self, out: Any, *others: tuple[str, Any]) -> Any:
        """``out`` for ``run``, which sees only copies of ``others`` and so no overlap with them."""
        if is_plainly_apart(out, [x for _, x in others]):
            return out
        return self._as_output(out, *others)

    def _as_output(self, out: Any, *others: tuple[str, Any]) -> Output | None:
        return checked_output(self.op, out, [*others, *(("inp", x) for x in self.given)])

    def run(
        self,
        operator: Operator,
        options: tuple[Any, ...],
        placement: Any,
        indices: Array,
        out: Any,
        device: Any,
        *more: Any,
    ) -> Array:
        """``call``, with the result in its format. ``options`` must start with ``layout``.

        ``more`` are further parts of ``placement``, which come just before the images.
        """
        operands, packed = (placement, indices, *more, *self.arrays), self.packed
        is_unchecked = out is not None and not isinstance(out, Output)
        if is_unchecked and (packed or self.arrays is not self.given):
            out = self._as_output(out, *((operator.roles[0].name, x) for x in (placement, *more)))
        if packed is None:
            return call(operator, options, operands, out, device)
        _, yuv, format, _ = self.layout
        shape = () if yuv else shape_of(self.op, "inp", operands[-1])
        if packed == "NHWCD4" and len(shape) > 2 and shape[format.index("C") - 4] == 4:
            # Four channels lie alike in NHWC and NHWCD4.
            run = partial(call, operator, options, operands, device=device)
            return reshaped_result(run, lambda plain: (*plain[:-2], 1, *plain[-2:]), out)
        plain = call(operator, options, operands, None, device)
        name = "the result for out_format"
        return relaid_images(self.op, name, plain, "NHWC", packed, device, out)
