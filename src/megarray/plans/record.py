"""Frozen dataclasses that share their methods.

``dataclass`` compiles six methods for each class. For the plans that took half of the time of
``import megarray``.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True)
class Record:
    """A subclass acts as a frozen dataclass, and works with ``dataclasses.replace``."""

    _defaults: ClassVar[dict[str, Any]]  # It has every field in order, and MISSING for no default.

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # ``dataclass`` is slow to make one up.
        fielded: Any = dataclass(cls, init=False, repr=False, eq=False)
        cls._defaults = {field.name: field.default for field in fields(fielded)}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        known = self._defaults
        values = known | dict(zip(known, args, strict=False), **kwargs)
        if len(values) > len(known) or any(value is MISSING for value in values.values()):
            raise TypeError(f"{type(self).__name__} takes {', '.join(known)}")
        vars(self).update(values)

    def _values(self) -> tuple[Any, ...]:
        return tuple(map(vars(self).get, self._defaults))

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to {name}")

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other._values() == self._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        pairs = zip(self._defaults, self._values(), strict=True)
        return f"{type(self).__name__}({', '.join(f'{name}={x!r}' for name, x in pairs)})"
