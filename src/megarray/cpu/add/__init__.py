"""``add`` in one flat pass."""

import math

from megarray.arrays import Array
from megarray.cpu.add.kernel import AddParams, AddVariant, add_spans
from megarray.cpu.add.runtimes import runtime_numbers
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.epilogue.launch import has_safe_scales, store_numbers
from megarray.cpu.epilogue.spec import EpilogueSpec
from megarray.cpu.runtime import Launch, Work
from megarray.locks import setup_property
from megarray.plans.add import AddPlan
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.sizes import ceil_div

SPAN = 4096  # A unit of work has so many elements.
NANOSECONDS_PER_ELEMENT = 0.06


class Adder:
    def __init__(self, plan: AddPlan, threads: int) -> None:
        self._plan, self._threads, self._size = plan, threads, math.prod(plan.out_shape)
        self._fast = self._bind(finite=True)
        self._derive = self._for_numbers  # A bound method would be made anew at each call.

    def _bind(self, finite: bool) -> Launch:
        epilogue = self._plan.epilogue
        epilogue = epilogue._replace(activation=epilogue.activation.blank)
        spec = EpilogueSpec(epilogue, False, False, finite, True, False, False)
        work = Work(ceil_div(self._size, SPAN), self._size * NANOSECONDS_PER_ELEMENT).grouped()
        program = add_spans(AddVariant(self._plan.dtype, spec))
        return program.bind(AddParams(self._size, SPAN), work, self._threads)

    @setup_property
    def _careful(self) -> Launch:
        return self._bind(finite=False)

    def _for_numbers(self, qparams: QParams) -> tuple[Launch, Array]:
        activation = self._plan.epilogue.activation
        if self._plan.runtime:
            return self._fast, runtime_numbers(self._plan, qparams)
        launch = self._fast if has_safe_scales(qparams, activation) else self._careful
        return launch, store_numbers((self._size, 0, 0), qparams, activation)

    def write(self, out: Array, qparams: QParams, a: Array, b: Array) -> None:
        launch, numbers = qparams.derived(self._derive)
        launch.run(out, None, contiguous(b), numbers, None, None, contiguous(a))


def prepare(plan: AddPlan, threads: int) -> Kernel:
    return Kernel("cpu.add", Adder(plan, threads).write)
