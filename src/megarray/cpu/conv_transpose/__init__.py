"""``conv_transpose2d`` on the CPU: the choice of algorithm, by the shape alone.

Each multiplies only real taps by real pixels, a phase of the stride at a time.
"""

from megarray.cpu.algorithms import Algorithm, always, choose
from megarray.cpu.common.magnitudes import measurer
from megarray.cpu.conv_transpose import gemm, planes, rewrites
from megarray.generic.magnitudes import by_magnitudes
from megarray.plans.adjoints import ConvTransposePlan
from megarray.plans.base import Kernel

FEW_PIXELS, LARGE_WEIGHT = 512, 1 << 16


def _prefers_conv(plan: ConvTransposePlan) -> bool:
    """``conv2d``'s kernels need the weight transposed, which is much of a wide 1 x 1 layer."""
    is_wide = plan.groups == 1 and plan.in_channels * plan.out_channels >= LARGE_WEIGHT
    is_product = plan.rows.kernel * plan.cols.kernel == 1 and gemm.supports(plan)
    return not (is_wide and is_product and (plan.format == "NHWC" or plan.out_pixels < FEW_PIXELS))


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
