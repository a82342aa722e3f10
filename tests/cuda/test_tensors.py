"""CUDA tensors, on two emulated GPUs that keep PyTorch's and CuPy's rules."""

import sys
import weakref
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import megarray
from megarray import devices
from megarray.dispatch import backends, calls
from megarray.dispatch.cache import forget_calls
from megarray.plans.base import Kernel
from tests.cuda.emulator import standin

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from tests.cuda.emulator import pytorch  # noqa: E402

STREAM = 0x5EED
X = np.arange(6, dtype="float32")


@pytest.fixture
def cupy(emulated):
    return sys.modules["cupy"]


@pytest.fixture
def cuda(cupy, machine):
    with standin.fresh_process(), pytorch.install(machine) as cuda:
        cuda.streams[1] = STREAM
        machine.events.clear()
        yield cuda


@pytest.fixture
def spy():
    """Runs `spy.run` in place of every kernel."""
    forget_calls()
    with mock.patch.object(backends, "select", lambda *args: Kernel("spy", spy.run)):
        yield (spy := mock.Mock())
    forget_calls()


def on_gpu(values, index=1):
    return torch.asarray(values).to(f"cuda:{index}")


def ones(*shape):
    return on_gpu(torch.ones(shape))


def launches(machine):
    return [(event.device, event.stream) for event in machine.events if event.kind == "launch"]


def waits(machine):
    return [event.name for event in machine.events if event.kind == "wait"]


def test_a_tensor_is_read_on_its_gpu_and_torchs_current_stream(cuda, machine):
    machine.contexts.add(0)
    total = megarray.sum(on_gpu(X)[::2])
    assert (total.device, total.shape, total.item()) == (torch.device("cuda:1"), (), 6)
    assert (launches(machine), waits(machine)) == ([(1, STREAM)], [])
    assert (machine.current.device, cuda.current_device()) == (0, 0)
    assert sys.modules["cupy"].cuda.get_current_stream(1).ptr == 0


def test_kernels_get_views_and_their_result_is_not_copied(cuda, spy):
    images, weight = ones(1, 2, 5, 5), ones(3, 2, 3, 3)
    result = megarray.conv2d(images, weight, torch.ones(3))
    out, _, *operands = spy.run.call_args.args
    assert [x.data.ptr for x in operands[:2]] == [images.data_ptr(), weight.data_ptr()]
    assert type(operands[2]) is np.ndarray  # a small operand may stay on the host
    assert result.data_ptr() == out.data.ptr
    assert (result.shape, result.dtype) == ((1, 3, 3, 3), torch.float32)


@pytest.mark.parametrize("kernels", [True, False])
def test_record_stream_protects_a_result(cuda, kernels):
    with megarray.config_context(kernels=kernels):
        results = megarray.sum(on_gpu(X)), megarray.matmul(ones(2, 3), ones(3, 2))
    for result in results:
        result.record_stream(None)
    assert cuda.recorded == [True, True]
    assert [result.tolist() for result in results] == [15, [[3, 3], [3, 3]]]


def test_an_empty_result_is_a_tensor_too(cuda):
    result = megarray.matmul(ones(0, 3), ones(3, 2))
    assert (result.shape, result.dtype, result.device.index) == ((0, 2), torch.float32, 1)


def test_scratch_goes_back_to_torch_as_soon_as_a_kernel_drops_it(cuda, cupy, spy, monkeypatch):
    def empty(*args, **kwargs):
        made.append(weakref.ref(tensor := pytorch.empty(*args, **kwargs)))
        return tensor

    def run(out, qparams, x):
        cupy.empty(1000, "float32")
        assert made[-1]() is None

    made, spy.run.side_effect = [], run
    monkeypatch.setattr(torch, "empty", empty)
    assert megarray.sum(on_gpu(X)).is_cuda


@pytest.mark.parametrize("fails", [False, True])
def test_a_stream_that_was_set_by_use_is_current_afterwards(cuda, cupy, machine, spy, fails):
    def run(out, qparams, x):
        x[::2].get()  # CuPy enters and leaves a stream here
        assert machine.stream == STREAM
        if fails:
            raise OverflowError

    spy.run.side_effect = run
    cupy.cuda.runtime.setDevice(1)
    stream = cupy.cuda.Stream().use()
    with pytest.raises(OverflowError) if fails else nullcontext():
        megarray.sum(on_gpu(X))
    assert cupy.cuda.get_current_stream() is stream and machine.current.allocator is None


def test_per_thread_default_streams_do_not_take_work_off_torchs_default(cuda, machine):
    machine.per_thread = True
    assert megarray.sum(on_gpu(X, 0)).item() == 15
    assert (launches(machine), waits(machine)) == ([(0, 0)], [])


def test_a_small_tensor_beside_a_cupy_array_is_ordered_before_and_after(cuda, machine):
    machine.per_thread = True
    inp = megarray.to_device(np.ones((1, 1, 1, 1), "float32"), "cuda:1")
    assert megarray.conv2d(inp, inp, ones(1)).get() == 2
    assert waits(machine) == [f"2 for {STREAM} of device 1", f"{STREAM} for 2 of device 1"]


def test_a_cupy_array_beside_a_large_tensor_is_ordered_before_and_after(cuda, machine):
    assert megarray.matmul(megarray.to_device(X, "cuda:1"), on_gpu(X)).item() == 55
    assert waits(machine) == [f"{STREAM} for 0 of device 1", f"0 for {STREAM} of device 1"]


@pytest.mark.parametrize("moves", [False, True])
def test_work_on_one_gpu_opens_no_context_on_another_and_keeps_torchs_gpu(cuda, machine, moves):
    x = torch.asarray(X) if moves else on_gpu(X)
    assert megarray.sum(x, device="cuda:1" if moves else None).item() == 15
    assert (machine.contexts, cuda.current_device()) == ({1}, 0)
    assert megarray.to_device(x, "cuda").device.index == 0


def test_every_step_of_a_packed_format_follows_the_stream_even_for_a_prepacked_weight(
    cuda, machine
):
    weight, streams, select = megarray.prepack(ones(4, 1, 3, 3, 4)), [], backends.select

    def recording(*args):
        run = select(*args).write
        return Kernel("spy", lambda *operands: streams.append(machine.stream) or run(*operands))

    forget_calls()
    with mock.patch.object(backends, "select", recording), megarray.config_context(kernels=False):
        for _ in range(2):
            result = megarray.conv2d(ones(1, 1, 5, 5, 4), weight, format="NCHW4")
            assert result.is_cuda and (pytorch.on_host(result) == 36).all()
    forget_calls()
    assert streams == [STREAM] * (4 + 3)


def test_the_device_switch_moves_tensors_and_gives_tensors(cuda):
    assert megarray.sum(torch.ones(3), device="cuda:1").is_cuda
    assert type(megarray.sum(ones(3), device="cpu")) is torch.Tensor
    assert megarray.to_device(torch.ones(3), "cuda:1").is_cuda
    levels = megarray.QuantizedArray(on_gpu(X.astype("int8")), megarray.qint8(1))
    assert type(megarray.to_device(levels, "cpu").values) is torch.Tensor


def test_a_prepacked_weight_is_a_copy_that_can_come_back_to_the_host(cuda):
    tensor = ones(3, 3)
    weight = megarray.prepack(tensor)
    tensor.zero_()
    weight.values.zero_()
    result = megarray.matmul(np.ones(3, "float32"), megarray.to_device(weight, "cpu"))
    assert type(result) is np.ndarray and result.tolist() == [3, 3, 3]


def test_large_operands_on_different_devices_are_an_error(cuda):
    with pytest.raises(ValueError, match="inp1 is on cuda:1 and inp2 is on cpu"):
        megarray.matmul(ones(3), torch.ones(3))


def test_a_gpu_that_cannot_be_used_is_a_device_error(cuda, monkeypatch):
    with pytest.raises(megarray.DeviceError, match="has 2 GPU"):
        megarray.sum(torch.ones(3), device="cuda:2")
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        with pytest.raises(megarray.DeviceError, match="this PyTorch has no CUDA"):
            megarray.sum(torch.ones(3), device="cuda")
        assert megarray.sum(torch.ones(3), device="auto").is_cpu
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(calls.gpu, "array_type", None)
    devices.forget_gpus()
    with pytest.raises(megarray.DeviceError, match=r"CuPy cannot be imported.*pip install"):
        megarray.sum(ones(3))


@pytest.fixture
def long_road(cuda, machine):
    """GPU 1 is current, and has run a call."""
    machine.set_device(1)
    megarray.sum(ones(2))
    with mock.patch.object(calls, "_call_anywhere", wraps=calls._call_anywhere) as spy:
        yield spy


def test_a_repeated_call_is_flat_and_keeps_torchs_stream_and_memory(cuda, cupy, machine, long_road):
    inp, weight = ones(1, 16, 4, 4), megarray.prepack(ones(16, 16, 3, 3))
    megarray.conv2d(inp, weight, [1.0] * 16)
    own, tensors = cupy.cuda.Stream().use(), len(cuda.storages)
    long_road.reset_mock()
    machine.events.clear()
    result = megarray.conv2d(inp, weight, [1.0] * 16)
    assert not long_road.called and (pytorch.on_host(result) == 145).all()
    assert {event.stream for event in machine.events} == {STREAM}
    assert cupy.cuda.get_current_stream() is own and machine.current.allocator is None
    result.record_stream(None)
    assert cuda.recorded == [True] and len(cuda.storages) == tensors + 2  # with the patches


def test_a_repeated_call_writes_a_tensor_in_place(long_road):
    x, out = on_gpu(X.reshape(2, 3)), ones(2)
    megarray.sum(x, 1)
    long_road.reset_mock()
    version = out._version
    assert megarray.sum(x, 1, out=out) is out and not long_road.called
    assert out.tolist() == [3, 12] and out._version > version
    with pytest.raises(ValueError, match="out overlaps inp"):
        megarray.sum(x, 1, out=x[0, :2])
    with pytest.raises(TypeError, match="out must be the kind of array"):
        megarray.sum(x, 1, out=megarray.to_device(X[:2], "cuda:1"))


def test_a_repeated_call_leaves_unusual_tensors_to_the_long_road(long_road, machine):
    assert megarray.interop.pytorch.gpu_view(torch._neg_view(ones(2))) is None
    assert megarray.interop.pytorch.gpu_view(ones(2).requires_grad_()) is None
    assert megarray.sum(on_gpu(X[:2], 0)).device.index == 0
    assert long_road.call_count == 1


def test_a_repeated_call_is_still_refused_in_a_trace(long_road, monkeypatch):
    x = ones(2)
    monkeypatch.setattr(torch._C, "_is_tracing", lambda: True)
    with pytest.raises(TypeError, match="being traced"):
        megarray.sum(x)
