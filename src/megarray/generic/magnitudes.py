"""Integer products whose types allow totals past 64 bits, but whose values rarely do.

Each call measures its operands. If that proves int64 wide enough, the tuned kernel runs.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from megarray import generic
from megarray.arrays import Array, namespace
from megarray.devices import to_host
from megarray.locks import SETUP_LOCK
from megarray.plans.base import Kernel, Write
from megarray.plans.products import ProductPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import Prepacked, derived, unpacked

# A measure gives ``magnitude_bits`` of some of a call's operands, in a hashable sequence.
Measure = Callable[[Sequence[Array]], Sequence[int]]

MAX_KERNELS = 64
# Measuring an operand costs little if it is this small, or if each element is used this often.
FEW_ELEMENTS, MANY_USES = 4096, 16


def extremes(x: Array | Prepacked) -> Array:
    """The least and the greatest element, on the host. A prepacked weight remembers them."""
    xp = namespace(unpacked(x))
    return derived(x, "extremes", lambda x: to_host(xp.stack([xp.min(x), xp.max(x)])))


def magnitude_bits(x: Array | Prepacked) -> int:
    """The least ``bits`` for which all elements are from ``-2**bits`` to below ``2**bits``."""
    least, greatest = extremes(x).tolist()
    return max(~least, greatest).bit_length()


def measurer(plan: ProductPlan, threads: int, positions: Sequence[int]) -> Measure:
    """The ``Measure`` of the operands at ``positions``, in the array API."""
    return lambda operands: tuple(magnitude_bits(operands[i]) for i in positions)


def _worth_measuring(plan: ProductPlan) -> list[int]:
    """The wide operands, less a large 32-bit one that a product reads only a few times."""
    positions, sizes = plan.wide_operands, plan.operand_sizes
    larger = int(sizes[1] >= sizes[0])
    products = math.prod(plan.out_shape) * plan.depth
    is_costly = sizes[larger] > max(FEW_ELEMENTS, products // MANY_USES)
    if is_costly and plan.left.dtype.itemsize == plan.right.dtype.itemsize == 4:
        return [i for i in positions if i != larger]
    return positions


class Measuring:
    """Chooses each call's kernel by the magnitudes of the operands at ``positions``."""

    def __init__(
        self,
        plan: ProductPlan,
        tuned: Kernel | None,
        measure_of: Callable[[Sequence[int]], Measure],
        positions: list[int],
    ) -> None:
        self._plan, self._tuned, self._positions = plan, tuned, positions
        self._measure_of, self._measure = measure_of, measure_of(positions)
        self._chosen = lru_cache(MAX_KERNELS)(self._choose)

    def _choose(self, bits: Sequence[int]) -> Write:
        plan, tuned = self._plan, self._tuned
        narrow = plan.narrowed(dict(zip(self._positions, bits, strict=True)))
        if tuned and not narrow.may_wrap:
            return tuned.write
        with SETUP_LOCK:
            if narrow.may_wrap and self._positions != plan.wide_operands:
                return Measuring(plan, tuned, self._measure_of, plan.wide_operands).write
            return generic.prepare(narrow).write

    def write(self, out: Array, qparams: QParams, *operands: Array) -> None:
        self._chosen(self._measure(operands))(out, qparams, *operands)


def by_magnitudes(
    plan: ProductPlan,
    tuned: Kernel | None,
    threads: int,
    measurer: Callable[[ProductPlan, int, Sequence[int]], Measure] = measurer,
) -> Kernel | None:
    """The kernel for ``plan``, from a ``tuned`` one that is right while totals fit int64."""
    if not plan.may_wrap:
        return tuned
    if not plan.wide_operands:
        return None
    positions = _worth_measuring(plan) if tuned else plan.wide_operands
    write = Measuring(plan, tuned, partial(measurer, plan, threads), positions).write
    return Kernel((tuned or generic.prepare(plan)).name, write)
