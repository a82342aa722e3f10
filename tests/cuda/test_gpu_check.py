"""The GPU check, rehearsed on the stand-in and run against programs that misbehave."""

import json
import os
import subprocess
import sys
import textwrap
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cuda.gpu_check import wheels
from tests.cuda.gpu_check.runner import OUT_OF_TIME, Finished, Outcome
from tests.cuda.gpu_check.stages import STAGES
from tests.cuda.tools import FOR_THE_STAND_IN, need_emulator

# Enough of CuPy for the probe, and for nothing else.
PROBED_CUPY = """
    from types import SimpleNamespace as Names
    __version__ = "0"
    runtime = Names(getDevice=int, getDeviceProperties=lambda index: {"name": b"Mock"})
    cuda = Names(runtime=runtime)
    def arange(stop):
        return Names(sum=lambda: Names(get=lambda: 6))
"""


@pytest.fixture(autouse=True)
def without_a_gpu(request):
    if request.config.getoption("--device") == "cuda":
        pytest.skip(FOR_THE_STAND_IN)
    if sys.platform != "linux":
        pytest.skip("the GPU check needs Linux")


@pytest.fixture
def python(tmp_path):
    """Run Python in the checkout, with `modules` added and the `hidden` packages gone."""

    def run(*arguments, hidden=(), modules=(), **variables):
        hide = f"import sys; sys.modules.update(dict.fromkeys({hidden!r}))"
        for name, code in {"sitecustomize": hide, **dict(modules)}.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(code))
        paths = os.pathsep.join([str(tmp_path), str(wheels.ROOT / "src")])
        return subprocess.run(
            [sys.executable, "-B", *map(str, arguments)],
            cwd=wheels.ROOT,
            env=os.environ | {"PYTHONPATH": paths} | variables,
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def check(python, tmp_path):
    """The exit status, and each stage's report."""

    def run(*arguments, **options):
        out = tmp_path / "the results"
        fixed = ("--out", out, "--wheels", tmp_path, "--jobs", 1)
        done = python("-m", "tests.cuda.gpu_check", *fixed, *arguments, **options)
        assert not done.stderr, done.stderr
        return done.returncode, {f.stem: json.loads(f.read_text()) for f in out.glob("*.json")}

    return run


def script(folder, text, *, takes_the_device=True):
    """A mock of compute-sanitizer that runs `text`, but for the trial if it takes the device."""
    trial = f'''while [ "$1" != "{sys.executable}" ]; do shift; done
        [ "$7" = probe ] && exec "$@"'''
    (file := folder / "sanitizer").write_text(f"#!/bin/sh\n{trial * takes_the_device}\n{text}\n")
    file.chmod(0o755)
    return file


def test_a_rehearsal_on_a_bare_machine(check, tmp_path):
    need_emulator()
    hidden = ("torch", "dask", "llvmlite", "threadpoolctl", "onnx", "cv2", "xdist")
    narrow = ("-k", "test_edge and dct and uint8 and 8", "--suite", "matmul")
    status, reports = check("--rehearse", *narrow, hidden=hidden, CI="true")

    assert {name: report["failures"] for name, report in reports.items()} == {n: {} for n in STAGES}
    assert status == 77 and reports["sanitizers"]["status"] == "passed"
    assert reports["smoke"]["counts"] == {"passed": 7, "failed": 0, "skipped": 2}
    assert reports["tests"]["status"] == "partial"
    assert {"Dask is not installed", "cv2 is not installed"} <= {*reports["tests"]["skips"]}
    assert reports["benchmark"]["skips"] == {"PyTorch is not installed": 1}
    (figure,) = reports["benchmark"]["suites"]["matmul"]
    assert figure["name"].startswith("[NOT A GPU]") and figure["ours"] > 0
    for file in (tmp_path / "the results").iterdir():
        assert "NOT FROM A GPU" in file.read_text()[:200]


@pytest.mark.parametrize(
    ("package", "reason"), [("cupy", "CuPy cannot use a GPU"), ("array_api_compat", "gpu-wheels")]
)
def test_what_every_stage_needs_is_a_skip_with_its_reason(check, package, reason):
    status, reports = check(hidden=(package,))
    assert status == 77 and reports.keys() == STAGES.keys()
    for report in reports.values():
        assert report["status"] == "skipped" and reason in next(iter(report["skips"]))


def test_a_failed_stage_sets_the_status_and_the_next_still_runs(check, tmp_path):
    refusal = "echo '========= Error: Device not supported'; exit 99"
    refusing = script(tmp_path, refusal, takes_the_device=False)
    status, reports = check(
        "smoke",
        "sanitizers",
        "--sanitizer",
        refusing,
        hidden=("torch",),
        modules={"cupy": PROBED_CUPY},
    )
    assert status == 1 and {"warp", "DCT"} <= reports["smoke"]["failures"].keys()
    assert reports["sanitizers"]["skips"] == {
        "compute-sanitizer refuses this machine: Error: Device not supported": 2
    }


@pytest.mark.parametrize("exit_status", [0, 99])
def test_what_the_sanitizer_finds_is_a_failure(check, tmp_path, exit_status):
    finding = script(tmp_path, f"echo '========= ERROR SUMMARY: 3 errors'; exit {exit_status}")
    status, reports = check("sanitizers", "--sanitizer", finding, modules={"cupy": PROBED_CUPY})
    assert status == 1
    assert [*reports["sanitizers"]["failures"].values()] == ["ERROR SUMMARY: 3 errors"] * 2


def test_a_hang_is_killed_with_all_that_it_started(check, tmp_path):
    hanging = script(tmp_path, f"trap '' TERM INT; sleep 600 & echo $! > '{tmp_path}/pid'; wait")
    options = ("--limit", 3, "--sanitizer", hanging)
    status, reports = check("sanitizers", *options, modules={"cupy": PROBED_CUPY})
    assert status == 1 and reports["sanitizers"]["skips"] == {OUT_OF_TIME: 1}
    assert [*reports["sanitizers"]["failures"].values()] == ["killed at the time limit"]
    pid = (tmp_path / "pid").read_text().strip()
    with suppress(FileNotFoundError):
        assert Path(f"/proc/{pid}/cmdline").read_text() == ""  # a zombie has none


@pytest.mark.parametrize(
    ("status", "last", "failure"),
    [
        (None, "started", ("b", "killed at the time limit")),
        (-11, "started", ("b", "ended with status -11: last words")),
        (0, "started", ("b", "ended with status 0: last words")),
        (3, "passed", ("job", "ended with status 3: last words")),
        (1, "failed", ("b", "")),
    ],
)
def test_a_bad_ending_is_one_failure_and_keeps_earlier_results(status, last, failure):
    reported = [Outcome("a", "started"), Outcome("a", "passed"), Outcome("b", last)]
    outcomes = Finished("job", status, "first\nlast words\n", reported).outcomes()
    assert outcomes[0] == Outcome("a", "passed")
    assert [(o.name, o.reason) for o in outcomes if o.kind == "failed"] == [failure]


def test_shares_cover_each_test_once_and_start_none_too_late(python, tmp_path):
    (tmp_path / "test_some.py").write_text(
        "import pytest\n@pytest.mark.parametrize('n', range(5))\ndef test_it(n): assert n != 3"
    )
    code = """if True:
        import json, math, sys, pytest
        from tests.cuda.gpu_check.plugin import Share
        for index, count, last_start in (0, 2, math.inf), (1, 2, math.inf), (0, 1, 0):
            seen = {}
            report = lambda name, kind, why="": seen.update({name[-2]: kind})
            share = Share(index, count, last_start, report)
            pytest.main(["-q", "-pno:cacheprovider", sys.argv[1]], [share])
            print(json.dumps(seen), file=sys.stderr)
    """
    done = python("-c", code, tmp_path / "test_some.py", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert [*map(json.loads, done.stderr.splitlines())] == [
        dict.fromkeys("024", "passed"),
        {"1": "passed", "3": "failed"},
        dict.fromkeys("01234", "skipped"),
    ]


@pytest.mark.parametrize(("ci", "word"), [("", "SKIPPED"), ("true", "ERROR")])
def test_a_missing_package_skips_its_tests_except_in_ci(python, ci, word):
    files = ("tests/cuda/test_calls.py", "tests/test_options.py")
    options = {"hidden": ("array_api_strict",), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CI": ci}
    done = python("-m", "pytest", "-rsE", "-pno:cacheprovider", *files, **options)
    assert f"\n{word}" in done.stdout and "array_api_strict" in done.stdout
    assert ("2 skipped" in done.stdout) == (not ci)


def make_wheel(folder, name, version):
    stem = f"{name.replace('-', '_')}-{version}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem.partition('-')[0]}.py", "")
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", about)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")


def test_only_wheels_that_are_missing_or_too_old_are_unpacked(tmp_path, monkeypatch):
    for name in "pytest", "array-api-compat", "not-installed":
        make_wheel(tmp_path, name, "99")
    version = wheels.metadata.version
    monkeypatch.setattr(
        wheels.metadata, "version", lambda n: "1.9" if "compat" in n else version(n)
    )
    wheels.unpack(tmp_path, tmp_path / "site")
    unpacked = {file.name for file in (tmp_path / "site").glob("*.py")}
    assert unpacked == {"array_api_compat.py", "not_installed.py"}


def test_gathering_leaves_one_version_of_each_wheel(tmp_path, monkeypatch):
    pytest.importorskip("pip", reason="pip is not installed")
    (index := tmp_path / "index").mkdir()
    (folder := tmp_path / "wheels").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    make_wheel(folder, "dask", "1")
    assert wheels.gather(folder) != 0 and len([*folder.iterdir()]) == 1
    for name in wheels.NAMES:
        make_wheel(index, name, "99")
    assert wheels.gather(folder) == 0
    assert sorted(os.listdir(folder)) == sorted(os.listdir(index))
