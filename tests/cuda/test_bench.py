"""Small cases of the CUDA benchmark, so that it is right before it first meets a GPU."""

import pytest

from bench.case import Lacking, Setup
from bench.race import race
from tests.cuda import small_bench

CASES = {name: make for suite in small_bench.CASES.values() for name, make in suite.items()}
SLOW = [pytest.param(x, marks=pytest.mark.slow) for x in CASES if x not in small_bench.QUICK]


@pytest.fixture
def bench(emulated):
    with small_bench.rehearsal() as bench:
        yield bench


@pytest.mark.parametrize("name", [*small_bench.QUICK, *SLOW])
def test_ours_and_the_peers_agree(bench, rng, name):
    for peer in "torch", "scipy":
        pytest.importorskip(peer, reason=f"{peer} is not installed")
    result = race(CASES[name](bench), Setup(1, rng), bench.PLATFORM, budget=0)
    assert result.faults == [] and result.ratio > 0


def test_every_suite_has_a_small_case(bench):
    assert bench.PLATFORM.suites.keys() == small_bench.CASES.keys()


def test_without_pytorch_on_the_gpu_only_the_cases_that_need_it_are_lacking(bench, rng):
    ran = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bench.gpu, "_has_cuda", lambda torch: False)
        for name in {*small_bench.QUICK} - {"warp_uint8"}:
            try:
                result = race(CASES[name](bench), Setup(1, rng), bench.PLATFORM, budget=0)
            except Lacking as error:
                assert "PyTorch" in str(error)
            else:
                ran[name] = [*result.peers, *result.faults]
    assert ran == {"copy": ["allowed"], "reduce": ["cupy"], "cupy matmul": ["cupy"]}
