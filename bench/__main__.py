"""Check megarray's results against other libraries' and print their time over ours."""

import argparse
import importlib
import json
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import megarray
from bench import report
from bench.case import Case, Lacking, Platform, Setup, Suite
from bench.race import BRIEF_BUDGET, FULL_BUDGET, Result, check, race


def regex(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "suites", nargs="*", metavar="SUITE", help="see --list (default: all), 'sweep', or 'counts'"
    )
    add("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    add("--threads", type=int, default=1, help="for every library alike (default: 1)")
    add("--filter", default="", type=regex, help="run only the cases whose name matches this")
    add("--quick", action="store_true", help="fewer and smaller cases, timed more briefly")
    add("--seed", type=int, default=0, help="for the data, and for the cases of the sweep")
    add("--count", type=int, default=40, help="cases in the sweep (default: 40)")
    sizes = "of the sweep's cases, in usual ones (default: 0 10, or 0 0.3 with --quick)"
    add("--sizes", type=float, nargs=2, metavar=("LEAST", "MOST"), help=sizes)
    add("--check", action="store_true", help="check results and time nothing; this fills the cache")
    add("--json", type=Path, metavar="FILE", help="also write every time to this file")
    add("--list", action="store_true", help="print the names of the cases and run nothing")
    return parser


def choose_cases(suite: Suite, args: argparse.Namespace) -> list[Case]:
    cases = suite.cases if args.quick else [*suite.cases, *suite.more]
    return [case for case in cases if re.search(args.filter, case.name)]


class Record:
    """Every result so far. The file is rewritten after each case, so that a crash loses none."""

    def __init__(self, hardware: str, args: argparse.Namespace) -> None:
        self.file, self.is_wrong = args.json, False
        self.run: dict[str, Any] = {"device": args.device, "hardware": hardware}
        self.run |= {"threads": args.threads, "seed": args.seed, "suites": {}, "skipped": {}}

    def add(self, name: str, suite: Suite, result: Result) -> None:
        groups = [t.label for t in suite.targets if t.label and t.covers(result.name)]
        row = asdict(result) | {"ratio": result.ratio, "groups": groups}
        self.run["suites"].setdefault(name, []).append(row)
        self.is_wrong |= bool(result.faults)
        self._publish(report.row(result))

    def checked(self, case: Case, faults: list[str]) -> None:
        self.is_wrong |= bool(faults)
        self._publish(f"checked {case.name}{report.wrong(faults)}")

    def skip(self, case: Case, reason: str) -> None:
        self.run["skipped"][case.name] = reason
        self._publish(f"skipped {case.name}: {reason}")

    def _publish(self, line: str) -> None:
        print(line, flush=True)
        if self.file:
            self.file.write_text(json.dumps(self.run, indent=1))


def load_sweep() -> Any:
    """It needs the CPU suites, and so packages that a GPU machine may lack."""
    return importlib.import_module("bench.sweep")


def run_suite(
    name: str, suite: Suite, platform: Platform, args: argparse.Namespace, record: Record
) -> None:
    print(f"\n{name}: {record.run['hardware']}, threads={args.threads}\n{report.HEADER}")
    results, budget = [], BRIEF_BUDGET if args.quick else FULL_BUDGET

    def setup() -> Setup:
        return Setup(args.threads, np.random.default_rng(args.seed))

    for case in choose_cases(suite, args):
        try:
            if args.check:
                contest = case.build(setup())
                record.checked(case, check(contest, [*contest.peers()], platform.to_host))
                continue
            if name == "sweep":
                results.append(load_sweep().screen(case, setup, platform))
            else:
                results.append(race(case, setup(), platform, budget))
        except Lacking as reason:
            record.skip(case, str(reason))
        else:
            record.add(name, suite, results[-1])
    lines = [report.summary(name, target, results) for target in suite.targets]
    if name == "sweep" and results:
        lines += load_sweep().findings(results)
    print(*filter(None, lines), sep="\n")


def choose_suites(platform: Platform, args: argparse.Namespace) -> dict[str, Suite]:
    """The suites that were asked for and have a case to run."""
    suites = dict(platform.suites)
    names = args.suites or list(suites)
    if args.device == "cpu" and "sweep" in names:
        least, reach = args.sizes or (0, 0.3 if args.quick else 10)
        drawn = load_sweep().draw_cases(args.seed, reach, args.filter, args.count, least)
        suites["sweep"] = Suite(list(drawn))
    if unknown := [name for name in names if name not in suites]:
        raise ValueError(f"no suite {unknown[0]!r}; choose from {', '.join(suites)}")
    if chosen := {name: suites[name] for name in names if choose_cases(suites[name], args)}:
        return chosen
    raise ValueError(f"no case matches --filter {args.filter!r}; --list prints their names")


def load_platform(device: str) -> Platform:
    megarray.to_device(np.zeros(1), device)  # says why, if the device cannot be used
    return importlib.import_module("bench.suites" if device == "cpu" else "bench.cuda").PLATFORM


def limited_blas(args: argparse.Namespace) -> AbstractContextManager[Any]:
    if args.device != "cpu":
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return threadpool_limits(args.threads)


def print_counts(parser: argparse.ArgumentParser, args: argparse.Namespace) -> int:
    """Counts of the CUDA kernels' accesses and instructions, from the tests' emulator."""
    if len(args.suites) > 1:
        parser.error("'counts' times nothing, and cannot be run along with a suite")
    counts = importlib.import_module("tests.cuda.counts.report")
    if not (jobs := counts.chosen_jobs(args.filter)):
        parser.error(f"no job matches --filter {args.filter!r}; --list prints their names")
    if args.list:
        print(*(f"counts: {name}" for name in jobs), sep="\n")
        return 0
    return int(not counts.print_counts(jobs))


def main(argv: list[str] | None = None) -> int:
    """The exit status is 1 if any result was wrong. A missed target is only reported."""
    parser = make_parser()
    args = parser.parse_args(argv)
    if args.threads < 1:
        parser.error(f"--threads must be at least 1, got {args.threads}")
    if "counts" in args.suites:
        return print_counts(parser, args)
    try:
        platform = load_platform(args.device)
        suites = choose_suites(platform, args)
    except (ValueError, megarray.DeviceError) as error:
        parser.error(str(error))
    if args.list:
        for name, suite in suites.items():
            print(*(f"{name}: {case.name}" for case in choose_cases(suite, args)), sep="\n")
        return 0

    # Once a large block is freed, glibc reuses memory as it does in any long-lived program.
    # Otherwise a contender's page faults would depend on what ran before it.
    np.empty(30 << 20, np.uint8)
    megarray.set_config(threads=args.threads, device=None if args.device == "cpu" else args.device)
    record = Record(platform.hardware(), args)
    with limited_blas(args):
        for name, suite in suites.items():
            run_suite(name, suite, platform, args, record)
    return int(record.is_wrong)


if __name__ == "__main__":
    sys.exit(main())
