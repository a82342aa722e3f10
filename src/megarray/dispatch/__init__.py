"""The road of a call, from what a user passes to the kernel that runs."""

from megarray.dispatch.calls import Operator, call
from megarray.dispatch.operands import as_operand, mapped, on_host, values_of

__all__ = ["Operator", "as_operand", "call", "mapped", "on_host", "values_of"]
