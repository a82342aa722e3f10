"""Share PyTorch's threads, since two pools that both spin between calls halve each other."""

import ctypes
import os
import sys
from functools import cache

import torch

from megarray import config

_IMPORTED_BY = os.getpid()


@cache
def _functions() -> tuple[int, int] | None:
    """GNU's OpenMP interface, which LLVM's and Intel's libraries have too."""
    if sys.platform != "linux" or not torch.backends.openmp.is_available():
        return None
    library = ctypes.CDLL(torch._C.__file__)  # A search in it covers the libraries that it needs.
    try:
        found = library.GOMP_parallel, library.omp_get_thread_num
    except AttributeError:
        return None
    parallel, thread_number = (ctypes.cast(x, ctypes.c_void_p).value or 0 for x in found)
    return parallel, thread_number


def pytorch_team() -> tuple[int, int] | None:
    """A value for ``config.OPENMP``. OpenMP hangs in a forked child, so that has none."""
    is_enough = torch.get_num_threads() >= config.current().threads
    return _functions() if is_enough and os.getpid() == _IMPORTED_BY else None
