"""A plugin of pytest that runs a share of each test's cases, since emulation is slow."""

from collections import defaultdict
from zlib import crc32

import pytest


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="of each test's cases")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    cases = defaultdict(list)
    # Every Nth case in their own order could miss all but one value of a parameter.
    for item in sorted(items, key=lambda item: crc32(item.nodeid.encode())):
        cases[item.nodeid.partition("[")[0]].append(item)
    kept = {item for group in cases.values() for item in group[:: config.getoption("--one-in")]}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
