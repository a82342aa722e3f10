"""The store step of every product kernel: ``formulas.epilogue``, traced, and its Python side.

A kernel is specialised on an ``Ending``, and its own arrays start at position ``FIRST_ARRAY``::

    @traced
    def kernel(xp: Lanes, call: Call, ending: Ending) -> None:
        store, images = Store(xp, call, ending), call.array(FIRST_ARRAY, FLOAT32)
        ...
        store(at, total, store.channels(first, lanes, count), count=count)

    finish = finisher(plan, lambda ending, numbers: kernel(ending).bind(..., **numbers))
    out = finish(bias, residual, images)
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, INT32, INT64, Array, DType
from megarray.cpu.contiguous import contiguous
from megarray.cpu.results import allocator
from megarray.cpu.simd import Call, Lanes, Launch, Pointer, Value
from megarray.formulas import epilogue as steps
from megarray.formulas.epilogue import Scales
from megarray.formulas.rounding import before_truncation
from megarray.plans.products import Epilogue, ProductPlan

OUT, BIAS, RESIDUAL, SCALES, FLAGS, FIRST_ARRAY = range(6)
OVERFLOWED, BIAS_TOO_LARGE = range(2)
# With scales within this factor of 1, no step of a quantized epilogue leaves float32's range.
SAFE_SCALE = 2.0**30


class Ending(NamedTuple):
    """All that shapes the code of a store."""

    epilogue: Epilogue
    channel_scales: bool  # the sum has a scale for each channel
    channel_out_scales: bool  # and the result has the same ones
    finite: bool  # no value is NaN or infinite, even when divided by the result's scale
    exact: bool  # the sums are integers, whatever type holds them
    wide: bool  # integers are added to a sum in 64 bits
    checks_bias: bool  # in 32 bits, so a bias that could overflow them must be reported

    @staticmethod
    def of(plan: ProductPlan) -> "Ending":
        epilogue, scales = plan.epilogue, Scales.of(plan)
        bias = None if epilogue.bias is None else epilogue.bias.kind
        residual = None if epilogue.residual is None else epilogue.residual.kind
        adds_bias = plan.is_exact and bias not in (None, "f")
        wide = plan.is_exact and (
            not plan.sums_fit_int32
            or (adds_bias and epilogue.full_bias)
            or (residual is not None and epilogue.real is None)
        )
        largest = max(
            np.max(scales.product), scales.residual, np.max(scales.out), 1 / np.min(scales.out)
        )
        finite = plan.is_exact and "f" not in (bias, residual) and bool(largest < SAFE_SCALE)
        scales_vary, out_scales_vary = (isinstance(x, tuple) for x in (scales.product, scales.out))
        checks_bias = adds_bias and not wide
        return Ending(
            epilogue, scales_vary, out_scales_vary, finite, plan.is_exact, wide, checks_bias
        )


class Channels(NamedTuple):
    """The bias and the scales of one channel, or of a vector of channels."""

    bias: Value | None
    scales: Scales


class Store:
    """Turns sums into stored results. Make it once, before the kernel's tasks."""

    def __init__(self, xp: Lanes, call: Call, ending: Ending) -> None:
        self._xp, self._ending = xp, ending
        epilogue = ending.epilogue
        real = FLOAT32 if epilogue.real is None else epilogue.real

        def array(position: int, dtype: DType | None) -> Pointer | None:
            if dtype is None:
                return None
            return call.array(position, xp.uint8 if dtype.kind == "b" else dtype)

        self.out = call.array(OUT, epilogue.encoding.dtype)
        self.is_plain = epilogue == Epilogue(epilogue.encoding, epilogue.real) and (
            self.out.dtype.kind == "f" or epilogue.real is None
        )
        self._bias = array(BIAS, epilogue.bias)
        self._residual = array(RESIDUAL, epilogue.residual)
        self._channel_scales = array(SCALES, real if ending.channel_scales else None)
        self._scales = Scales(*(call.number(f"scale_{name}", real) for name in Scales._fields))
        self._zero_level = xp.astype(call.integer("zero_level"), INT32)
        self._flag = lambda which: call.array(FLAGS, xp.uint8).store(which, 1)
        if ending.checks_bias and self._bias is not None:
            self._check_bias(self._bias, *call.integers("bias_count bias_room"))

    def _check_bias(self, bias: Pointer, count: Value, room: Value) -> None:
        xp, lanes = self._xp, self._xp.lanes(INT32)
        signed = INT32 if np.can_cast(bias.dtype, INT32) else INT64
        room = xp.astype(room, signed)
        with xp.loop(0, count, lanes) as first:
            levels = xp.astype(bias.load(first, lanes, count=count - first), signed)
            with xp.when(xp.any((levels > room) | (levels < -room)), likely=False):
                self._flag(BIAS_TOO_LARGE)

    def prefetch(self, at: Value, level: int = 1) -> None:
        """Ask for the lines that storing element ``at`` will read and write."""
        self.out.prefetch(at, write=level == 1, level=level)
        for array in self._residual, self._bias if self._ending.epilogue.full_bias else None:
            if array is not None:
                array.prefetch(at, level=level)

    def channels(
        self, first: Value | int, lanes: int | None = None, count: Value | int | None = None
    ) -> Channels:
        """The numbers of ``lanes`` channels, of which ``count`` exist; or of one, for all lanes."""
        bias, scales = None, self._scales
        if self._bias is not None and not self._ending.epilogue.full_bias:
            bias = self._bias.load(first, lanes, count=count)
        if self._channel_scales is not None:
            product = self._channel_scales.load(first, lanes, count=count, fill=1)
            out = product if self._ending.channel_out_scales else scales.out
            scales = scales._replace(product=product, out=out)
        return Channels(bias, scales)

    def __call__(
        self, at: Value | int, total: Value, channels: Channels, count: Value | int | None = None
    ) -> None:
        """Finish ``total`` and write it, or its first ``count`` lanes, at element ``at``.

        ``total`` is a scalar or a vector of the plan's float accumulator, or of exact sums in any
        type. Never call this under ``xp.contracting()``.
        """
        self.out.store(at, self.finished(at, total, channels, count), count=count)

    def finished(
        self, at: Value | int, total: Value, channels: Channels, count: Value | int | None = None
    ) -> Value:
        """What a call would write."""
        xp, ending, lanes = self._xp, self._ending, total.size or None
        epilogue, (bias, scales), residual = ending.epilogue, channels, None
        if self._bias is not None and epilogue.full_bias:
            bias = self._bias.load(at, lanes, count=count)
        if self._residual is not None:
            residual = self._residual.load(at, lanes, count=count)
        if ending.exact:
            total = xp.astype(total, INT64 if ending.wide else INT32)
        if ending.finite and epilogue.encoding.scaled and epilogue.real == FLOAT32:
            return self._requantized(total, bias, residual, scales)
        value = steps.finish(xp, epilogue, total, bias, residual, scales)
        if value.dtype == INT32:  # known to fit
            epilogue = epilogue._replace(overflow="wrap")
        if epilogue.overflow == "raise":
            outside = steps.overflows(xp, epilogue, value, scales)
            if lanes and count is not None:
                outside = outside & xp.lanes_between(0, count, lanes)
            with xp.when(xp.any(outside), likely=False):
                self._flag(OVERFLOWED)
        return steps.store(xp, epilogue, value, scales, finite=ending.finite)

    def _requantized(
        self, total: Value, bias: Value | None, residual: Value | None, scales: Scales
    ) -> Value:
        """The same levels as ``steps.finish`` and ``steps.store`` give, in fewer instructions."""
        xp, epilogue = self._xp, self._ending.epilogue
        encoding, zero = epilogue.encoding, scales.out_zero
        low, high = encoding.low - zero, encoding.high - zero
        if is_relu := epilogue.activation == "relu":  # the clamp does it
            epilogue, low = epilogue._replace(activation="identity"), 0.0
        value = steps.finish(xp, epilogue, total, bias, residual, scales)
        value = _quotient(xp, value, scales.out)
        value = xp.where(value > low, value, low)
        value = xp.where(value < high, value, high)
        value = before_truncation(xp, value, encoding.rounding, signed=not is_relu)
        return xp.astype(xp.astype(value, INT32) + self._zero_level, encoding.dtype)


def _quotient(xp: Lanes, value: Value, divisor: Value) -> Value:
    """``value / divisor`` to the bit: a product by the reciprocal, and one fused correction."""
    if xp.target.is_x86 and "fma" not in xp.target.features:
        return value / divisor
    reciprocal = 1 / divisor
    estimate = value * reciprocal
    rest = xp.intrinsic("fma", estimate, -divisor, value)
    return xp.intrinsic("fma", rest, reciprocal, estimate)


def _numbers(plan: ProductPlan) -> dict[str, Any]:
    """The parameters that a ``Store`` reads."""
    scales = Scales.of(plan)._asdict()
    numbers = {f"scale_{name}": 1.0 if isinstance(x, tuple) else x for name, x in scales.items()}
    room = max(0, np.iinfo(INT32).max - plan.largest_sum)
    numbers["zero_level"] = int(scales["out_zero"])
    return {**numbers, "bias_room": room, "bias_count": getattr(plan, "out_channels", 0)}


def finisher(
    plan: ProductPlan, bind: Callable[[Ending, dict[str, Any]], Launch], channels: Array = None
) -> Callable[..., Array]:
    """A function of ``(bias, residual, *the kernel's arrays)`` that returns the plan's result.

    ``bind(ending, numbers)`` compiles the kernel and binds it, with ``numbers`` among its
    parameters. It is called again only for a bias that needs 64-bit sums. ``channels`` lists the
    output channel that each of the kernel's own numbers stands for, where a vector may wrap around.
    """
    ending, numbers = Ending.of(plan), _numbers(plan)
    launch = bind(ending, numbers)
    wide_launch = cache(lambda: bind(ending._replace(wide=True, checks_bias=False), numbers))
    real = FLOAT32 if plan.epilogue.real is None else plan.epilogue.real
    scales = np.array(plan.scale, real) if ending.channel_scales else None
    if channels is not None and scales is not None:
        scales = scales.take(channels)
    picks_bias = channels is not None and not plan.epilogue.full_bias
    allocate = allocator(plan.out_shape, plan.out_dtype)
    reports = ending.checks_bias or plan.epilogue.overflow == "raise"

    def finish(bias: Array, residual: Array, *arrays: Array) -> Array:
        out, flags = allocate(), np.zeros(2, np.uint8) if reports else None
        if bias is not None:
            bias = bias.take(channels) if picks_bias else contiguous(bias)
        if residual is not None:
            residual = contiguous(residual)
        launch(out, bias, residual, scales, flags, *arrays)
        if flags is not None:
            if flags[BIAS_TOO_LARGE]:
                flags[:] = 0
                wide_launch()(out, bias, residual, scales, flags, *arrays)
            if flags[OVERFLOWED]:
                raise plan.overflow_error()
        return out

    return finish
