"""The road of a call that PyTorch is tracing, which ends at the plan."""

from typing import Any

from megarray.dispatch.cache import Options, Validated
from megarray.dispatch.operators import Operator
from megarray.dispatch.options import frozen
from megarray.dispatch.placement import Operands
from megarray.interop import Abstract
from megarray.interop.kinds import TORCH
from megarray.quantized import typed


def abstract_result(operator: Operator, options: Options, operands: Operands, device: str) -> Any:
    """Planners compute on symbolic sizes as on integers, and each test of one becomes a guard."""
    op, signature = operator.name, tuple(x and x.signature for x in operands)
    _, _, plan, _, qtype = Validated.of(operator, frozen(op, options), signature, cached=False)
    return typed(Abstract(plan.out_shape, plan.out_dtype, str(TORCH.resolve(op, device))), qtype)
