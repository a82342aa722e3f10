"""The lock around lazy imports and compilation."""

import os
import threading
from functools import cached_property
from typing import Any, TypeVar

Result = TypeVar("Result")

# A child forked halfway through an import or inside LLVM would inherit locks that nobody
# releases, so a fork waits for this one.
SETUP_LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=SETUP_LOCK.acquire,
        after_in_parent=SETUP_LOCK.release,
        after_in_child=SETUP_LOCK.release,
    )


class setup_property(cached_property[Result]):
    """A cached property that is computed under ``SETUP_LOCK``, and so by one thread only.

    Python 3.11's has a lock of its own, which deadlocks with this one and with a fork.
    """

    def __get__(self, instance: Any, owner: type[Any] | None = None) -> Result:  # type: ignore[override]
        with SETUP_LOCK:
            return super().__get__(instance, owner)
