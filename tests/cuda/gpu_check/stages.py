"""What each stage runs. A stage yields the outcomes of its checks."""

import json
import os
import re
import shutil
import sys
import time

from tests.cuda.gpu_check import wheels
from tests.cuda.gpu_check.runner import OUT_OF_TIME, Outcome

SANITIZED = ("tests/cuda/test_calls.py", "tests/cuda/test_edges.py", "tests/cuda/test_images.py")
# For each tool, its tests and the share of the time left that it may take.
TOOLS = {
    "racecheck": ("test_edge[ or test_images", 0.4),  # These reach all use of shared memory.
    "memcheck": ("not (random or bits)", 1),
}
SANITIZER_OPTIONS = "--error-exitcode 99 --report-api-errors no --print-limit 20 --launch-timeout 0"


def lacking(runner, *modules):
    """A skip for each of `modules` that neither the machine nor the wheels have."""
    return [
        Outcome(name, "skipped", f"{name} is not installed; {wheels.ADVICE}")
        for name in modules
        if not wheels.is_importable(name, runner.site)
    ]


def find_gpu(runner):
    """Why no stage can run, if none can. CuPy alone is asked, so our faults are never a skip."""
    if runner.gpu:
        return []
    if runner.args.rehearse and not (sys.platform == "linux" and shutil.which("g++")):
        return [Outcome("stand-in", "skipped", "the stand-in needs Linux and g++ 12 or later")]
    if skips := lacking(runner, "numpy", "array_api_compat", *["pytest"] * runner.args.rehearse):
        return skips
    (probe,) = runner.run({"probe": ["probe"]})
    (outcome, *_) = outcomes = probe.outcomes()[::-1]
    if outcome.kind != "passed":
        return outcomes
    runner.gpu = json.loads(outcome.reason)
    return []


def smoke(runner):
    yield from runner.run({"smoke": ["smoke"]}, echo=True)[0].outcomes()
    (shown,) = runner.run({"python -m megarray": ["config"]}, echo=True)
    for outcome in shown.outcomes():
        if outcome.kind == "failed" and not wheels.is_installed("llvmlite"):
            reason = f"python -m megarray needs {wheels.requirement('llvmlite')}"
            outcome = Outcome(outcome.name, "skipped", reason)
        yield outcome


def _pytest(runner, label, keywords, *arguments, **options):
    """pytest in several processes, each with its own share of the tests."""
    count, chosen = runner.args.jobs, runner.args.keywords
    selection = ["-k", f"({keywords}) and ({chosen})" if chosen else keywords, *arguments]
    jobs = {
        f"{label} {index + 1} of {count}": ["pytest", str(index), str(count), *selection]
        for index in range(count)
    }
    for finished in runner.run(jobs, **options):
        outcomes = finished.outcomes()
        if errors := re.search(r"^=+ (\w+ SUMMARY: [1-9].*)", finished.output, re.MULTILINE):
            outcomes = [o for o in outcomes if o.name != finished.label]
            outcomes.append(Outcome(finished.label, "failed", errors[1]))
        yield from outcomes


def tests(runner):
    if skips := lacking(runner, "pytest", "array_api_strict"):
        return skips
    # The stand-in has no real streams, and takes minutes over an array of gigabytes.
    unreal = "cuda and not (test_streams or test_interface or slow)"
    keywords = unreal if runner.args.rehearse else "cuda"
    return _pytest(runner, "pytest", keywords, "-m", "not download", "tests")


def _find_sanitizer(args):
    if args.sanitizer:
        return shutil.which(args.sanitizer)
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    folders = [*os.get_exec_path(), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def _refusal(runner, command):
    """Why the sanitizer cannot run even a line of plain CuPy, as under gVisor."""
    (trial,) = runner.run({"trial": ["probe"]}, under=command)
    if trial.status == 0 and [outcome.kind for outcome in trial.outcomes()] == ["passed"]:
        return None
    if trial.status is None:
        return "it did not finish in time"
    said = re.findall(r"^=+ (?!COMPUTE-SANITIZER)(\S.*)", trial.output, re.MULTILINE)
    return said[0] if said else f"it ended with status {trial.status}"


def sanitizers(runner):
    if skips := lacking(runner, "pytest", "array_api_strict"):
        yield from skips
        return
    if runner.args.rehearse and not runner.args.sanitizer:
        runner.say("The stand-in's own ASan and UBSan take the place of compute-sanitizer.")
        program = None
    elif not (program := _find_sanitizer(runner.args)):
        name = runner.args.sanitizer or "compute-sanitizer, from the CUDA toolkit,"
        yield Outcome("compute-sanitizer", "skipped", f"{name} was not found")
        return
    for tool, (keywords, share) in TOOLS.items():
        under = []
        if time.time() > runner.last_start:
            yield Outcome(tool, "skipped", OUT_OF_TIME)
            continue
        if program:
            under = [os.path.abspath(program), "--tool", tool, *SANITIZER_OPTIONS.split()]
            if refusal := _refusal(runner, under):
                yield Outcome(tool, "skipped", f"compute-sanitizer refuses this machine: {refusal}")
                continue
            under += ["--require-cuda-init", "no"]  # a process may get no test
        last_start = time.time() + share * (runner.last_start - time.time())
        for outcome in _pytest(
            runner, tool, keywords, *SANITIZED, under=under, last_start=last_start
        ):
            yield outcome._replace(name=f"{tool}: {outcome.name}")


def benchmark(runner):
    """A process for each suite, so that a broken CUDA context costs only that suite's figures."""
    suites = runner.args.suite
    if not suites:
        (listed,) = runner.run({"suites": ["bench", "--list"]})
        yield from listed.outcomes()
        suites = dict.fromkeys(
            re.findall(r"^([\w-]+): ", listed.output * (listed.status == 0), re.M)
        )
    figures = runner.figures.setdefault("suites", {})
    for suite in suites:
        if time.time() > runner.last_start:
            yield Outcome(suite, "skipped", OUT_OF_TIME)
            continue
        file = runner.scratch / f"{next(runner.numbers)}.json"
        (finished,) = runner.run({suite: ["bench", f"--json={file}", "--", suite]}, echo=True)
        run = json.loads(file.read_text("utf-8")) if file.exists() else {}
        figures[suite] = rows = run.get("suites", {}).get(suite, [])
        cases = [
            Outcome(row["name"], "failed" if row["faults"] else "passed", "; ".join(row["faults"]))
            for row in rows
        ]
        cases += [Outcome(name, "skipped", why) for name, why in run.get("skipped", {}).items()]
        yield from finished._replace(reported=cases).outcomes()


STAGES = {stage.__name__: stage for stage in (smoke, tests, sanitizers, benchmark)}
