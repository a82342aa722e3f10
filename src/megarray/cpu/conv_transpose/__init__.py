"""``conv_transpose2d`` on the CPU: the choice of algorithm, by the shape alone.

Each multiplies only real taps by real pixels, a phase of the stride at a time.
"""

from megarray.cpu.algorithms import Algorithm, always, choose
from megarray.cpu.common.magnitudes import measurer
from megarray.cpu.conv_transpose import gemm, planes, rewrites
from megarray.generic.magnitudes import by_magnitudes
from megarray.plans.adjoints import ConvTransposePlan
from megarray.plans.base import Kernel

LARGE_WEIGHT = 1 << 16
FEW_PIXELS, FEW_POINTWISE_PIXELS = 100, 512


def _prefers_conv(plan: ConvTransposePlan) -> bool:
    """``conv2d``'s kernels need the weight transposed, which a large one must repay."""
    if plan.groups > 1 or plan.in_channels * plan.out_channels < LARGE_WEIGHT:
        return True
    if plan.rows.kernel * plan.cols.kernel > 1:
        return plan.out_pixels >= FEW_PIXELS or not gemm.supports(plan)
    return plan.format == "NCHW" and plan.out_pixels >= FEW_POINTWISE_PIXELS


def _prefers_planes(plan: ConvTransposePlan) -> bool:
    return not gemm.supports(plan) or planes.cost(plan) + rewrites.cost(plan) < gemm.cost(plan)


ALGORITHMS: tuple[Algorithm[ConvTransposePlan], ...] = (
    Algorithm("conv", rewrites.is_one_phase, _prefers_conv, rewrites.as_conv),
    Algorithm("planes", planes.supports, _prefers_planes, rewrites.in_planes),
    Algorithm("gemm", gemm.supports, always, gemm.prepare),
)


def prepare(plan: ConvTransposePlan, threads: int) -> Kernel | None:
    choice = choose(ALGORITHMS, plan, threads)
    kernel = choice and Kernel(f"cpu.conv_transpose.{choice.name}", choice.write)
    return by_magnitudes(plan, kernel, threads, measurer)
