"""``formulas.epilogue``, traced."""

import math
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, INT32, INT64, DType
from megarray.cpu.epilogue.ending import SAFE_SCALE, Ending
from megarray.cpu.epilogue.requantize import Line, Requantizer
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call
from megarray.formulas import epilogue as steps
from megarray.formulas.epilogue import Scales
from megarray.plans.products import CAUSES, Epilogue, ProductPlan

OUT, BIAS, RESIDUAL, SCALES, FLAGS, FIRST_ARRAY = range(6)
BIAS_TOO_LARGE = len(CAUSES)  # the flag after one for each cause of an overflow


class Channels(NamedTuple):
    """The bias and the scales of one channel, or of a vector of channels."""

    bias: Value | None
    scales: Scales
    line: Line | None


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
        # Whether a store is an instruction or two, so that many can be unrolled.
        plain = Epilogue(epilogue.encoding, epilogue.real, must_fit=epilogue.must_fit)
        is_cast = self.out.dtype.kind == "f" or epilogue.real is None
        self.is_plain = epilogue == plain and is_cast and not epilogue.checks_range
        self._bias = array(BIAS, epilogue.bias)
        residual = array(RESIDUAL, epilogue.residual)
        self._residual = residual and residual.readable(call.integer("out_size"))
        self._channel_scales = array(SCALES, real if ending.channel_scales else None)
        self._scales = Scales(*(call.number(f"scale_{name}", real) for name in Scales._fields))
        requantizes = ending.finite and epilogue.encoding.scaled and epilogue.real == FLOAT32
        self._requantize = Requantizer(xp, call, epilogue) if requantizes else None
        self._flag = lambda which: call.array(FLAGS, xp.uint8).store(which, 1)
        if ending.checks_bias and self._bias is not None:
            self._check_bias(self._bias, *call.integers("bias_count bias_room"))

    def _check_bias(self, bias: Pointer, count: Value, room: Value) -> None:
        xp, lanes = self._xp, self._xp.lanes(INT32)
        dtype = INT32 if np.can_cast(bias.dtype, INT32) else INT64
        dtype = FLOAT32 if bias.dtype.kind == "f" else dtype
        limit = xp.constant(SAFE_SCALE**2, dtype) if dtype == FLOAT32 else xp.astype(room, dtype)
        with xp.loop(0, count, lanes) as first:
            values = xp.astype(bias.load(first, lanes, count=count - first), dtype)
            with xp.when(~xp.all((values <= limit) & (values >= -limit)), likely=False):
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
        line = self._requantize.line(scales, lanes) if self._requantize else None
        return Channels(bias, scales, line)

    def __call__(
        self, at: Value | int, total: Value, channels: Channels, count: Value | int | None = None
    ) -> None:
        """Finish ``total`` and write it, or its first ``count`` lanes, at element ``at``.

        ``total`` is a scalar or a vector of the plan's float accumulator, or of exact sums in any
        type. Never call this under ``xp.contracting()``.
        """
        self.out.store(at, self._finished(at, total, channels, count), count=count)

    def _finished(
        self, at: Value | int, total: Value, channels: Channels, count: Value | int | None = None
    ) -> Value:
        xp, ending, lanes = self._xp, self._ending, total.size or None
        epilogue, (bias, scales, line), residual = ending.epilogue, channels, None
        if self._bias is not None and epilogue.full_bias:
            bias = self._bias.load(at, lanes, count=count)
        if self._residual is not None:
            residual = self._residual.load(at, lanes, count=count)
        if ending.exact:
            total = xp.astype(total, INT64 if ending.wide else INT32)
        if self._requantize:
            return self._requantize(total, bias, residual, scales, line)
        value = steps.finish(xp, epilogue, total, bias, residual, scales)
        if epilogue.checks_range and value.dtype != self.out.dtype:
            outside = steps.overflows(xp, epilogue, value, scales)
            if lanes and count is not None:
                outside = outside & xp.lanes_between(0, count, lanes)
            with xp.when(xp.any(outside), likely=False):
                by_step = steps.overflows_by_step(xp, epilogue, total, bias, residual, scales)
                for cause, early in by_step:
                    with xp.when(xp.any(early & outside)):
                        self._flag(cause)
        return steps.store(xp, epilogue, value, scales, finite=ending.finite)


def store_numbers(plan: ProductPlan) -> dict[str, Any]:
    """The parameters that a ``Store`` reads."""
    scales = Scales.of(plan)._asdict()
    numbers = {f"scale_{name}": 1.0 if isinstance(x, tuple) else x for name, x in scales.items()}
    room = max(0, np.iinfo(INT32).max - plan.largest_sum)
    numbers |= {"zero_level": int(scales["out_zero"]), "out_size": math.prod(plan.out_shape)}
    return {**numbers, "bias_room": room, "bias_count": getattr(plan, "out_channels", 0)}
