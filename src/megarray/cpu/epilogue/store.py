"""``formulas.epilogue``, traced."""

from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, DType, is_float
from megarray.cpu.epilogue.biases import Excess
from megarray.cpu.epilogue.requantize import Line, Requantizer
from megarray.cpu.epilogue.runtimes import Factors, Rescaler
from megarray.cpu.epilogue.spec import SAFE_SCALE, EpilogueSpec
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import REDO, Call
from megarray.formulas import epilogue as steps
from megarray.formulas.epilogue import Scales
from megarray.plans.products import Epilogue

OUT, BIAS, RESIDUAL, NUMBERS, SCALES, WEIGHT_ZEROS, FIRST_ARRAY = range(7)
OUT_SIZE, BIAS_COUNT, BIAS_ROOM, LEFT_ZERO, FIRST_SCALE = range(5)  # These are places in NUMBERS.
FIRST_PARAMETER = FIRST_SCALE + len(Scales._fields)
FIRST_CAUSE = 2 * REDO  # Each cause of an overflow has a bit of the status, from this one on.


def left_zero_point(xp: Lanes, call: Call) -> Value:
    return xp.index(call.array(NUMBERS, FLOAT64).load(LEFT_ZERO))


class Channels(NamedTuple):
    """The bias and the scales of one channel, or of a vector of channels."""

    bias: Value | None
    scales: Scales
    line: Line | None = None
    factors: Factors | None = None  # A runtime's result has these in place of a line.
    excess: Excess | None = None  # A split bias has this part too.


class Store:
    """Turns sums into stored results. Make it once, before the kernel's tasks."""

    def __init__(self, xp: Lanes, call: Call, spec: EpilogueSpec) -> None:
        self._xp, self._call, self._spec = xp, call, spec
        numbers = call.array(NUMBERS, FLOAT64)
        epilogue = spec.epilogue
        compute_dtype = FLOAT32 if epilogue.compute_dtype is None else epilogue.compute_dtype

        def array(position: int, dtype: DType | None) -> Pointer | None:
            if dtype is None:
                return None
            return call.array(position, xp.uint8 if dtype.kind == "b" else dtype)

        self.out = call.array(OUT, epilogue.encoding.dtype)
        # A plain store is an instruction or two, so that many can be unrolled.
        plain = Epilogue(epilogue.encoding, epilogue.compute_dtype, must_fit=epilogue.must_fit)
        is_cast = is_float(self.out.dtype) or epilogue.compute_dtype is None
        self.is_plain = epilogue == plain and is_cast and not epilogue.checks_range
        self._bias = array(BIAS, epilogue.bias)
        residual = array(RESIDUAL, epilogue.residual)
        self._residual = residual and residual.readable(xp.index(numbers.load(OUT_SIZE)))
        runtime = epilogue.encoding.runtime
        has_vector = spec.channel_scales and not runtime
        self._channel_scales = array(SCALES, compute_dtype if has_vector else None)
        self._scales = Scales._make(
            xp.astype(numbers.load(FIRST_SCALE + i), compute_dtype)
            for i in range(len(Scales._fields))
        )
        parameters = tuple(
            xp.astype(numbers.load(FIRST_PARAMETER + i), compute_dtype)
            for i in range(len(epilogue.activation.parameters))
        )
        activation = epilogue.activation._replace(parameters=parameters)
        self._epilogue = epilogue = epilogue._replace(activation=activation)
        requantizes = spec.finite and epilogue.encoding.scaled and epilogue.compute_dtype == FLOAT32
        self._requantize, self._rescale = None, None
        if runtime:
            columns = call.extent(SCALES, 1) if spec.channel_scales else None
            table = call.array(SCALES, FLOAT32)
            self._rescale = Rescaler(xp, epilogue, self._scales, table, columns)
        elif requantizes:
            self._requantize = Requantizer(xp, epilogue, self._scales)
        if spec.checks_bias and self._bias is not None:
            self._check_bias(
                self._bias, *(xp.index(numbers.load(i)) for i in (BIAS_COUNT, BIAS_ROOM))
            )

    def _check_bias(self, bias: Pointer, count: Value, room: Value) -> None:
        xp, lanes = self._xp, self._xp.lanes(INT32)
        dtype = INT32 if np.can_cast(bias.dtype, INT32) else INT64
        dtype = FLOAT32 if is_float(bias.dtype) else dtype
        limit = xp.constant(SAFE_SCALE**2, dtype) if dtype == FLOAT32 else xp.astype(room, dtype)
        with xp.loop(0, count, lanes) as first:
            values = xp.astype(bias.load(first, lanes, count=count - first), dtype)
            with xp.when(~xp.all((values <= limit) & (values >= -limit)), likely=False):
                self._call.report(REDO)

    def prefetch(self, at: Value, level: int = 1) -> None:
        """Ask for the lines that storing element ``at`` will read and write."""
        self.out.prefetch(at, write=level == 1, level=level)
        for array in self._residual, self._bias if self._spec.epilogue.full_bias else None:
            if array is not None:
                array.prefetch(at, level=level)

    def channels(
        self, first: Value | int, lanes: int | None = None, count: Value | int | None = None
    ) -> Channels:
        """The numbers of ``lanes`` channels, of which ``count`` exist; or of one, for all lanes."""
        bias, excess, scales = None, None, self._scales
        if self._bias is not None and not self._spec.epilogue.full_bias:
            bias = self._bias.load(first, lanes, count=count)
            if self._spec.splits_bias:
                bias, excess = Excess.split(self._xp, bias, self._spec.long_sums)
        if self._channel_scales is not None:
            product = self._channel_scales.load(first, lanes, count=count, fill=1)
            out = product if self._spec.channel_out_scales else scales.out
            scales = scales._replace(product=product, out=out)
        line = self._requantize.line(scales, lanes) if self._requantize else None
        factors = self._rescale.factors(first, lanes, count) if self._rescale else None
        return Channels(bias, scales, line, factors, excess)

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
        xp, spec, lanes = self._xp, self._spec, total.size or None
        epilogue, (bias, scales, line, factors, excess), residual = self._epilogue, channels, None
        if self._bias is not None and epilogue.full_bias:
            bias = self._bias.load(at, lanes, count=count)
        if self._residual is not None:
            residual = self._residual.load(at, lanes, count=count)
        if spec.exact:
            total = xp.astype(total, INT64 if spec.wide else INT32)
        if bias is not None and (factors or excess):
            total, bias = total + xp.astype(bias, total.dtype), None
        if excess:
            total = excess.rounded(xp, total)
        if self._rescale and factors:
            return self._rescale(total, factors)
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
                        self._call.report(FIRST_CAUSE << cause)
        return steps.store(xp, epilogue, value, scales, finite=spec.finite)
