"""Check megarray on a GPU. Nothing is installed, and no network is used.

Each stage writes STAGE.log and STAGE.json. The exit status is 0 if everything ran and passed,
1 if anything failed, and 77 if nothing failed but something was skipped.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.cuda.gpu_check import wheels
from tests.cuda.gpu_check.runner import Outcome, Runner
from tests.cuda.gpu_check.stages import STAGES, find_gpu

FAILED, SKIPPED = 1, 77  # as in Automake; argparse takes 2
REHEARSAL = "NOT FROM A GPU: a rehearsal on the stand-in for CuPy"
MOST_SHOWN = 20  # failures of a stage on the terminal; its files have them all


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def parse(argv):
    parser = argparse.ArgumentParser(prog="python3 -m tests.cuda.gpu_check", description=__doc__)
    add, jobs = parser.add_argument, min(8, os.cpu_count() or 1)
    add("stages", nargs="*", metavar="STAGE", help=f"{', '.join(STAGES)} (default: all)")
    add(
        "--out", type=Path, default="gpu-results", help="the results' folder (default: %(default)s)"
    )
    add("--wheels", type=Path, default=wheels.FOLDER, help="what `make gpu-wheels` has gathered")
    add("--limit", type=positive, default=450, help="seconds for each stage (default: %(default)s)")
    add("--jobs", type=positive, default=jobs, help="test processes (default: %(default)s)")
    add("-k", dest="keywords", metavar="EXPRESSION", help="only these tests, as in pytest")
    add("--suite", action="append", help="only this suite of the benchmark; may be repeated")
    add("--sanitizer", help="the path of compute-sanitizer (default: from PATH or the toolkit)")
    add("--rehearse", action="store_true", help="use the stand-in for CuPy, which needs g++")
    args = parser.parse_intermixed_args(argv)
    if unknown := [stage for stage in args.stages if stage not in STAGES]:
        parser.error(f"no stage {unknown[0]!r}; choose from {', '.join(STAGES)}")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out must be a folder that can be written: {error}")
    return args


def status_of(counts):
    """A "skipped" check is one that this machine or the time limit ruled out."""
    if counts["failed"]:
        return "failed"
    if not counts["passed"]:
        return "skipped"
    return "partial" if counts["skipped"] else "passed"


def report_of(name, runner, outcomes, seconds):
    counts = Counter(outcome.kind for outcome in outcomes)
    return {
        "stage": name,
        "status": status_of(counts),
        "hardware": REHEARSAL if runner.args.rehearse else runner.gpu.get("name"),
        "seconds": round(seconds, 1),
        "counts": {kind: counts[kind] for kind in ("passed", "failed", "skipped")},
        "failures": {o.name: o.reason for o in outcomes if o.kind == "failed"},
        "skips": Counter(o.reason for o in outcomes if o.kind == "skipped"),
        "python": sys.version.split()[0],
        "packages": runner.gpu.get("packages"),
        "from_wheels": runner.unpacked,
        **runner.figures,
    }


def summary_of(report):
    counts = ", ".join(f"{count} {kind}" for kind, count in report["counts"].items())
    yield f"{report['stage']}: {report['status'].upper()} in {report['seconds']} s ({counts})"
    yield f"  hardware: {report['hardware'] or 'none'}"
    for name, reason in list(report["failures"].items())[:MOST_SHOWN]:
        yield f"  failed: {name}: {reason}"
    for reason, count in report["skips"].items():
        yield f"  skipped {count}: {reason}"


def run_stage(name, runner):
    started, file = time.monotonic(), runner.args.out / f"{name}.json"
    file.unlink(missing_ok=True)  # an interrupted stage must not leave an older verdict
    print(f"== {name}", flush=True)
    with file.with_suffix(".log").open("w", encoding="utf-8", buffering=1) as log:
        runner.begin(log)
        if runner.args.rehearse:
            runner.say(REHEARSAL)
        outcomes = find_gpu(runner) or list(STAGES[name](runner))
        outcomes = outcomes or [Outcome(name, "skipped", "no test was selected")]
        report = report_of(name, runner, outcomes, time.monotonic() - started)
        file.write_text(json.dumps(report, indent=1), "utf-8")
        runner.say("\n".join(summary_of(report)))
    return report["status"]


def main(argv=None):
    args = parse(argv)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        runner = Runner(args, Path(scratch))
        statuses = {name: run_stage(name, runner) for name in dict.fromkeys(args.stages or STAGES)}
    print("==", ", ".join(map(" ".join, statuses.items())), f"(details in {args.out})")
    if "failed" in statuses.values():
        return FAILED
    return 0 if {*statuses.values()} == {"passed"} else SKIPPED


if __name__ == "__main__":
    # Unwinding ends the children, which have process groups of their own.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    sys.exit(main())
