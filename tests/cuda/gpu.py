"""A `Path` to CuPy, real or emulated, that keeps each array's strides and alignment."""

import sys

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

import megarray
from tests.support.kernels import ran
from tests.support.paths import CudaPath


def view_of(buffer, offset, shape, dtype, strides=None):
    """An array at any byte of a device array."""
    return sys.modules["cupy"].ndarray(shape, dtype, buffer.data + offset, strides)


class Gpu(CudaPath):
    def __init__(self, machine=None):
        self.machine = machine  # None on real hardware

    def upload(self, array):
        """The array's memory has nothing before or after it, so that any overrun is reported."""
        if not array.size or not array.dtype.isnative:
            return super().upload(array)
        low, high = byte_bounds(array)
        skew = array.itemsize * (not array.flags.aligned)  # CuPy's own kernels need whole elements
        host = np.zeros((skew + high - low) // array.itemsize, array.dtype)
        offset = skew + array.ctypes.data - low
        as_strided(host[offset // array.itemsize :], array.shape, array.strides)[...] = array
        return view_of(super().upload(host), offset, array.shape, array.dtype, array.strides)

    def rehearse(self, calls):
        """Learn which kernels `calls` launch, so that the emulator can build them together."""
        if self.machine:
            with self.machine.dry_run():
                for call in calls:
                    call.run(self)

    def check_kernel(self, call, kernel):
        """Check a call against the reference, and that a kernel whose name starts so ran it."""
        with ran() as names:
            result = call.check(self)
        assert any(name.startswith(kernel) for name in names), names
        return result


class HostToGpu(Gpu):
    """Operands stay in their host memory, which megarray itself has to upload."""

    def put(self, x):
        return x

    def context(self):
        return megarray.config_context(device="cuda")
