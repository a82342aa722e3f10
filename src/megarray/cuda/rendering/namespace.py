"""A namespace ``xp`` whose values are C expressions, so that ``formulas`` can write C."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, UINT64, DType, is_float


class Type(NamedTuple):
    """A dtype and its name in C, which may be that of a template parameter."""

    name: str
    dtype: DType


BOOL = Type("bool", np.dtype(bool))
SUM, DIFFERENCE, PRODUCT = "{0} + {1}", "{0} - {1}", "{0} * {1}"


class NeedsFloats(TypeError):
    """A formula did to integers what only floats allow."""


def _binary(text: str, *, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda a, b: _apply(text, b, a) if reflected else _apply(text, a, b)


def _comparison(symbol: str) -> Callable[["Value", Any], "Value"]:
    return lambda a, b: Value(BOOL, f"{{0}} {symbol} {{1}}", *_unified(a, b))


class Value:
    """``text`` with ``operands`` in its braces. Without any, it is a name or a constant."""

    __array_ufunc__ = None

    def __init__(self, kind: Type, text: str, *operands: "Value") -> None:
        self.type, self.dtype, self.text, self.operands = kind, kind.dtype, text, operands

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth while it is rendered: use xp.where")

    __add__ = __radd__ = _binary(SUM)
    __sub__, __rsub__ = _binary(DIFFERENCE), _binary(DIFFERENCE, reflected=True)
    __mul__ = __rmul__ = _binary(PRODUCT)
    __and__ = __rand__ = _binary("{0} & {1}")
    __or__ = __ror__ = _binary("{0} | {1}")
    __xor__, __rshift__ = _binary("{0} ^ {1}"), _binary("{0} >> {1}")
    # C++17 does not shift negative numbers left.
    __lshift__ = _binary("uint64({0}) << {1}")
    __rlshift__ = _binary("uint64({0}) << {1}", reflected=True)
    __floordiv__ = _binary("floor_quotient({0}, {1})")
    __mod__ = _binary("floor_remainder({0}, {1})")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))  # type: ignore[assignment]

    def __truediv__(self, divisor: Any) -> "Value":
        return _on_floats("{0} / {1}", self, divisor)

    def __rtruediv__(self, dividend: Any) -> "Value":
        return _on_floats("{0} / {1}", dividend, self)

    def __neg__(self) -> "Value":
        return _apply("-{0}", self)

    def __invert__(self) -> "Value":
        return _apply("!{0}" if self.type == BOOL else "~{0}", self)


class Struct:
    """A C struct whose fields all have one type."""

    def __init__(self, kind: Type, name: str) -> None:
        self._kind, self._name = kind, name

    def __getattr__(self, field: str) -> Value:
        return Value(self._kind, f"{self._name}.{field}")


def constant(number: Any, kind: Type) -> Value:
    """A Python number takes the type of the value that it meets, so float32 stays float32."""
    if not is_float(kind.dtype):
        if isinstance(number, float):
            raise NeedsFloats(f"cannot combine {number} with {kind.dtype}")
        digits = str(int(number)) if abs(number) < 2**31 else f"{int(number) % 2**64:#x}ull"
    elif math.isfinite(number):
        digits = repr(float(number))
    else:
        digits = f"__int_as_float({np.float32(number).view(np.int32)})"
    return Value(kind, f"{kind.name}({digits})")


def _unified(*operands: Any) -> list[Value]:
    kinds = [x.type for x in operands if isinstance(x, Value)] or [Type("int64", INT64)]
    if any(kind.dtype != kinds[0].dtype for kind in kinds):
        raise TypeError(f"cannot combine {' and '.join(str(k.dtype) for k in kinds)}: use astype")
    return [x if isinstance(x, Value) else constant(x, kinds[0]) for x in operands]


def _apply(text: str, *operands: Any) -> Value:
    values = _unified(*operands)
    return Value(values[0].type, text, *values)


def _on_floats(text: str, *operands: Any) -> Value:
    if not is_float((value := _apply(text, *operands)).dtype):
        raise NeedsFloats(f"{text} takes floats, not {value.dtype}")
    return value


def _function(name: str, count: int = 1) -> Any:
    text = f"{name}({', '.join(f'{{{i}}}' for i in range(count))})"
    return staticmethod(lambda *operands: _on_floats(text, *operands))


def _extreme(name: str, symbol: str, a: Any, b: Any) -> Value:
    """Against a constant, one comparison is enough to keep a NaN."""
    if isinstance(a, Value) and isinstance(b, Value):
        return _apply(f"{name}({{0}}, {{1}})", a, b)
    value, limit = (a, b) if isinstance(a, Value) else (b, a)
    return _apply(f"{{1}} {symbol} {{0}} ? {{1}} : {{0}}", value, limit)


class Namespace:
    """The array API functions that ``formulas`` use."""

    int8, int16, int32, int64 = np.dtype("i1"), np.dtype("i2"), INT32, INT64
    uint8, uint16, uint32, uint64 = np.dtype("u1"), np.dtype("u2"), np.dtype("u4"), UINT64
    float32, float64 = FLOAT32, FLOAT64

    floor, trunc, round, exp = map(_function, ("floor", "trunc", "rint", "exp"))
    copysign, fma = _function("copysign", 2), _function("fma", 3)

    def astype(self, x: Value, dtype: DType, copy: bool = False) -> Value:
        return x if x.dtype == dtype else Value(Type(dtype.name, dtype), f"cast<{dtype}>({{0}})", x)

    def where(self, condition: Value, a: Any, b: Any) -> Value:
        a, b = _unified(a, b)
        return Value(a.type, "{0} ? {1} : {2}", condition, a, b)

    def maximum(self, a: Any, b: Any) -> Value:
        return _extreme("larger", ">", a, b)

    def minimum(self, a: Any, b: Any) -> Value:
        return _extreme("smaller", "<", a, b)

    def abs(self, x: Value) -> Value:
        return _apply("fabs({0})", x) if is_float(x.dtype) else self.maximum(x, -x)

    def remainder(self, x: Value, divisor: Any) -> Value:
        return x % divisor

    def isnan(self, x: Value) -> Value:
        return x != x

    def isfinite(self, x: Value) -> Value:
        return self.abs(x) < math.inf


def _contracted(value: Value) -> Value:
    """A sum or difference of floats as a fused multiply-add, if one of its terms is a product."""
    if is_float(value.dtype) and value.text in (SUM, DIFFERENCE):
        (a, b), sign = value.operands, "" if value.text == SUM else "-"
        if b.text == PRODUCT:
            return Value(value.type, f"fma({sign}{{0}}, {{1}}, {{2}})", *b.operands, a)
        if a.text == PRODUCT:
            return Value(value.type, f"fma({{0}}, {{1}}, {sign}{{2}})", *a.operands, b)
    return value


def statements(results: Iterable[Value], *, fused: bool) -> tuple[list[str], list[str]]:
    """Declarations of all that ``results`` need, one operation each, and the results' names."""
    lines: dict[str, str] = {}
    names: dict[int, str] = {}

    def name_of(value: Value) -> str:
        if not value.operands:
            return value.text
        if id(value) not in names:
            step = _contracted(value) if fused else value
            line = f"const {step.type.name} @ = {step.text.format(*map(name_of, step.operands))};"
            names[id(value)] = lines.setdefault(line, f"v{len(lines)}_")
        return names[id(value)]

    found = [name_of(value) for value in results]
    return [line.replace("@", name) for line, name in lines.items()], found
