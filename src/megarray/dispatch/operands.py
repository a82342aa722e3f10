"""What users pass as arrays, in the form that plans and kernels expect."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from megarray import interop
from megarray.arrays import Array, Shape, numpy_dtype
from megarray.dispatch.operators import Role
from megarray.interop import Adapter
from megarray.prepacked import Prepacked, derived
from megarray.quantized import QuantizedArray, QuantizedType, typed


class Operand(NamedTuple):
    """An argument that its adapter has accepted. ``values`` is its array of stored values."""

    role: Role
    adapter: Adapter
    values: Array
    qtype: QuantizedType | None = None
    prepacked: Prepacked | None = None

    @staticmethod
    def of(op: str, role: Role, x: Any) -> "Operand":
        if isinstance(x, Prepacked):
            return Operand(role, interop.adapter_of(x.stored), x.stored, x.qtype, x)
        if isinstance(x, QuantizedArray):
            return Operand(role, *interop.accept(op, role.name, x.values), x.qtype)
        return Operand(role, *interop.accept(op, role.name, x))

    @property
    def signature(self) -> tuple[Any, ...]:
        """This operand's part of the key of a prepared call."""
        shape, dtype = tuple(self.values.shape), numpy_dtype(self.values.dtype)
        return shape, dtype, self.qtype, self.prepacked is not None

    @property
    def argument(self) -> Any:
        """This operand as users pass it."""
        return self.prepacked or typed(self.values, self.qtype)


def as_operand(op: str, name: str, x: Any) -> Any:
    """``x`` as an array of some library, under any quantized type or packed forms, or None."""
    if x is None or isinstance(x, Prepacked):
        return x
    return mapped(x, lambda values: interop.accept(op, name, values)[1], None)


def shape_of(op: str, name: str, x: Any) -> Shape:
    """The shape of an argument that has not been accepted yet. None, like a scalar, has no axes."""
    if hasattr(x, "shape"):
        return x.shape
    return () if x is None else interop.accept(op, name, x)[1].shape


def values_of(operand: Any) -> Any:
    """The array inside a quantized or prepacked operand; any other as it is."""
    if isinstance(operand, Prepacked):
        return operand.stored
    return operand.values if isinstance(operand, QuantizedArray) else operand


def mapped(operand: Any, function: Callable[[Array], Array], key: Hashable) -> Any:
    """``operand`` with ``function`` applied to its array, once per ``key`` if it is prepacked."""
    if isinstance(operand, Prepacked):
        return derived(operand, key, lambda values: Prepacked(function(values), operand.qtype))
    if isinstance(operand, QuantizedArray):
        return typed(function(operand.values), operand.qtype)
    return function(operand)
