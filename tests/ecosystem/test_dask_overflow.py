"""The tests of integers that do not fit, on Dask arrays that are cut at random."""

import zlib

import pytest

from tests.ecosystem.dask_path import DaskPath
from tests.test_overflow import *  # noqa: F403

pytestmark = pytest.mark.paths("tuned")  # one run of each, which `path` sends elsewhere


@pytest.fixture
def path(request):
    return DaskPath(zlib.crc32(request.node.name.encode()), most=4)
