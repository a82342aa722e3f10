"""JAX arrays on a GPU, which the stand-in models."""

import sys

import numpy as np
import pytest

import megarray
from megarray import devices

jax = pytest.importorskip("jax", reason="JAX is not installed")

from tests.cuda.emulator.jax import STREAM, GpuArray, asarray, from_dlpack, upload  # noqa: E402

X = np.arange(8, dtype="float32").reshape(2, 4)


@pytest.fixture(autouse=True)
def jax_has_gpus(emulated, monkeypatch):
    monkeypatch.setattr(jax.numpy, "from_dlpack", from_dlpack)
    monkeypatch.setattr(jax.numpy, "asarray", asarray)


def events(machine):
    return [(event.kind, event.name if event.kind == "wait" else "") for event in machine.events]


@pytest.mark.parametrize("number", [0, 1])
def test_a_call_runs_on_the_array_s_gpu_between_jax_s_own_work(machine, number):
    megarray.sum(x := upload(X, number), 1)
    machine.events.clear()
    total = megarray.sum(x, 1)
    assert (type(total), total.number, total.host.tolist()) == (GpuArray, number, [6, 22])
    found = events(machine)
    assert found[0] == ("wait", f"1 for {STREAM} of device {number}")
    assert [kind for kind, _ in found[2:]] == ["launch", "sync", "wait", "sync"]
    assert {event.device for event in machine.events} == {number} and machine.current.device == 0


def test_a_named_device_moves_the_work_and_the_result():
    x = upload(X)
    assert megarray.sum(x, 1, device="cuda:1").number == 1
    total = megarray.sum(x, 1, device="cpu")
    assert total.device.platform == "cpu" and total.tolist() == [6, 22]
    assert megarray.to_device(x, "cpu").tolist() == X.tolist()
    assert megarray.to_device(x, "cuda") is x
    assert megarray.sum(jax.numpy.asarray(X), 1, device="cuda").get().tolist() == [6, 22]


def test_an_operand_beside_a_cupy_array_has_been_read_when_the_call_returns(machine):
    inp = megarray.to_device(np.ones((1, 1, 1, 1), "float32"), "cuda")
    result = megarray.conv2d(inp, inp, upload(np.ones(1, "float32")))
    assert [event.kind for event in machine.events[-2:]] == ["launch", "sync"]
    assert result.get() == 2


def test_a_prepacked_weight_is_a_copy_on_its_gpu():
    weight = megarray.prepack(source := upload(X.T.copy()))
    source.host[...] = 0
    assert megarray.matmul(upload(X), weight).host.tolist() == (X @ X.T).tolist()


def test_a_wide_result_is_never_narrowed_silently():
    x = upload(np.full(3, 2**31 - 1, "int32"))
    with pytest.raises(TypeError, match="the result is int64"):
        megarray.sum(x)
    with jax.enable_x64(True):
        assert megarray.sum(x).host == 3 * (2**31 - 1)


def test_misuse_is_a_clear_error(monkeypatch):
    x = upload(X)
    with pytest.raises(TypeError, match="out is a GpuArray, which is immutable"):
        megarray.sum(x, 1, out=upload(X[:, 0]))
    with pytest.raises(ValueError, match="inp1 is on cuda:0 and inp2 is on cpu"):
        megarray.matmul(x, X.T)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", None)
        devices.forget_gpus()
        with pytest.raises(megarray.DeviceError, match="CuPy cannot be imported"):
            megarray.sum(x)
    devices.forget_gpus()
