"""The road of a call, from what a user passes to the kernel that runs."""

from megarray.dispatch.calls import call
from megarray.dispatch.operands import as_operand, mapped, shape_of, values_of
from megarray.dispatch.operators import Operator, Role
from megarray.dispatch.outputs import Output, checked_output, is_plainly_apart
from megarray.interop import on_host

__all__ = [
    "Operator",
    "Output",
    "Role",
    "as_operand",
    "call",
    "checked_output",
    "is_plainly_apart",
    "mapped",
    "on_host",
    "shape_of",
    "values_of",
]
