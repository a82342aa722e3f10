"""The Python side of a store: the arrays that it reads, and what it reports."""

from collections.abc import Callable
from typing import Generic

from megarray.arrays import Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.epilogue.spec import EpilogueSpec
from megarray.cpu.epilogue.store import FIRST_CAUSE, store_numbers
from megarray.cpu.runtime import REDO, Program, Retry, Work
from megarray.cpu.runtime.launch import Params
from megarray.cpu.runtime.retry import Step
from megarray.plans.products import ProductPlan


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

        spec, self._plan = EpilogueSpec.of(plan), plan
        self._step = bind(spec)
        if spec.checks_bias:
            self._step = Retry(self._step, lambda: bind(spec.for_any_bias)).run
        self._numbers, self._scales = store_numbers(plan, channels)
        self._bias_channels = None if plan.epilogue.full_bias else channels

    def run(self, out: Array, bias: Array, residual: Array, *arrays: Array) -> int:
        """Run on the kernel's own ``arrays``. Returns ``REDO`` if that flagged any task."""
        if bias is not None:
            bias = (
                contiguous(bias) if self._bias_channels is None else bias.take(self._bias_channels)
            )
        if residual is not None:
            residual = contiguous(residual)
        status = self._step(out, bias, residual, self._numbers, self._scales, *arrays)
        if status > REDO:
            causes = status // FIRST_CAUSE
            raise self._plan.overflow_error((causes & -causes).bit_length() - 1)
        return status
