"""Running a call on the tracing machine, and the limits that its launches must keep."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from tests.cuda.counts.sectors import Sectors, count_sectors

MAX_STORES = 1.25
MAX_LOADS = 2
FEW_STORES = 0.01  # Under this share of what is read, stores may be lone totals.
LARGE_BYTES = 1 << 23  # An H100 moves so much in about the time of a launch.
# It has 132 multiprocessors. At 64 bytes a thread, so many threads cover its memory's latency.
MIN_BLOCKS, MIN_THREADS = 132, 32768


class Job(NamedTuple):
    call: Callable
    rereads: bool = False  # Windows or taps overlap, and the L1 cache is meant to serve them.
    reads: int | None = None  # The bytes that its first launch needs, if not its whole operands.


class Counted(NamedTuple):
    code: str
    name: str
    sectors: Sectors

    @property
    def kernel(self):
        return self.name.partition("<")[0]

    def faults(self, rereads):
        """The limits that this launch breaks."""
        s = self.sectors
        if max(s.read, s.written) < LARGE_BYTES:
            return []
        broken = {
            "stores": s.stored > max(MAX_STORES * s.written, FEW_STORES * s.read),
            "loads": not rereads and s.loaded > MAX_LOADS * s.read,
            "fetches": s.fetched > MAX_LOADS * max(s.read, s.written),
            "idle": s.blocks < MIN_BLOCKS or s.threads < MIN_THREADS,
        }
        return [limit for limit, is_broken in broken.items() if is_broken]


def blank(shape, dtype="float32"):
    """An array on the GPU, which takes no memory until it is touched."""
    return sys.modules["cupy"].empty(shape, dtype)


def rehearse(machine, jobs):
    """Learn which kernels the jobs launch, so that they are built together."""
    with machine.dry_run():
        for job in jobs:
            job.call()


def count(machine, job):
    """The job's launches. Of those of one variant, as in each chunk, only the largest."""
    machine.traces.clear()
    job.call()
    largest = {}
    for trace in machine.traces:
        largest[trace.name] = max(largest.get(trace.name, trace), trace, key=lambda t: t.blocks)
    counted = [Counted(t.code, t.name, count_sectors(t)) for t in largest.values()]
    if job.reads:
        counted[0] = counted[0]._replace(sectors=counted[0].sectors._replace(read=job.reads))
    return counted
