"""Streams, memory and contexts on a real GPU, where the emulator only follows our reading."""

import pytest

import megarray
from tests.support.process import run_python

SIZE = 1 << 26  # filling this takes far longer than launching the next kernel


@pytest.fixture
def cupy(request):
    if request.config.getoption("--device") != "cuda":
        pytest.skip("needs a GPU: pass --device cuda")
    return pytest.importorskip("cupy")


@pytest.fixture
def torch(cupy):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


def test_work_follows_cupys_current_stream(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        totals = [megarray.sum(cupy.full(SIZE, value, "int32")) for value in range(8)]
        assert [total.get() for total in totals] == [value * SIZE for value in range(8)]


def test_work_on_tensors_follows_pytorchs_current_stream(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        totals = [megarray.sum(torch.full((SIZE,), value, device="cuda")) for value in range(8)]
        assert all(total.is_cuda for total in totals)
        assert [total.item() for total in totals] == [value * SIZE for value in range(8)]


def test_record_stream_keeps_a_result_from_being_reused(torch):
    """A prefetcher makes batches on a side stream, while the main one still reads the last."""
    side, main, totals = torch.cuda.Stream(), torch.cuda.current_stream(), []
    for value in range(8):
        with torch.cuda.stream(side):
            batch = megarray.max(torch.full((1, SIZE), value, dtype=torch.int32, device="cuda"), 0)
        main.wait_stream(side)
        batch.record_stream(main)
        torch.cuda._sleep(10**8)
        totals.append(batch.sum())
        del batch
    assert [total.item() for total in totals] == [value * SIZE for value in range(8)]


def test_a_call_on_tensors_leaves_cupys_stream_in_use(cupy, torch):
    before, stream = cupy.cuda.get_current_stream(), cupy.cuda.Stream().use()
    try:
        megarray.sum(torch.ones(3, device="cuda"))
        assert cupy.cuda.get_current_stream() is stream
    finally:
        before.use()


def test_tensors_work_with_per_thread_default_streams(torch):
    code = f"""
        import megarray, torch
        print(megarray.sum(torch.ones({SIZE}, dtype=torch.int8, device="cuda")).item())
    """
    assert run_python(code, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM="1") == str(SIZE)


def test_the_first_work_on_a_second_gpu_leaves_the_first_current(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    code = """
        import cupy, megarray
        print(megarray.to_device(megarray.sum([1.0, 2.0], device="cuda:1"), "cpu"))
        print(cupy.ones(1).device.id)
    """
    assert run_python(code).splitlines() == ["3.0", "0"]


def test_a_pytorch_graph_replays_a_warp(torch):
    image = torch.zeros((8, 8, 3), device="cuda")
    megarray.warp_affine(image, [[1, 0, 0], [0, 1, 0]], 8)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        warped = megarray.warp_affine(image, [[1, 0, 0], [0, 1, 0]], 8)
    image += 5
    graph.replay()
    assert torch.equal(warped, image)
