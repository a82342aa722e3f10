"""A pytest plugin that runs one share of the tests, stops in time and reports as it goes."""

import re
import time
import zlib

import pytest

from tests.cuda.gpu_check.runner import OUT_OF_TIME
from tests.cuda.tools import FOR_THE_STAND_IN

TAKES_A_PATH = re.compile(r"def \w+\([^)]*\bpath\b")


class Share:
    def __init__(self, index, count, last_start, report):
        self.index, self.count, self.last_start, self.report = index, count, last_start, report
        self.failed = set()

    def pytest_ignore_collect(self, collection_path):
        """Outside tests/cuda, only a test that takes `path` can reach the GPU."""
        if collection_path.match("test_*.py") and collection_path.parent.name != "cuda":
            return not TAKES_A_PATH.search(collection_path.read_text("utf-8")) or None
        return None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        def owner(number, item):
            group = item.get_closest_marker("xdist_group")
            return (zlib.crc32(group.args[0].encode()) if group else number) % self.count

        items[:] = [item for number, item in enumerate(items) if owner(number, item) == self.index]

    def pytest_collectreport(self, report):
        if not report.passed and self.index == 0:
            self.record(report)

    def pytest_runtest_logstart(self, nodeid):
        self.report(nodeid, "started")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self):
        if time.time() > self.last_start:
            pytest.skip(OUT_OF_TIME)

    def pytest_runtest_logreport(self, report):
        if (report.when == "call" or not report.passed) and report.nodeid not in self.failed:
            self.record(report)

    def record(self, report):
        kind, reason = report.outcome, ""
        if report.failed:
            self.failed.add(report.nodeid)
            errors = re.findall(r"^E +(.*)", report.longreprtext, re.MULTILINE)
            reason = errors[0] if errors else report.longreprtext
        elif hasattr(report, "wasxfail"):
            kind = "ignored"
        elif report.skipped:
            reason = report.longrepr[2].removeprefix("Skipped: ")
            kind = "ignored" if reason == FOR_THE_STAND_IN else kind
        self.report(report.nodeid, kind, reason[:500])
