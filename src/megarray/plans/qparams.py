"""A call's scales and zero points. They are an operand of its kernel, and no part of its plan."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from megarray.quantized import QuantizedType

Form = TypeVar("Form")
MAX_FORMS = 32


@dataclass(eq=False)
class QParams:
    """Each is a Python number, or a vector with an entry for each channel. None is ever changed.

    For a product, ``scale`` is that of the sums and ``zero_point`` that of the left operand. If
    the result is a runtime's, ``scale`` and ``shift`` are its ``plans.runtimes.Factor``.
    """

    scale: Any = 1.0
    zero_point: Any = 0
    out_scale: Any = 1.0
    out_zero_point: Any = 0
    weight_zero_point: Any = 0
    residual_scale: Any = 1.0
    residual_zero_point: Any = 0
    shift: Any = 0
    low: Any = 0  # A runtime's result lies within these two, counted from its zero point.
    high: Any = 0

    def __post_init__(self) -> None:
        self._forms: dict[Any, Any] = {}
        # A cache that keeps this object is told the bytes of each new form.
        self.on_growth: Callable[[int], None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return QParams, self.numbers()

    def numbers(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    def derived(self, make: Callable[["QParams"], Form]) -> Form:
        """``make(self)``, which is remembered for as long as ``make`` compares equal."""
        form = self._forms.get(make)
        if form is None:
            if len(self._forms) >= MAX_FORMS:
                self._forms.clear()
            form = self._forms[make] = make(self)
            if self.on_growth:
                self.on_growth(_nbytes(form))
        return form

    def of_channels(self, cut: slice) -> "QParams":
        return QParams(*(x[cut] if isinstance(x, np.ndarray) else x for x in self.numbers()))


def _nbytes(form: Any) -> int:
    return sum(map(_nbytes, form)) if isinstance(form, tuple) else getattr(form, "nbytes", 0)


def scale_and_zero(qtype: QuantizedType | None) -> tuple[Any, Any]:
    """A type's two numbers as ``QParams`` holds them. An array without a type has 1 and 0."""
    return (1.0, 0) if qtype is None else (qtype.scales, qtype.zero_points)
