"""A weight that keeps the forms that kernels derive from it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from megarray import devices
from megarray.arrays import Array, Shape
from megarray.interop import adapter_of
from megarray.quantized import QuantizedType

Form = TypeVar("Form")
MAX_FORMS = 8


class Prepacked:
    """The result of ``prepack``: a private copy of a weight, and its packed forms.

    It cannot be changed, since the forms would go stale. ``stored`` is for kernels alone.
    """

    __slots__ = ("__weakref__", "forms", "host_signature", "qtype", "stored")
    stored: Array
    qtype: QuantizedType | None
    forms: dict[Hashable, Any]
    host_signature: tuple[Any, ...] | None  # This is its part of a call's key, if NumPy holds it.

    def __init__(self, stored: Array, qtype: QuantizedType | None) -> None:
        for name, value in ("stored", stored), ("qtype", qtype), ("forms", {}):
            object.__setattr__(self, name, value)
        known = (stored.shape, stored.dtype, qtype, True) if type(stored) is np.ndarray else None
        object.__setattr__(self, "host_signature", known)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"prepack: a prepacked weight's {name} is fixed; prepack the new one")

    def __repr__(self) -> str:
        return f"<prepacked {self.qtype or self.stored.dtype} weight of shape {self.shape}>"

    @property
    def shape(self) -> Shape:
        """The shape of the weight as it was given."""
        return tuple(self.stored.shape)

    @property
    def values(self) -> Array:
        """The stored values: a read-only view if NumPy holds them, and else a copy."""
        if not isinstance(self.stored, np.ndarray):
            return adapter_of(self.stored).copy("prepack", "weight", self.stored)
        view = self.stored.view()
        view.flags.writeable = False
        return view


def unpacked(weight: Array | Prepacked) -> Array:
    """The stored values of a weight as it was given."""
    return weight.stored if isinstance(weight, Prepacked) else weight


def derived(
    weight: Array | Prepacked, key: Hashable, make: Callable[..., Form], *arguments: Any
) -> Form:
    """``make(values, *arguments)``, which a prepacked weight remembers under ``key``.

    ``key`` must name everything that ``make`` depends on besides the weight and its type.
    """
    if not isinstance(weight, Prepacked):
        return make(weight, *arguments)
    form = weight.forms.get(key)
    if form is None:
        captured = devices.captured_calls
        form = make(weight.stored, *arguments)
        if devices.captured_calls != captured:
            return form
        # The dict is new, so that other threads never see one change.
        forms = dict([*list(weight.forms.items())[1 - MAX_FORMS :], (key, form)])
        object.__setattr__(weight, "forms", forms)
    return form
