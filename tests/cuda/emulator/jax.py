"""JAX arrays on the emulated GPUs, with the rules of `jax/_src/array.py` and `dlpack.py`."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from tests.cuda.emulator import standin

STREAM = 0x1A5  # JAX works on a stream of its own, whose handle it keeps to itself.
_from_dlpack, _asarray = jnp.from_dlpack, jnp.asarray


class GpuArray(jax.Array):
    dtype = property(lambda self: self.host.dtype)
    shape = property(lambda self: self.host.shape)
    device = property(lambda self: None)

    def __init__(self, host, number):
        self.host, self.number = host, number

    def __array__(self, dtype=None, copy=None):
        return self.host.copy()

    def __dlpack_device__(self):
        return standin.DLPACK_CUDA, self.number

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == (1, 0):
            return self.host.copy().__dlpack__(max_version=max_version)
        if stream is None:
            raise RuntimeError("Unsupported device in DLTensor.")  # NumPy's words
        standin.machine.log("wait", f"{stream} for {STREAM} of device {self.number}")
        return SimpleNamespace(host=self.host, device=self.number)

    def block_until_ready(self):
        standin.machine.log("sync", "jax")
        return self


GpuArray.__abstractmethods__ = frozenset()


def upload(values, number=0):
    with standin.viewing(number):
        return GpuArray(standin.wrapped(np.array(values)).host, number)


def from_dlpack(x):
    """It narrows 64-bit types without a word."""
    if x.__dlpack_device__()[0] != standin.DLPACK_CUDA:
        return _from_dlpack(x)
    capsule = x.__dlpack__(stream=STREAM)
    dtype = jax.dtypes.canonicalize_dtype(capsule.host.dtype)
    return GpuArray(capsule.host.astype(dtype, copy=False), capsule.device)


def asarray(x, copy=None, **options):
    if type(x) is not GpuArray:
        return _asarray(x, copy=copy, **options)
    return upload(x.host, x.number) if copy else x
