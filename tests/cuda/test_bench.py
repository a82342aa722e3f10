"""Small cases of the CUDA benchmark, so that it is right before it first meets a GPU."""

import pytest

from bench.case import Lacking, Setup
from bench.race import race
from tests.cuda import small_bench

CASES = {name: make for suite in small_bench.CASES.values() for name, make in suite.items()}


@pytest.fixture
def bench(emulated):
    with small_bench.rehearsal() as bench:
        yield bench


@pytest.mark.parametrize("name", CASES)
def test_ours_and_the_peers_agree(bench, rng, name):
    for peer in "torch", "scipy":
        pytest.importorskip(peer, reason=f"{peer} is not installed")
    result = race(CASES[name](bench), Setup(1, rng), bench.PLATFORM, budget=0)
    assert result.faults == [] and result.ratio > 0


def test_without_pytorch_on_the_gpu_only_the_cases_that_need_it_are_lacking(bench, rng):
    ran = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bench.gpu, "_has_cuda", lambda torch: False)
        for name in CASES.keys() - {"warp_uint8"}:
            try:
                result = race(CASES[name](bench), Setup(1, rng), bench.PLATFORM, budget=0)
            except Lacking as error:
                assert "PyTorch" in str(error)
            else:
                ran[name] = [*result.peers, *result.faults]
    assert ran == {"copy": ["allowed"], "reduce": ["cupy"], "cupy matmul": ["cupy"]}
