"""The form of pickles, which every later release must open.

A pickle is a call of a name in ``megarray`` itself on arrays and plain data. It holds no module
path, attribute name or packed form, all of which are free to change.
"""

import copyreg
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from megarray.quantized import QuantizedArray, QuantizedType


def pickle_as(kind: type, maker: Callable[..., Any], arguments: Callable[[Any], Any]) -> None:
    """Store each ``x`` of ``kind`` as ``megarray.<maker>(*arguments(x))``."""
    maker.__module__ = "megarray"
    copyreg.pickle(kind, lambda x: (maker, arguments(x)))


pickle_as(
    QuantizedType, QuantizedType, attrgetter("name", "scale", "zero_point", "axis", "rounding")
)
pickle_as(QuantizedArray, QuantizedArray, attrgetter("values", "qtype"))
