"""The Python side of a store: the arrays that it reads, and what it reports."""

import math
from collections.abc import Callable
from functools import partial
from typing import Generic

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.epilogue.runtimes import factor_table
from megarray.cpu.epilogue.spec import SAFE_SCALE, EpilogueSpec
from megarray.cpu.epilogue.store import FIRST_CAUSE
from megarray.cpu.runtime import REDO, Program, Retry, Work
from megarray.cpu.runtime.launch import Params
from megarray.cpu.runtime.retry import Step
from megarray.formulas.epilogue import Scales
from megarray.plans.activations import Activation
from megarray.plans.products import ProductPlan
from megarray.plans.qparams import QParams

MAX_NR = 64  # No panel has more columns, and a kernel may read so many zero points past the last.


def weight_zeros(plan: ProductPlan, qparams: QParams) -> Array:
    """Each output channel's zero point, or the one of all, as the weight stores it."""
    count = getattr(qparams.weight_zero_point, "size", 1)
    zeros = np.empty(count + MAX_NR, plan.right.dtype)
    zeros[:count] = qparams.weight_zero_point
    zeros[count:] = zeros[count - 1]
    return zeros


def _greatest(scales: Array) -> float:
    return scales.max() if isinstance(scales, np.ndarray) else scales


def has_safe_scales(qparams: QParams, activation: Activation) -> bool:
    """Whether a store may take its values to be finite."""
    out = qparams.out_scale
    slopes = map(abs, activation.parameters if activation.name == "leaky_relu" else ())
    largest = max(map(_greatest, (qparams.scale, qparams.residual_scale, out, *slopes)))
    least_out = out.min() if isinstance(out, np.ndarray) else out
    return largest < SAFE_SCALE and least_out > 1 / SAFE_SCALE


def store_numbers(sizes: tuple[int, int, int], qparams: QParams, activation: Activation) -> Array:
    """The NUMBERS of a store, which start with these ``sizes``."""
    shared = [1.0 if isinstance(x, np.ndarray) else x for x in Scales.of(qparams)]
    return np.array([*sizes, qparams.zero_point, *shared, *activation.parameters], FLOAT64)


class _ByBias:
    """Runs a retry until it meets a large bias, and from then on only its careful step.

    A layer keeps its bias, and each set of scales has one of these.
    """

    def __init__(self, retry: Retry) -> None:
        self._retry, self._step = retry, retry.fast

    def run(self, *arrays: Array) -> int:
        status = self._step(*arrays)
        if not status & REDO:
            return status
        self._step = self._retry.careful
        return self._step(*arrays)


class ProductLaunch(Generic[Params]):
    """The launch of a kernel that ends in a plan's epilogue.

    ``channels`` lists the output channel that each of the kernel's own channel numbers stands for,
    where a vector may wrap around.
    """

    def __init__(
        self,
        plan: ProductPlan,
        program: Callable[[EpilogueSpec], Program[Params]],
        params: Params,
        work: Work,
        threads: int,
        scratch: int = 0,
        channels: Array = None,
    ) -> None:
        def bind(spec: EpilogueSpec) -> Step:
            return program(spec).bind(params, work, threads, scratch).run

        self._plan, self._spec, self._channels = plan, EpilogueSpec.of(plan), channels
        self._retry = Retry(bind(self._spec), partial(bind, self._spec.careful))
        split = self._spec.splitting(plan.largest_sum)
        self._splitting = split and Retry(self._retry.fast, partial(bind, split))
        room = max(0, np.iinfo(INT32).max - plan.largest_sum)
        self._sizes = math.prod(plan.out_shape), getattr(plan, "out_channels", 0), room
        self._bias_channels = None if plan.epilogue.full_bias else channels
        self._derive = self._for_numbers  # A bound method would be made anew at each call.

    def _for_numbers(self, qparams: QParams) -> tuple[Step, Array, Array, Array]:
        """The step that is right for these numbers, and its NUMBERS, SCALES and WEIGHT_ZEROS."""
        spec, vector, epilogue = self._spec, None, self._plan.epilogue
        compute_dtype = FLOAT32 if epilogue.compute_dtype is None else epilogue.compute_dtype
        step = self._retry.run if spec.checks_bias else self._retry.fast
        step = _ByBias(self._splitting).run if self._splitting else step
        if epilogue.encoding.runtime:
            channels = self._channels if spec.channel_scales else None
            vector = factor_table(compute_dtype, Scales.of(qparams), channels)
        elif spec.finite and epilogue.scaled and not has_safe_scales(qparams, epilogue.activation):
            step = self._retry.careful
        if spec.channel_scales and vector is None:
            vector = np.ascontiguousarray(qparams.scale, compute_dtype)
            vector = vector if self._channels is None else vector.take(self._channels)
        numbers = store_numbers(self._sizes, qparams, epilogue.activation)
        return step, numbers, vector, weight_zeros(self._plan, qparams)

    def run(
        self, out: Array, qparams: QParams, bias: Array, residual: Array, *arrays: Array
    ) -> int:
        """Run on the kernel's own ``arrays``. Returns ``REDO`` if that flagged any task."""
        if bias is not None:
            bias = (
                contiguous(bias) if self._bias_channels is None else bias.take(self._bias_channels)
            )
        if residual is not None:
            residual = contiguous(residual)
        step, numbers, scales, zeros = qparams.derived(self._derive)
        status = step(out, bias, residual, numbers, scales, zeros, *arrays)
        if status > REDO:
            causes = status // FIRST_CAUSE
            raise self._plan.overflow_error((causes & -causes).bit_length() - 1)
        return status
