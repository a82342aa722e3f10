"""The benchmark's own logic. No test here depends on how fast anything runs."""

import json
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

import megarray
from bench import __main__ as command
from bench import limits, race, report, suites, sweep
from bench.case import Case, Contest, Lacking, Peer, Platform, Setup, Suite, Target, Work, grouped
from bench.roads import ROADS, on_road
from bench.suites.conv import conv
from bench.suites.crops import STD, crops
from bench.suites.dct import idct
from bench.suites.matmul import matmul
from bench.suites.pool import pool
from bench.suites.reduce import reduce
from bench.suites.resize import nv12_crops, nv12_letterbox, photo_crops
from bench.suites.resize_rotated import rotated_crop

NEEDS_PEERS = pytest.mark.skipif(
    not all(
        map(find_spec, ["torch", "onnx", "onnxruntime", "cykooz_resizer", "pic_scale", "pyvips"])
    ),
    reason="needs the bench extra",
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
        "groups": grouped(
            {"common": [fake_case("a", Costing(1), **{"one way": Costing(4), "two": Costing(5)})]},
            more={
                "common": [fake_case("b", Costing(1), one=Costing(1))],
                "rare": [fake_case("c", Costing(1), one=Costing(50))],
            },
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


@pytest.mark.parametrize("options", [[], ["--check"]])
def test_a_wrong_result_fails_the_run(fake, capsys, options):
    assert command.main(["wrong", *options]) == 1
    assert "WRONG: differs from right" in capsys.readouterr().out


@pytest.mark.parametrize(("option", "left"), [("--quick", "wins"), ("--filter=^lo", "loses")])
def test_options_narrow_the_cases(fake, capsys, option, left):
    command.main(["fake", "--list", option])
    assert capsys.readouterr().out == f"fake: {left}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fak"], "choose from fake, groups, wrong"),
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
        return [case.name for case in sweep.draw_cases(seed, 10, "", 2000)]

    assert names(1) == names(1) != names(2)
    kinds = "warp crops im2col col2im conv pool matmul reduce dct idct quantize dequantize relayout"
    assert {name.split()[0] for name in names(1)} == {
        *kinds.split(),
        "add",
        "choose_qtype",
        "conv_transpose",
        "weight_grad",
        *("ported", "dense", "rounded_up"),
        "resize",
        "antialias",
        "filter_pair",
        "filter_dense",
        "perspective",
        *("remap", "nv12_warp", "rotated_crop", "linear", "bfloat16"),
        *("interpolated", "planes", "with_alpha", "letterbox", "boxes"),
        *("photo_crops", "nv12_letterbox", "nv12_crops"),
    }
    assert {name.split()[-1] for name in names(1)} == {*ROADS}


def test_the_sweep_lists_long_losses_worst_first():
    bad = race.Result("bad", 1e-3, {"peer": 7e-4}, "", 0, [], generic=1e-2)
    worse = replace(bad, name="worse", peers={"peer": 1e-4}, generic=5e-4)
    brief = replace(worse, name="brief", ours=5e-5, peers={"peer": 1e-6})
    lines = list(sweep.findings([bad, brief, worse]))
    assert lines[2:4] + lines[5:] == [report.row(result) for result in (worse, bad, worse)]


@pytest.mark.parametrize("case", list(sweep.draw_cases(0, 0.002, "", 40)), ids=lambda c: c.name)
@NEEDS_PEERS
def test_drawn_cases_agree_with_their_peers(case, rng):
    try:
        contest = case.build(Setup(1, rng))
    except Lacking as reason:
        pytest.skip(str(reason))
    assert race.check(contest, list(contest.peers()), np.asarray) == []


def test_a_result_is_at_the_limit_only_if_its_peer_is_too():
    both = race.Result("both", 1e-3, {"peer": 9e-4}, "memory", 0.8, [])
    assert report.row(both).endswith("[both at the limit]")
    assert not replace(both, peers={"peer": 2e-3}).is_at_limit
    assert not replace(both, share=0.7).is_at_limit


@pytest.mark.parametrize(
    ("kernel", "stride", "products"), [(3, 1, 16**2 / 4), (3, 2, 8**2), (5, 1, 24**2)]
)
def test_the_least_work_has_no_padding_and_counts_winograd(kernel, stride, products, rng):
    layer = conv((1, 2, 6, 6), "float32", "NHWC", out=3, kernel=kernel, stride=stride, packed=False)
    assert layer.build(Setup(1, rng)).work.operations == 2 * 2 * 3 * products


@pytest.mark.parametrize("road", ["out", "dask"])
@NEEDS_PEERS
def test_a_road_changes_neither_side_s_result(road, rng):
    pytest.importorskip("dask")
    contest = on_road(pool("max", (6, 2, 8, 8), "quint8", "NHWC", kernel=2, stride=2), road).build(
        Setup(1, rng)
    )
    assert race.check(contest, list(contest.peers()), np.asarray) == []
    assert (
        type(contest.ours()).__name__ == "Chunks"
        if road == "dask"
        else contest.ours() is contest.ours()
    )


def test_each_group_has_a_summary_and_is_named_in_the_file(fake, capsys, tmp_path):
    command.main(["groups", "--json", str(tmp_path / "run.json")])
    printed = capsys.readouterr().out
    assert "groups common (2 cases, against one, two): geometric mean 2.00x" in printed
    assert "groups rare (1 cases, against one): geometric mean 50.00x" in printed
    rows = json.loads((tmp_path / "run.json").read_text())["suites"]["groups"]
    assert [row["groups"] for row in rows] == [["common"], ["common"], ["rare"]]


def test_a_peer_with_a_tolerance_is_checked_even_beside_a_reference():
    right, off = Costing(0), Costing(0, (1, 2.1))
    peers = [Peer("timed", off), Peer("loose", off, tolerance=0.1), Peer("off", off, tolerance=0)]
    (fault,) = race.check(Contest(right, expected=right), peers, np.asarray)
    assert fault.startswith("differs from off")


@pytest.mark.parametrize(
    ("case", "names"),
    [
        (reduce("sum", (999,), "uint8"), "opencv"),
        (reduce("max", (3, 99), "int8", axis=(1,)), "opencv rows, opencv reduce, onnxruntime"),
        (reduce("mean", (6, 8, 3), "uint8", axis=(0, 1)), "opencv channels, numpy folded"),
        (reduce("sum_sqr", (48, 3), "float32", axis=(0,)), "opencv channels"),
        (reduce("mean", (2, 3, 9), "float32", axis=(0, 2)), "opencv reduce, numpy blas"),
        (reduce("min", (48, 3), "uint8", axis=(1,)), "opencv split, numpy columns"),
        (photo_crops(2, 300, 64), "fast_image_resize +torch, torch +torch"),
        (nv12_letterbox((108, 192), 64), "opencv +split"),
        (nv12_crops((270, 480), 3, 48), "opencv +split"),
        (rotated_crop(48, 3, 2.7, 12), "opencv"),
        (crops(2, 64), "opencv resize+split, opencv blob, opencv warp+split"),
        (idct((1, 2, 16, 24), "float32", keep=(3, 9)), "numpy gemm, numpy two gemms"),
        (conv((1, 1, 9, 9), "float32", "NHWC", out=1, kernel=5), "opencv"),
        (pool("average", (1, 3, 8, 8), "uint8", "NHWC", kernel=2, stride=2), "opencv, onnxruntime"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@NEEDS_PEERS
def test_the_obvious_peers_race_and_agree(case, names, rng):
    contest = case.build(Setup(1, rng))
    peers = list(contest.peers())
    assert {*names.split(", ")} <= {peer.name for peer in peers}
    assert all(peer.tolerance is not None for peer in peers) or not contest.expected
    assert race.check(contest, peers, np.asarray) == []


@NEEDS_PEERS
def test_a_resized_slice_is_our_crop_but_for_its_rim(rng):
    contest = crops(8, 32).build(Setup(1, rng))
    (resized,) = (peer.run() for peer in contest.peers() if peer.name == "opencv resize+numpy")
    assert np.abs(resized - contest.ours())[..., 1:-1, 1:-1].max() < 1 / min(STD)  # one level


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_products_of_wide_integers_fit(dtype, rng):
    a, b = matmul((2, 500, 2), dtype).build(Setup(1, rng)).ours.args
    assert 2**53 < (abs(a).astype(object) @ abs(b).astype(object)).max() < 2**63


def test_sums_fit_a_narrow_result(rng):
    contest = reduce("sum_sqr", (5000,), "uint32", out_dtype="int32").build(Setup(1, rng))
    assert 2**24 < (contest.ours.args[0].astype(object) ** 2).sum() < 2**31


@NEEDS_PEERS
def test_a_real_suite_runs_from_end_to_end(capsys):
    assert command.main(["small", "--quick"]) == 0
    assert (
        "small (3 cases, against numpy, onnxruntime, opencv, torch): geo" in capsys.readouterr().out
    )


def test_every_call_on_the_idle_gpu_launches_something():
    assert all(launches for launches, _ in suites.calls.against_idle_cupy().values())
