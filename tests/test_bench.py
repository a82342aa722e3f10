"""The benchmark's own logic. No test here depends on how fast anything runs."""

import json
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

import megarray
from bench import __main__ as command
from bench import limits, race, report, suites, sweep
from bench.case import Case, Contest, Peer, Platform, Setup, Suite, Target, Work

NEEDS_PEERS = pytest.mark.skipif(
    not all(map(find_spec, ["torch", "onnx", "onnxruntime"])), reason="needs the bench extra"
)


class Costing:
    """A call that a fake timer charges a fixed time for."""

    def __init__(self, seconds, result=(1.0, 2.0)):
        self.seconds, self.result = seconds, np.array(result)

    def __call__(self):
        return self.result


def fake_case(name, ours, **peers):
    contest = Contest(ours, lambda: [Peer(*peer) for peer in peers.items()], tolerance=1e-3)
    return Case(name, lambda setup: contest)


FAKE = Platform(
    suites={
        "fake": Suite(
            [fake_case("wins", Costing(1e-3), slow=Costing(0.1), fast=Costing(8e-3))],
            more=[fake_case("loses", Costing(4e-3), only=Costing(2e-3))],
            targets=[Target(1.5, 0.9)],
        ),
        "wrong": Suite([fake_case("off", Costing(1e-3, (1, 2.1)), right=Costing(1e-3))]),
    },
    timer=lambda call, count: call.seconds * count,
    limit=lambda work, threads: (5e-4, "memory"),
)


@pytest.fixture(autouse=True)
def settings_are_restored():
    yield
    megarray.set_config(threads=None, device=None)


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(suites, "PLATFORM", FAKE)


def test_ratios_are_to_the_fastest_peer_and_are_held_to_targets(fake, capsys, tmp_path):
    assert command.main(["fake", "--json", str(tmp_path / "run.json")]) == 0
    printed = capsys.readouterr().out
    assert "mean 2.00x (target 1.5x met), worst 0.50x (target 0.9x MISSED): loses" in printed
    rows = json.loads((tmp_path / "run.json").read_text())["suites"]["fake"]
    assert [(row["ratio"], row["share"]) for row in rows] == [(8, 0.5), (0.5, 0.125)]


def test_a_wrong_result_fails_the_run(fake, capsys):
    assert command.main(["wrong"]) == 1
    assert "WRONG: differs from right" in capsys.readouterr().out


@pytest.mark.parametrize(("option", "left"), [("--quick", "wins"), ("--filter=^lo", "loses")])
def test_options_narrow_the_cases(fake, capsys, option, left):
    command.main(["fake", "--list", option])
    assert capsys.readouterr().out == f"fake: {left}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fak"], "choose from fake, wrong"),
        (["--filter", "nothing"], "no case matches"),
        (["--filter", "("], "not a regular expression"),
        (["--threads", "-1"], "--threads must"),
        (["--device", "tpu"], "device must be"),
    ],
)
def test_bad_arguments_are_explained(fake, capsys, arguments, message):
    with pytest.raises(SystemExit):
        command.main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("actual", [[3, 4.5], [3, np.nan], [3]])
def test_wrong_values_nan_and_wrong_sizes_are_differences(actual):
    assert not race.difference(np.array(actual), np.array([3, 4])) < 0.1


def test_the_slower_limit_binds(monkeypatch):
    rates = {"copy": 100, "read": 200, "write": 50}
    monkeypatch.setattr(limits, "bandwidth", lambda kind, size, threads: rates[kind])
    monkeypatch.setattr(limits, "peak", lambda arithmetic, threads: 1000)
    assert limits.least_time(Work(300, 100, 1000), 1) == (3, "memory")
    assert limits.least_time(Work(100, 300, 7000), 1) == (7, "float32")


def test_the_sweep_follows_its_seed_and_reaches_every_kind_of_case():
    def names(seed):
        return [case.name for case in sweep.draw_cases(seed, 10, "", 200)]

    assert names(1) == names(1) != names(2)
    kinds = "warp crops im2col col2im conv pool matmul reduce dct idct quantize dequantize relayout"
    assert {name.split()[0] for name in names(1)} == {*kinds.split(), "choose_qtype"}
    assert {name.split()[-1] for name in names(1)} == {
        "contiguous",
        "strided",
        "transposed",
        "torch",
    }


def test_the_sweep_lists_long_losses_worst_first():
    bad = race.Result("bad", 1e-3, {"peer": 7e-4}, "", 0, [], generic=1e-2)
    worse = replace(bad, name="worse", peers={"peer": 1e-4}, generic=5e-4)
    brief = replace(worse, name="brief", ours=5e-5, peers={"peer": 1e-6})
    lines = list(sweep.findings([bad, brief, worse]))
    assert lines[1:3] + lines[4:] == [report.row(result) for result in (worse, bad, worse)]


@pytest.mark.parametrize("case", list(sweep.draw_cases(0, 0.002, "", 40)), ids=lambda c: c.name)
@NEEDS_PEERS
def test_drawn_cases_agree_with_their_peers(case, rng):
    contest = case.build(Setup(1, rng))
    assert race.check(contest, list(contest.peers()), np.asarray) == []


@NEEDS_PEERS
def test_a_real_suite_runs_from_end_to_end(capsys):
    assert command.main(["small", "--quick"]) == 0
    assert "small (3 cases): geometric mean" in capsys.readouterr().out
