"""A weight that keeps the forms that kernels derive from it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from megarray.arrays import Array, Shape
from megarray.quantized import QuantizedType

Form = TypeVar("Form")
MAX_FORMS = 8


class Prepacked:
    """The result of ``prepack``: a private copy of a weight, and its packed forms."""

    __slots__ = ("forms", "qtype", "values")

    def __init__(self, values: Array, qtype: QuantizedType | None) -> None:
        self.values, self.qtype = values, qtype
        self.forms: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return f"<prepacked {self.qtype or self.values.dtype} weight of shape {self.shape}>"

    @property
    def shape(self) -> Shape:
        """The shape of the weight as it was given."""
        return tuple(self.values.shape)


def unpacked(weight: Array | Prepacked) -> Array:
    """The stored values of a weight as it was given."""
    return weight.values if isinstance(weight, Prepacked) else weight


def derived(weight: Array | Prepacked, key: Hashable, make: Callable[[Array], Form]) -> Form:
    """``make(values)``, which a prepacked weight remembers under ``key``.

    ``key`` must name everything that ``make`` depends on besides the weight itself.
    """
    if not isinstance(weight, Prepacked):
        return make(weight)
    form = weight.forms.get(key)
    if form is None:
        form = make(weight.values)
        # A new dict, so that other threads never see one change.
        weight.forms = dict([*list(weight.forms.items())[1 - MAX_FORMS :], (key, form)])
    return form
