"""CUDA tensors on the emulated machine: real CPU tensors over its memory, with PyTorch's rules."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.cuda.emulator import standin
from tests.cuda.emulator.machine import LEGACY, PER_THREAD

cuda = None  # set by `install`
DLPACK_CUDA = 2
_empty = torch.empty


def on_host(tensor):
    """A NumPy view of a tensor's memory, wherever the tensor says that it is."""
    return tensor.as_subclass(torch.Tensor).detach().numpy()


class CudaTensor(torch.Tensor):
    is_cpu, is_cuda = False, True

    def numpy(self):
        raise TypeError("can't convert a CUDA tensor to numpy")

    def data_ptr(self):
        machine = standin.machine
        return machine.base + machine.memory.offset(on_host(self)) if self.numel() else 0

    def clone(self):
        return cuda.upload(on_host(self), self.device.index)

    def record_stream(self, stream):
        """Does nothing for memory that PyTorch's allocator did not hand out itself."""
        cuda.recorded.append(self.untyped_storage()._cdata in cuda.storages)

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device.index

    def __dlpack__(self, *, stream):
        if self.device.index != cuda.current_device():
            raise BufferError("Can't export tensors on a different CUDA device index.")
        if stream == PER_THREAD:
            raise BufferError("per-thread default stream is not supported.")
        own, reader = cuda.current_stream().cuda_stream, 0 if stream == LEGACY else stream
        if reader not in (-1, own):
            standin.machine.log("wait", f"{reader} for {own} of device {self.device.index}")
        return to_dlpack(self)


KINDS = [type("CudaTensor", (CudaTensor,), {"device": torch.device("cuda", i)}) for i in range(2)]


def to_dlpack(tensor):
    """A capsule, whose making orders no stream after another."""
    return SimpleNamespace(host=on_host(tensor), device=tensor.device.index)


def from_dlpack(array):
    return torch.from_numpy(array.host).as_subclass(KINDS[array.device.id])


def empty(*shape, dtype=None, device=None):
    if device is None or torch.device(device).type != "cuda":
        return _empty(*shape, dtype=dtype, device=device)
    return cuda.upload(_empty(*shape, dtype=dtype).numpy(), torch.device(device).index)


def to(tensor, device):
    device = torch.device(device)
    if device == tensor.device:
        return tensor
    if device.type == "cpu":
        return torch.from_numpy(on_host(tensor).copy())
    return cuda.upload(on_host(tensor), device.index)


class Cuda:
    """`torch.cuda` for one thread."""

    def __init__(self, machine):
        self.machine, self.streams = machine, [0] * machine.devices
        self.target = None  # the current GPU while going back to it would open a context
        self.storages = {}  # by address, and kept so that no other storage gets that address
        self.recorded = []  # for each `record_stream`, whether it took effect

    def is_available(self):
        return True

    def device_count(self):
        return self.machine.devices

    def current_device(self):
        return self.machine.current.device if self.target is None else self.target

    def current_stream(self, device=None):
        handle = self.streams[self.current_device() if device is None else device]
        return SimpleNamespace(cuda_stream=handle)

    @contextmanager
    def device(self, index):
        before, self.target = self.current_device(), None
        if index != self.machine.current.device:
            self.machine.set_device(index)
        try:
            yield
        finally:
            if before in self.machine.contexts:
                self.machine.set_device(before)
            elif before != self.machine.current.device:
                self.target = before

    def upload(self, values, index):
        with self.device(index):
            memory = self.machine.allocate(max(values.nbytes, 1))
        array = np.ndarray(values.shape, values.dtype, memory)
        array[...] = values
        tensor = torch.from_numpy(array).as_subclass(KINDS[index])
        self.storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return tensor


@contextmanager
def install(machine):
    """Give PyTorch the GPUs of `machine`, on which the stand-in for CuPy must be installed."""
    global cuda
    cuda = Cuda(machine)
    with pytest.MonkeyPatch.context() as patch:
        for name in "is_available", "device_count", "current_device", "current_stream", "device":
            patch.setattr(torch.cuda, name, getattr(cuda, name))
        patch.setattr(torch, "empty", empty)
        patch.setattr(torch, "from_dlpack", from_dlpack)
        patch.setattr(torch.utils.dlpack, "to_dlpack", to_dlpack)
        patch.setattr(torch.Tensor, "to", to)
        yield cuda
