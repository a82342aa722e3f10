"""The lock around lazy imports and compilation."""

import os
import threading

# A child forked halfway through an import or inside LLVM would inherit locks that nobody
# releases, so a fork waits for this one.
SETUP_LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=SETUP_LOCK.acquire,
        after_in_parent=SETUP_LOCK.release,
        after_in_child=SETUP_LOCK.release,
    )
