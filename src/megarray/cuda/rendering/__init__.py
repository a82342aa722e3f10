"""Defines the functions that a CUDA source declares with ``FORMULA``, from ``megarray.formulas``.

::

    FORMULA(rounding) template <Rounding ROUNDING, class Real> Real round_nearest(Real x);

This runs ``formulas.rounding.round_nearest`` once for each choice of the template arguments.

- ``FORMULA(module.function)`` is for a function that has another name in Python.
- Parameters match by name, in any case. One that is a named tuple in Python is built from those
  that match its fields, and ``compute_dtype`` is ``Real``.
- A template parameter is a ``bool``, an ``enum class`` whose values are the formula's strings,
  one of the classes in ``CLASSES``, or lists its values: ``int TAPS in {2, 4, 8}``, or
  ``class Stored in {int8, uint8}``.
- A struct whose fields all have one type may stand for a named tuple:
  ``const Scales<Real>& scales``.
- A list is an array, as in ``const double row[3]``. Several results are a ``Vec``, or fill the
  last parameter of a ``void`` function.
- Every operation is rounded on its own, as on the CPU. ``FUSED_FORMULA`` contracts products and
  sums instead, and is for results that need not keep the CPU's bits.

Only the package's own text is rendered. Nothing that a caller passes gets here.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, is_float
from megarray.cuda.rendering.namespace import (
    Namespace,
    NeedsFloats,
    Struct,
    Type,
    Value,
    statements,
)

CLASSES = {
    "Real": (FLOAT32, FLOAT64),
    "Int": (INT32, INT64),
    "Number": (FLOAT32, FLOAT64, INT32, INT64),
}
C_NAMES = {"float": "float32", "double": "float64", "int": "int32"}
DIRECTIVE = re.compile(r"^(FUSED_)?FORMULA\(([\w.]+)\)\s+([^;]+);", re.MULTILINE)
DECLARATION = re.compile(r"(?:template <(.*?)> )?(.+?) (\w+)\((.*)\)")
TEMPLATE_PARAMETER = re.compile(r"(\w+) (\w+)(?: in \{(.*?)\})?")
PARAMETER = re.compile(r"(?:const )?(\w+<)?(\w+)(?:>&)? \(?&?(\w+)\)?(?:\[(\w+)\])?")
ADAPTERS = "adapters", "epilogues"  # These modules are in this package.
ENUM = re.compile(r"enum class (\w+) \{(.*?)\}", re.DOTALL)

Enums = tuple[tuple[str, str], ...]


class Choice(NamedTuple):
    """A template parameter, with each of its values under the C condition that selects it."""

    name: str
    values: dict[str, Any]


def _choice(kind: str, name: str, listed: str, enums: Enums) -> Choice:
    if kind == "class":
        dtypes = map(np.dtype, listed.split(", ")) if listed else CLASSES[name]
        return Choice(name, {f"is_same<{name}, {dtype}>": dtype for dtype in dtypes})
    if kind == "bool":
        return Choice(name, {name: True, f"!{name}": False})
    if listed:
        return Choice(name, {f"{name} == {n}": n for n in map(int, listed.split(","))})
    words = re.findall(r"\w+", dict(enums)[kind])
    return Choice(name, {f"{name} == {kind}::{word}": word for word in words})


def _formula(path: str, name: str) -> Callable[..., Any]:
    module, _, function = path.partition(".")
    package = __name__ if module in ADAPTERS else "megarray.formulas"
    return getattr(import_module(f"{package}.{module}"), function or name)


def _called(formula: Callable[..., Any], given: Mapping[str, Any]) -> Any:
    arguments = {}
    for name, parameter in inspect.signature(formula).parameters.items():
        if name in given:
            arguments[name] = given[name]
        elif fields := getattr(parameter.annotation, "_fields", None):
            arguments[name] = parameter.annotation(*map(given.get, fields))
    return formula(**arguments)


class Function(NamedTuple):
    """A declaration and its formula."""

    formula: Callable[..., Any]
    fused: bool
    result: str
    parameters: list[tuple[str, ...]]  # Each has any struct, a type, a name, and any length.

    def _arguments(self, chosen: Mapping[str, Any]) -> dict[str, Any]:
        given = {name.lower(): value for name, value in chosen.items()}
        given |= {"xp": Namespace(), "compute_dtype": chosen.get("Real", FLOAT32)}
        for struct, kind, name, length in self.parameters:
            own = Type(kind, chosen[kind] if kind in chosen else np.dtype(C_NAMES.get(kind, kind)))
            places = range(int(chosen.get(length, length or 0)))
            whole = Struct(own, name) if struct else Value(own, name)
            given[name] = [Value(own, f"{name}[{i}]") for i in places] or whole
        return given

    def body(self, chosen: Mapping[str, Any]) -> list[str]:
        try:
            results = _called(self.formula, self._arguments(chosen))
        except NeedsFloats:
            if is_float(chosen.get("Number", FLOAT32)):
                raise
            return ['static_assert(is_float<Number>, "this formula takes floats");']
        if isinstance(results, Value):
            lines, (name,) = statements([results], fused=self.fused)
            return [*lines, f"return {name};"]
        lines, names = statements(results, fused=self.fused)
        if self.result != "void":
            return [*lines, f"return {{{{{', '.join(names)}}}}};"]
        return lines + [f"{self.parameters[-1][2]}[{i}] = {name};" for i, name in enumerate(names)]

    def branches(self, choices: Sequence[Choice], chosen: Mapping[str, Any]) -> list[str]:
        """The body for all values of ``choices``. Values that give the same code share it."""
        if not choices:
            return self.body(chosen)
        (name, values), *rest = choices
        bodies: dict[tuple[str, ...], list[str]] = {}
        for condition, value in values.items():
            body = tuple(self.branches(rest, {**chosen, name: value}))
            bodies.setdefault(body, []).append(condition)
        if len(bodies) == 1:
            return list(body)
        lines: list[str] = []
        for i, (body, conditions) in enumerate(bodies.items()):
            test = f"if constexpr ({' || '.join(conditions)}) " if i < len(bodies) - 1 else ""
            lines += [f"{'} else ' if i else ''}{test}{{", *(f"  {line}" for line in body)]
        return [*lines, "}"]


@cache
def _definition(fused: bool, path: str, declaration: str, enums: Enums) -> str:
    parts = DECLARATION.fullmatch(declaration)
    if parts is None:
        raise SyntaxError(f"FORMULA({path}) must be followed by a declaration, got {declaration}")
    template, result, name, parameters = parts.groups("")
    declared = TEMPLATE_PARAMETER.findall(template)
    choices = [_choice(kind, own, listed, enums) for kind, own, listed in declared]
    function = Function(_formula(path, name), fused, result, PARAMETER.findall(parameters))
    # The last branch is an ``else``, so it must not get types or numbers that were not rendered.
    checks = [
        f"static_assert({' || '.join(choice.values)});"
        for choice, (kind, _, listed) in zip(choices, declared, strict=True)
        if kind == "class" or listed
    ]
    head = f"template <{', '.join(f'{kind} {own}' for kind, own, _ in declared)}> " * bool(declared)
    body = "".join(f"  {line}\n" for line in checks + function.branches(choices, {}))
    return f"{head}DEVICE {result} {name}({parameters}) {{\n{body}}}"


def rendered(text: str, before: str = "") -> str:
    """``text`` with its formulas defined. Their enums are declared in it, or ``before`` it."""
    enums = ENUM.findall(before + text)

    def define(match: re.Match[str]) -> str:
        declaration = " ".join(match[3].split())
        own = tuple(enum for enum in enums if enum[0] in declaration)
        line = text.count("\n", 0, match.end()) + 1
        return f"{_definition(bool(match[1]), match[2], declaration, own)}\n#line {line}\n"

    return DIRECTIVE.sub(define, text)
