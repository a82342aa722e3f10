"""CUDA tensors, on stand-ins for a machine with two GPUs that keep PyTorch's and CuPy's rules."""

import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import array_api_compat
import numpy as np
import pytest

import megarray
from megarray import devices
from megarray.dispatch import backends
from megarray.dispatch import calls as dispatch
from megarray.plans.base import Kernel
from megarray.prepacked import unpacked

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

TORCH_STREAMS = {0: 0, 1: 0x5EED}


class OnGpu(torch.Tensor):
    is_cpu, is_cuda = False, True
    device = torch.device("cuda:1")


class CupyArray(SimpleNamespace):
    def __init__(self, host, gpu):
        device = SimpleNamespace(id=gpu)
        super().__init__(host=host, shape=host.shape, dtype=host.dtype, device=device)


class Machine:
    """Each library's current device and CuPy's current stream, and a log of kernel launches."""

    def __init__(self):
        self.torch_gpu, self.cupy_gpu, self.stream, self.launches = 0, 0, None, []

    @contextmanager
    def setting(self, name, value):
        with mock.patch.object(self, name, value):
            yield

    def to(self, tensor, device):
        assert device in ("cpu", "cuda:1")
        return tensor.as_subclass(torch.Tensor if device == "cpu" else OnGpu)

    def to_cupy(self, tensor):
        assert not tensor.requires_grad and tensor.device.index == self.torch_gpu == self.cupy_gpu
        return CupyArray(tensor.as_subclass(torch.Tensor).numpy(), self.cupy_gpu)

    def to_torch(self, array):
        assert self.stream == TORCH_STREAMS[array.device.id], "CuPy would wait for another stream"
        return torch.from_numpy(array.host).as_subclass(OnGpu)

    def from_external(self, stream):
        version, handle = stream.__cuda_stream__()
        assert version == 0
        return self.setting("stream", handle)

    def select(self, plan, place, threads, kernels):
        def run(*operands):
            out = np.zeros(plan.out_shape, plan.out_dtype)
            operands = list(map(unpacked, operands))
            self.launches.append(
                SimpleNamespace(gpu=self.cupy_gpu, stream=self.stream, operands=operands, out=out)
            )
            return out if place == devices.HOST else CupyArray(out, place.device)

        return Kernel("spy", run)


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    cuda = SimpleNamespace(
        Device=partial(machine.setting, "cupy_gpu"),
        Stream=SimpleNamespace(from_external=machine.from_external),
        get_current_stream=lambda gpu: SimpleNamespace(ptr=machine.stream),
        runtime=SimpleNamespace(getDevice=lambda: machine.cupy_gpu, streamPerThread=2),
    )
    cupy = SimpleNamespace(cuda=cuda, from_dlpack=machine.to_cupy, ndarray=CupyArray)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    for owner, name, stand_in in [
        (array_api_compat, "is_cupy_array", lambda x: isinstance(x, CupyArray)),
        (devices, "cuda_problem", lambda index=0: None),
        (backends, "select", machine.select),
        (torch, "from_dlpack", machine.to_torch),
        (torch.Tensor, "to", lambda tensor, device: machine.to(tensor, device)),
        (torch.cuda, "is_available", lambda: True),
        (torch.cuda, "device", partial(machine.setting, "torch_gpu")),
        (torch.cuda, "current_stream", lambda i: SimpleNamespace(cuda_stream=TORCH_STREAMS[i])),
    ]:
        monkeypatch.setattr(owner, name, stand_in)
    dispatch.prepared.cache_clear()
    yield machine
    dispatch.prepared.cache_clear()


def on_gpu(*shape):
    return torch.ones(shape).as_subclass(OnGpu)


def test_kernels_get_views_on_the_tensors_gpu_and_torchs_current_stream(machine):
    images, weight = on_gpu(1, 2, 5, 5), on_gpu(3, 2, 3, 3)
    result = megarray.conv2d(images, weight, torch.ones(3))
    (launch,) = machine.launches
    assert (launch.gpu, launch.stream) == (1, TORCH_STREAMS[1])
    assert launch.operands[0].host.ctypes.data == images.data_ptr()
    assert launch.operands[1].host.ctypes.data == weight.data_ptr()
    assert type(launch.operands[2]) is np.ndarray  # a small operand may stay on the host
    assert result.is_cuda and result.data_ptr() == launch.out.ctypes.data
    assert (machine.cupy_gpu, machine.torch_gpu, machine.stream) == (0, 0, None)


def test_every_step_of_a_packed_format_follows_the_stream_even_for_a_prepacked_weight(machine):
    weight = megarray.prepack(on_gpu(4, 1, 3, 3, 4))
    for _ in range(2):
        assert megarray.conv2d(on_gpu(1, 1, 5, 5, 4), weight, format="NCHW4").is_cuda
    assert [launch.stream for launch in machine.launches] == [TORCH_STREAMS[1]] * (4 + 3)


def test_the_device_switch_moves_tensors_and_gives_tensors(machine):
    assert megarray.sum(torch.ones(3), device="cuda:1").is_cuda
    assert type(megarray.sum(on_gpu(3), device="cpu")) is torch.Tensor
    assert megarray.to_device(torch.ones(3), "cuda:1").is_cuda
    levels = megarray.quantize(on_gpu(3), megarray.qint8(1))
    assert type(megarray.to_device(levels, "cpu").values) is torch.Tensor


def test_a_prepacked_weight_can_come_back_to_the_host(machine):
    weight = megarray.to_device(megarray.prepack(on_gpu(3, 3)), "cpu")
    assert type(megarray.matmul(np.ones(3, "float32"), weight)) is np.ndarray
    assert type(machine.launches[0].operands[1]) is np.ndarray


def test_large_operands_on_different_devices_are_an_error(machine):
    with pytest.raises(ValueError, match="inp1 is on cuda:1 and inp2 is on cpu"):
        megarray.matmul(on_gpu(3), torch.ones(3))


def test_a_missing_cupy_or_a_torch_without_cuda_is_a_device_error(machine, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(megarray.DeviceError, match="this PyTorch has no CUDA"):
        megarray.sum(torch.ones(3), device="cuda")
    assert megarray.sum(torch.ones(3), device="auto").is_cpu
    monkeypatch.setattr(devices, "cuda_problem", lambda index=0: "CuPy cannot be imported")
    with pytest.raises(megarray.DeviceError, match=r"CuPy cannot be imported.*pip install"):
        megarray.sum(on_gpu(3))
