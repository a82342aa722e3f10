"""Child processes under a stage's time limit, and what they report."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from tests.cuda.gpu_check import wheels

WIND_DOWN = 0.1  # of the limit: no new work starts this late, so only a hang meets the limit itself
OUT_OF_TIME = "the stage ran out of time; raise --limit or --jobs, or narrow it with -k or --suite"
# CI turns skips into failures, and the others would change what the tests do.
DROPPED = ("CI", "MEGARRAY_DEVICE", "PYTEST_ADDOPTS", "PYTEST_XDIST_WORKER")
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONHASHSEED": "0",  # so that every process collects the tests in one order
    "PYTHONUNBUFFERED": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX takes most of the GPU's memory
}


class Outcome(NamedTuple):
    name: str
    kind: str  # "passed", "failed" or "skipped"; a child also reports "started" and "ignored"
    reason: str = ""


class Finished(NamedTuple):
    label: str
    status: int | None  # None if it was killed at the limit
    output: str
    reported: list[Outcome]

    def outcomes(self):
        """The last word on each check, and a failure if the process ended badly without one."""
        last = {outcome.name: outcome for outcome in self.reported}.values()
        outcomes = [outcome for outcome in last if outcome.kind not in ("started", "ignored")]
        running = [outcome.name for outcome in last if outcome.kind == "started"]
        has_failure = any(outcome.kind == "failed" for outcome in outcomes)
        if self.status is None:
            reason = "killed at the time limit"
        elif running or (self.status and not has_failure):
            last_line = self.output.strip().rpartition("\n")[2]
            reason = f"ended with status {self.status}: {last_line}"
        else:
            return outcomes
        return [*outcomes, Outcome(running[-1] if running else self.label, "failed", reason)]


class Runner:
    def __init__(self, args, scratch):
        self.args, self.scratch, self.numbers = args, scratch, itertools.count()
        self.gpu = {}  # what the probe found
        self.site = scratch / "site"
        self.unpacked = wheels.unpack(args.wheels, self.site)
        paths = [wheels.ROOT / "src", wheels.ROOT, self.site, os.environ.get("PYTHONPATH")]
        self.env = {name: value for name, value in os.environ.items() if name not in DROPPED}
        self.env |= SETTINGS | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}

    def begin(self, log):
        """Start a stage's clock."""
        self.log, self.figures = log, {}
        self.deadline = time.time() + self.args.limit
        self.last_start = self.deadline - WIND_DOWN * self.args.limit

    def say(self, text):
        for stream in self.log, sys.stdout:
            print(text, file=stream, flush=True)

    def run(self, jobs, *, under=(), last_start=None, echo=False):
        """Run `child` once for each label and list of arguments in `jobs`, all at once."""
        folders = {label: self.scratch / str(next(self.numbers)) for label in jobs}
        try:
            with ExitStack() as stack:
                processes = [
                    self._start(stack, under, folders[label], last_start or self.last_start, job)
                    for label, job in jobs.items()
                ]
                statuses = list(map(self._wait, processes))
        finally:
            outputs = [_text(folder / "output") for folder in folders.values()]
            for label, output in zip(jobs, outputs, strict=True):
                (self.say if echo else self.log.write)(f"-- {label}\n{output}")
        reports = [_reported(folder) for folder in folders.values()]
        return list(map(Finished, jobs, statuses, outputs, reports))

    def _start(self, stack, under, folder, last_start, job):
        folder.mkdir()
        child = [sys.executable, "-m", "tests.cuda.gpu_check.child", str(folder), str(last_start)]
        with (folder / "output").open("w") as output:
            process = subprocess.Popen(
                [*under, *child, "stand-in" if self.args.rehearse else "gpu", *job],
                cwd=wheels.ROOT,
                env=self.env | {"TMPDIR": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        stack.callback(_end, process)
        return process

    def _wait(self, process):
        with suppress(subprocess.TimeoutExpired):
            return process.wait(max(0, self.deadline - time.time()))


def _end(process):
    """End a process and all that it started. One that is stuck in the driver is not waited for."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        process.wait(1)


def _text(file: Path):
    return file.read_text("utf-8", "replace") if file.exists() else ""


def _reported(folder):
    *whole_lines, _ = _text(folder / "outcomes").split("\n")
    return [Outcome(*json.loads(line)) for line in whole_lines]
