"""Integer products whose types allow totals past 64 bits, but whose values rarely do.

Each call measures its operands. If that proves int64 wide enough, the tuned kernel runs.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from megarray import generic
from megarray.arrays import Array, namespace
from megarray.devices import to_host
from megarray.locks import SETUP_LOCK
from megarray.plans.base import Kernel
from megarray.plans.products import ProductPlan
from megarray.prepacked import Prepacked, derived, unpacked

# Takes a call's operands, and gives ``magnitude_bits`` of some of them in a hashable sequence.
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


def measurer(plan: ProductPlan, positions: Sequence[int], threads: int) -> Measure:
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


def by_magnitudes(
    plan: ProductPlan,
    tuned: Kernel | None,
    threads: int,
    measurer: Callable[[ProductPlan, Sequence[int], int], Measure] = measurer,
) -> Kernel | None:
    """The kernel for ``plan``, from a ``tuned`` one that is right while totals fit int64."""
    if not plan.may_wrap:
        return tuned

    def measuring(positions: list[int]) -> Callable[..., Array]:
        @lru_cache(MAX_KERNELS)
        def select(bits: Sequence[int]) -> Callable[..., Array]:
            narrow = plan.narrowed(dict(zip(positions, bits, strict=True)))
            if tuned and not narrow.may_wrap:
                return tuned.run
            with SETUP_LOCK:
                if narrow.may_wrap and positions != plan.wide_operands:
                    return measuring(plan.wide_operands)
                return generic.prepare(narrow).run

        measure = measurer(plan, positions, threads)
        return lambda *operands: select(measure(operands))(*operands)

    if not plan.wide_operands:
        return None
    if tuned:
        return tuned._replace(run=measuring(_worth_measuring(plan)))
    return generic.prepare(plan)._replace(run=measuring(plan.wide_operands))
