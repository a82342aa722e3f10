"""The device switch, streams, and what crosses between host and GPU, on two emulated GPUs."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest

import megarray
from megarray import DeviceError, QuantizedArray, config_context, prepack, qint8, to_device
from megarray.dispatch.cache import forget_calls
from tests.cuda.emulator import standin
from tests.support.arrays import random
from tests.support.calls import case, cases_of
from tests.support.calls.warp import shift
from tests.support.compare import assert_matches

X = np.arange(6, dtype="float32")


@pytest.fixture
def cupy(emulated):
    emulated.machine.events.clear()
    return sys.modules["cupy"]


@pytest.fixture
def fresh(emulated):
    with standin.fresh_process() as machine:
        yield machine


def logged(machine, action):
    machine.events.clear()
    action()
    return list(machine.events)


def kinds(machine, action):
    return [event.kind for event in logged(machine, action)]


@pytest.mark.parametrize(("device", "number"), [("cuda", 0), ("cuda:1", 1), ("auto", 0)])
def test_inputs_move_to_the_device_and_the_result_stays(cupy, machine, device, number):
    total = megarray.sum(X, device=device)
    assert (total.device.id, total.get()) == (number, 15)
    assert machine.current.device == 0


def test_the_keyword_wins_over_the_context(cupy):
    with config_context(device="cuda:1"):
        assert megarray.sum(X).device.id == 1
        assert megarray.sum(X, device="cuda:0").device.id == 0
        assert isinstance(megarray.sum(to_device(X, "cuda"), device="cpu"), np.ndarray)


def test_a_context_is_for_its_own_thread(cupy):
    results = []
    with config_context(device="cuda"):
        thread = threading.Thread(target=lambda: results.append(megarray.sum(X)))
        thread.start()
        thread.join()
    assert isinstance(results[0], np.ndarray)


def test_plain_cuda_is_the_current_gpu_and_touches_no_other(cupy, machine, fresh):
    with cupy.cuda.Device(1):
        events = logged(machine, lambda: megarray.sum(X, device="cuda"))
    assert {event.device for event in events} == {1}


def test_work_runs_where_the_data_is(cupy, machine):
    x = to_device(X, "cuda:1")
    assert [(e.kind, e.device) for e in logged(machine, lambda: megarray.sum(x))] == [("launch", 1)]


def test_a_gpu_that_does_not_exist(cupy):
    with pytest.raises(DeviceError, match=r"sum: device='cuda:2' is not usable: .* has 2 GPU"):
        megarray.sum(X, device="cuda:2")


@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_large_operands_on_two_devices_are_an_error(cupy, other):
    with pytest.raises(ValueError, match=f"inp1 is on cuda:0 and inp2 is on {other}"):
        megarray.matmul(to_device(X, "cuda"), to_device(X, other))


def test_a_strided_array_moves_between_gpus_in_stream_order(cupy, machine):
    x = to_device(X, "cuda:0")[::2]
    assert to_device(x, "cuda:0") is x
    events = logged(machine, lambda: to_device(x, "cuda:1"))
    assert [event[:3] for event in events] == [
        ("wait", "0 for 0 of device 0", 1),
        ("wait", "0 for 0 of device 1", 0),
    ]
    moved = to_device(x, "cuda:1")
    assert moved.device.id == 1
    assert_matches(moved, X[::2])


@pytest.mark.parametrize("kernels", [True, False])
def test_the_first_work_on_another_gpu_leaves_the_current_one(cupy, fresh, kernels):
    with config_context(kernels=kernels):
        assert megarray.sum(X, device="cuda:1").device.id == 1
    assert cupy.cuda.runtime.getDevice() == megarray.sum(X, device="cuda").device.id == 0


def test_work_on_the_current_gpu_opens_no_context_on_another(cupy, fresh):
    cupy.cuda.runtime.setDevice(1)
    x = to_device(X, "cuda:1")
    assert to_device(megarray.sum(X, device="cuda"), "cpu") == 15
    assert megarray.sum(x[::2], device="cpu") == 6
    QuantizedArray(to_device(np.ones(3, "int8"), "cuda:1"), megarray.qint4(1))
    prepack(x)
    assert fresh.contexts == {1}


def test_a_busy_current_gpu_does_not_fail_work_on_another(cupy, fresh, monkeypatch):
    def set_device(index):
        if index == 0:
            raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")
        fresh.set_device(index)

    monkeypatch.setattr(cupy.cuda.runtime, "setDevice", set_device)
    assert megarray.sum(X, device="cuda:1").get() == 15


def test_a_gpu_that_is_in_use_stays_the_current_one(cupy, fresh):
    to_device(X, "cuda:0")

    def work():
        return megarray.sum(X, device="cuda:1").device.id, cupy.cuda.runtime.getDevice()

    with ThreadPoolExecutor() as pool:
        assert work() == pool.submit(work).result() == (1, 0)


def test_a_download_waits_for_the_stream_of_its_own_gpu_and_leaves_it_in_use(cupy, fresh):
    x = to_device(X, "cuda:1")[::2]
    streams = []
    for device in 1, 0:
        cupy.cuda.runtime.setDevice(device)
        streams.append(cupy.cuda.Stream().use())
    assert logged(fresh, lambda: to_device(x, "cpu")) == [("sync", "", 1, streams[0].ptr)]
    assert [cupy.cuda.get_current_stream(device) for device in (1, 0)] == streams


def test_a_gpu_that_was_full_at_first_works_once_it_has_room(cupy, fresh):
    fresh.full = True
    with pytest.raises(DeviceError, match=r"sum: device='cuda' .*Out of memory") as caught:
        megarray.sum(X, device="cuda")
    assert "pip install" not in str(caught.value)
    assert type(megarray.sum(X, device="auto")) is np.ndarray
    fresh.full = False
    assert [megarray.sum(X, device=name).get() for name in ("cuda", "auto")] == [15, 15]


def test_a_broken_installation_is_probed_once(cupy, fresh, monkeypatch):
    monkeypatch.setattr(cupy, "arange", mock.Mock(side_effect=RuntimeError("no libnvrtc")))
    assert {type(to_device(X, "auto")) for _ in range(3)} == {np.ndarray}
    assert cupy.arange.call_count == 1


def test_a_dask_chunk_does_not_lose_its_mask_on_the_way_to_a_gpu(cupy):
    da = pytest.importorskip("dask.array")
    hidden = da.ones(4, chunks=2).map_blocks(np.ma.masked_equal, 1, meta=np.empty(0))
    with pytest.raises(TypeError, match="to_device: x is a masked array"):
        to_device(hidden, "cuda").compute(scheduler="synchronous")


def test_kernels_false_launches_none_of_ours(cupy, machine):
    x = to_device(X, "cuda")
    with config_context(kernels=False):
        assert kinds(machine, lambda: megarray.sum(x)) == []
        assert megarray.sum(x).get() == 15


def test_show_config_names_the_gpus(cupy, capsys):
    megarray.show_config()
    assert "Emulated GPU, Emulated GPU" in capsys.readouterr().out


@pytest.mark.parametrize("name", cases_of(4))
def test_a_repeated_call_only_launches_on_the_current_stream(cupy, emulated, machine, name):
    call = case(name).map_operands(emulated.put)

    def run():
        getattr(megarray, call.op)(*call.args, **call.kwargs)

    with machine.dry_run(), cupy.cuda.Stream() as stream:
        first, again = logged(machine, run), logged(machine, run)
    assert {event.stream for event in first + again} <= {stream.ptr}
    assert call.may_sync or "sync" not in {event.kind for event in first + again}
    assert "upload" not in {event.kind for event in again}


def test_ever_changing_matrices_need_no_upload(cupy, machine, rng):
    image = to_device(random(rng, (9, 9, 3), "uint8"), "cuda")
    megarray.warp_affine(image, [shift(0)] * 32, 4)
    assert kinds(machine, lambda: megarray.warp_affine(image, [shift(1)] * 32, 4)) == ["launch"]


def test_a_host_bias_is_uploaded_again_only_when_it_changes(cupy, machine):
    inp, weight = (to_device(np.ones((1, 1, 1, 1), "float32"), "cuda") for _ in range(2))
    bias = np.ones(1, "float32")
    assert megarray.conv2d(inp, weight, bias).get() == 2
    assert kinds(machine, lambda: megarray.conv2d(inp, weight, bias)) == ["launch"]
    bias[0] = 5
    assert megarray.conv2d(inp, weight, bias).get() == 6


def test_each_stream_makes_its_own_tables(cupy, machine):
    x, qtype = to_device(X, "cuda"), qint8(X + 1, axis=0)
    megarray.quantize(x, qtype)
    with cupy.cuda.Stream():
        assert kinds(machine, lambda: megarray.quantize(x, qtype)) == ["upload", "launch"]
    assert kinds(machine, lambda: megarray.quantize(x, qtype)) == ["launch"]


def test_a_prepacked_weight_is_uploaded_and_packed_once(cupy, machine, rng):
    a, b = random(rng, (8, 32), "int8"), random(rng, (32, 12), "int8")
    left, right = to_device(a, "cuda"), prepack(b)

    def multiply():
        return megarray.matmul(left, right, device="cuda")

    assert kinds(machine, multiply) == ["upload", "launch", "gemm"]
    assert kinds(machine, multiply) == ["gemm"]
    assert_matches(multiply(), a.astype("int32") @ b)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("per_thread", [False, True])
def test_no_stream_reads_what_another_uploaded(cupy, machine, kernels, per_thread):
    """A weight and its scales. Every thread's default stream has the same handle."""
    left = QuantizedArray(to_device(np.ones((4, 16), "int8"), "cuda"), qint8(1))
    right = prepack(QuantizedArray(np.ones((16, 6), "int8"), qint8(X + 1, axis=1)))

    def uploads(stream):
        with stream, config_context(device="cuda", kernels=kernels):
            multiply = partial(megarray.matmul, left, right, out_dtype="float32")
            return [kinds(machine, multiply).count("upload") for _ in range(2)]

    forget_calls()
    streams = [cupy.cuda.Stream(ptds=per_thread) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        assert uploads(streams[0]) == pool.submit(uploads, streams[1]).result() == [2, 0]


@pytest.mark.parametrize("kernels", [True, False])
def test_pinned_operands_have_been_read_when_a_call_returns(cupy, machine, monkeypatch, kernels):
    inp, weight = np.ones((1, 1, 160, 160), "float32"), np.ones((1, 1, 1, 1), "float32")
    bias = np.ones_like(inp)  # too large to be remembered
    with config_context(device="cuda", kernels=kernels):
        assert "sync" not in kinds(machine, lambda: megarray.conv2d(inp, weight, bias))
        monkeypatch.setattr(machine, "pinned", [inp, weight, bias])
        assert_matches(megarray.conv2d(inp, weight, bias), inp + bias)


def test_a_forked_child_finds_that_it_has_lost_the_gpu(cupy, monkeypatch):
    def broken():
        raise RuntimeError("cudaErrorInitializationError")

    def child():
        monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", broken)
        assert type(to_device(X, "auto")) is np.ndarray

    assert to_device(X, "auto").device.id == 0
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
