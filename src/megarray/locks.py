"""The locks around lazy imports and compilation."""

import os
import threading
from functools import cached_property
from typing import Any, TypeVar

Result = TypeVar("Result")

# A child forked halfway through an import or inside LLVM would inherit locks that nobody
# releases, so a fork waits for this one.
SETUP_LOCK = threading.RLock()
# A caller that is interrupted lets go of SETUP_LOCK while LLVM's thread goes on, so that thread
# holds this one.
LLVM_LOCK = threading.RLock()

# A fork runs the last handler first, and so takes the two in the order that a compilation does.
if hasattr(os, "register_at_fork"):
    for _lock in LLVM_LOCK, SETUP_LOCK:
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


class setup_property(cached_property[Result]):
    """A cached property that is computed under ``SETUP_LOCK``, and so by one thread only.

    Python 3.11's has a lock of its own, which deadlocks with this one and with a fork.
    """

    def __get__(self, instance: Any, owner: type[Any] | None = None) -> Result:  # type: ignore[override]
        with SETUP_LOCK:
            return super().__get__(instance, owner)
