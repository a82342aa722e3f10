"""Plans of the two adjoints of ``conv2d``. Their window axes are those of that convolution."""

import math
from dataclasses import fields, replace
from typing import ClassVar, NamedTuple, Self

from megarray.arrays import Array, DType, Namespace, Shape
from megarray.plans.encoding import Encoding
from megarray.plans.products import ConvPlan
from megarray.plans.windows import WindowAxis


def in_format(format: str, n: int, c: int, h: int, w: int) -> Shape:
    return (n, c, h, w) if format == "NCHW" else (n, h, w, c)


class Phase(NamedTuple):
    """The ``places`` of a transposed convolution's axis that the same ``taps`` reach.

    They are one stride apart. The q-th of them takes its t-th tap from input ``q + offsets[t]``.
    """

    places: range
    taps: range
    offsets: range

    def window(self, inputs: int) -> WindowAxis:
        """The axis of the convolution, with these taps flipped, that gives these places.

        Its padding is negative where it leaves inputs out.
        """
        offsets = self.offsets or range(0, -1, -1)
        after = offsets[0] + len(self.places) - inputs
        return WindowAxis(inputs, len(offsets), 1, -offsets[-1], after, -offsets.step)


def _spread(axis: WindowAxis) -> WindowAxis:
    """A lone input has any stride. This one spares the products with its padding."""
    return axis._replace(stride=max(axis.stride, axis.span)) if axis.outputs == 1 else axis


def phase_count(axis: WindowAxis) -> int:
    return min(_spread(axis).stride, axis.size)


def most_taps(axis: WindowAxis) -> int:
    """No phase has more taps."""
    stride = _spread(axis).stride
    return len(range(0, axis.kernel, stride // math.gcd(stride, axis.dilation)))


def without_taps(places: range) -> Phase:
    return Phase(places, range(0), range(0))


def reached_phases(axis: WindowAxis) -> dict[int, Phase]:
    """The phases of the transposed convolution along ``axis`` that have taps, by first place."""
    size, kernel, stride, before, _, dilation = _spread(axis)
    common = math.gcd(stride, dilation)
    period, gap, found = stride // common, dilation // common, {}
    for tap in range(min(kernel, period)):
        cell, place = divmod(tap * dilation - before, stride)
        taps = range(tap, kernel, period)
        if place < size:
            offsets = range(-cell, -cell - gap * len(taps), -gap)
            found[place] = Phase(range(place, size, stride), taps, offsets)
    return found


def phases(axis: WindowAxis) -> list[Phase]:
    """All phases along ``axis``, in order. Some may have no taps."""
    found, count = reached_phases(axis), phase_count(axis)
    return [found.get(x) or without_taps(range(x, axis.size, count)) for x in range(count)]


def as_slice(numbers: range) -> slice:
    return slice(numbers.start, numbers.stop, numbers.step)


class PhasePlan(ConvPlan):
    """One phase of a transposed convolution, as an ordinary one."""

    operator: ClassVar[str] = "conv_transpose2d"


class ConvTransposePlan(ConvPlan):
    """Operands as for ``ConvPlan``, but the weight's first axis is the input channels.

    The sizes of ``rows`` and ``cols`` are the result's, and their outputs are the input's. Their
    padding after may be negative. ``depth`` is that of the phase with the most taps.
    """

    family: ClassVar[str] = "conv_transpose"
    operator: ClassVar[str] = "conv_transpose2d"

    @property
    def out_pixels(self) -> int:
        return self.batch * self.rows.size * self.cols.size

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        images = self.batch * self.in_channels * self.rows.outputs * self.cols.outputs
        weight = self.in_channels * self.out_channels * self.rows.kernel * self.cols.kernel
        return images, weight // self.groups, *super().operand_sizes[2:]

    def filters(self, xp: Namespace, weight: Array) -> Array:
        lead = (self.groups, self.in_channels // self.groups)
        weight = xp.reshape(weight, (*lead, *weight.shape[-3:]))
        axes = (0, 2, 1, 3, 4) if self.format == "NCHW" else (0, 4, 1, 2, 3)
        return xp.permute_dims(weight, axes)

    def of_phase(self, down: Phase, across: Phase) -> PhasePlan:
        """The convolution that gives these places. Without taps it has no input channels."""
        taps, sizes = len(down.taps) * len(across.taps), (len(down.places), len(across.places))
        return replace(
            PhasePlan(**{field.name: getattr(self, field.name) for field in fields(ConvPlan)}),
            out_shape=in_format(self.format, self.batch, self.out_channels, *sizes),
            depth=self.in_channels // self.groups * taps,
            in_channels=self.in_channels if taps else 0,
            rows=down.window(self.rows.outputs),
            cols=across.window(self.cols.outputs),
            flip=True,
        )

    def phase_weight(self, xp: Namespace, down: Phase, across: Phase, weight: Array) -> Array:
        """A view that is the weight of ``of_phase``."""
        filters = self.filters(xp, weight)
        if down.taps and across.taps:
            filters = filters[:, :, :, as_slice(down.taps), as_slice(across.taps)]
        else:
            filters = filters[:, :, :0, : len(down.taps) or 1, : len(across.taps) or 1]
        return filters if self.format == "NCHW" else xp.permute_dims(filters, (0, 1, 3, 4, 2))


class WeightGradPlan(ConvPlan):
    """Operands: a convolution's images, and the gradient of its result. The sums are floats.

    The sizes are that convolution's, but ``depth`` is its ``out_pixels``.
    """

    family: ClassVar[str] = "weight_grad"
    operator: ClassVar[str] = "conv2d_weight_grad"

    def of_images(self, batch: int) -> Self:
        return replace(self, batch=batch, depth=batch * self.rows.outputs * self.cols.outputs)

    def stored_as(self, dtype: DType) -> Self:
        """The same sums in another float type, as partial ones are kept."""
        epilogue = self.epilogue._replace(encoding=Encoding.of(dtype))
        return replace(self, out_type=dtype, epilogue=epilogue)
