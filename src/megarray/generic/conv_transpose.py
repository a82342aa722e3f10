"""``conv_transpose2d`` in the array API: an ordinary convolution for each phase of the stride."""

from collections.abc import Iterator
from functools import partial

from megarray.arrays import Array, beside, namespace
from megarray.generic import conv
from megarray.generic.patches import along
from megarray.plans.adjoints import ConvTransposePlan, Phase, as_slice, phases
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.prepacked import unpacked


def _pairs(plan: ConvTransposePlan) -> Iterator[tuple[Phase, Phase]]:
    """Phases down and across that cover the result. Rows that no tap reaches are taken whole."""
    columns, whole = phases(plan.cols), Phase(range(plan.cols.size), range(0), range(0))
    for down in phases(plan.rows):
        for across in columns if down.taps else [whole]:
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
