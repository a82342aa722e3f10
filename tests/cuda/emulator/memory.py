"""The memory that the tests share with the runner, with gaps that no kernel may touch."""

import ctypes
import mmap
import os
import weakref

import numpy as np
from numpy.lib.array_utils import byte_bounds

SIZE = 1 << 35  # pages cost nothing until they are written
ALIGNMENT = 512
GAP = 4096
MOST_SCRAMBLED = 1 << 26


class Memory:
    def __init__(self):
        self.descriptor = ctypes.CDLL(None).memfd_create(b"gpu", 0)  # conda's ``os`` lacks it
        os.ftruncate(self.descriptor, SIZE)
        self.map = mmap.mmap(self.descriptor, SIZE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.map))
        self.sizes = {}  # of the live allocations, by offset

    def allocate(self, size, rubbish):
        """Bytes that hold any `rubbish`, and that are freed with the last array over them."""
        start = GAP
        for other, other_size in sorted(self.sizes.copy().items()):
            if start + size + GAP <= other:
                break
            start = other + other_size + GAP + -other_size % ALIGNMENT
        owner = (ctypes.c_char * size).from_buffer(self.map, start)
        self.sizes[start] = size
        weakref.finalize(owner, self.free, start).atexit = False
        array = np.frombuffer(owner, np.uint8)
        if rubbish is not None:
            array[:MOST_SCRAMBLED] = rubbish
        return array

    def free(self, start):
        size = self.sizes.pop(start)
        if size > MOST_SCRAMBLED:
            first = start + -start % mmap.PAGESIZE
            self.map.madvise(mmap.MADV_REMOVE, first, size - 2 * mmap.PAGESIZE)

    def offset(self, array):
        return array.ctypes.data - self.address

    def holds(self, array):
        return 0 <= self.offset(array) < SIZE

    def start_of(self, offset):
        """The offset of the allocation that `offset` is in."""
        return max(start for start in self.sizes.copy() if start <= offset)

    def view(self, offset, shape, dtype, strides=None):
        """An array over bytes that must all be in one allocation."""
        array = np.ndarray(shape, dtype, self.map, offset, strides)
        low, high = (bound - self.address for bound in byte_bounds(array))
        assert any(a <= low and high <= a + size for a, size in self.sizes.copy().items()), (
            "an access outside any array"
        )
        return array
