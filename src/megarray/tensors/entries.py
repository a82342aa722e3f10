"""The table of public functions, from which the custom operators are registered."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """A public function as it is without ``torch_aware``, and the names of its arguments."""

    function: Callable[..., Any]
    positional: tuple[str, ...]
    operands: tuple[str, ...]
    images: tuple[str, ...]
    format: str | None  # This is the default, or None if the function has no such option.

    @staticmethod
    def of(function: Any, operands: tuple[str, ...], images: tuple[str, ...]) -> "Entry":
        code = function.__code__
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        format = (defaults | function.__kwdefaults__).get("format")
        return Entry(function, positional, operands, images, format)

    def named(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
        """A call's arguments by name, or None if there are too many or one is given twice."""
        named = {**dict(zip(self.positional, args, strict=False)), **kwargs}
        return named if len(named) == len(args) + len(kwargs) else None


ENTRIES: dict[str, Entry] = {}
