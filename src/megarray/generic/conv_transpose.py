"""``conv_transpose2d`` in the array API: an ordinary convolution for each phase of the stride."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from megarray.arrays import Array, beside, namespace
from megarray.generic import conv
from megarray.generic.patches import along
from megarray.plans.adjoints import (
    ConvTransposePlan,
    Phase,
    as_slice,
    phase_count,
    phases,
    reached_phases,
    without_taps,
)
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.prepacked import unpacked


def _covering(axis: WindowAxis) -> list[Phase]:
    """Phases that cover an axis. What a long stride leaves without taps is taken in runs."""
    reached = [*reached_phases(axis).values()]
    if phase_count(axis) <= len(reached) + sum(len(phase.places) for phase in reached):
        return phases(axis)
    edges = sorted([-1, axis.size, *(place for phase in reached for place in phase.places)])
    return reached + [without_taps(range(a + 1, b)) for a, b in pairwise(edges) if b > a + 1]


def _pairs(plan: ConvTransposePlan) -> Iterator[tuple[Phase, Phase]]:
    """Phases down and across that cover the result. Rows that no tap reaches are taken whole."""
    columns = _covering(plan.cols)
    for down in _covering(plan.rows):
        for across in columns if down.taps else [without_taps(range(plan.cols.size))]:
            yield down, across


def _write(
    plan: ConvTransposePlan,
    out: Array,
    qparams: QParams,
    images: Array,
    weight: Array,
    bias: Array,
    residual: Array,
) -> None:
    xp, bias = namespace(out), None if bias is None else beside(out, bias)
    lead = [slice(None)] * plan.format.index("H")
    for down, across in _pairs(plan):
        part = plan.of_phase(down, across)
        places = (*lead, as_slice(down.places), as_slice(across.places), ...)
        conv.prepare(part)(
            out[places],
            qparams,
            images[along(plan.format.index("C"), slice(0, part.in_channels))],
            plan.phase_weight(xp, down, across, unpacked(weight)),
            bias[places] if plan.epilogue.full_bias else bias,
            None if residual is None else residual[places],
        )


def prepare(plan: ConvTransposePlan) -> Write:
    return partial(_write, plan)
