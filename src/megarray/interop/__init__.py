"""One ``Adapter`` for each kind of array. Only this package knows how the kinds differ."""

from megarray.interop.abstract import Abstract
from megarray.interop.adapter import Adapter
from megarray.interop.kinds import SEQUENCES, accept, adapter_of, from_sequence, on_host

__all__ = ["SEQUENCES", "Abstract", "Adapter", "accept", "adapter_of", "from_sequence", "on_host"]
