"""Ordering on real streams, which no emulator can show."""

import pytest

import megarray

SIZE = 1 << 26  # filling this takes far longer than launching the next kernel


@pytest.fixture
def cupy(request):
    if request.config.getoption("--device") != "cuda":
        pytest.skip("needs a GPU: pass --device cuda")
    return pytest.importorskip("cupy")


def test_work_follows_cupys_current_stream(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        totals = [megarray.sum(cupy.full(SIZE, value, "int32")) for value in range(8)]
        assert [total.get() for total in totals] == [value * SIZE for value in range(8)]


def test_work_on_tensors_follows_pytorchs_current_stream(cupy):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    with torch.cuda.stream(torch.cuda.Stream()):
        totals = [megarray.sum(torch.full((SIZE,), value, device="cuda")) for value in range(8)]
        assert all(total.is_cuda for total in totals)
        assert [total.item() for total in totals] == [value * SIZE for value in range(8)]
