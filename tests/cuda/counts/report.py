"""The table that ``python -m bench counts`` prints."""

import re
import tempfile
from contextlib import closing
from pathlib import Path

from tests.cuda.counts.cases import JOBS
from tests.cuda.counts.instructions import count_instructions, find_nvdisasm
from tests.cuda.counts.jobs import count, rehearse
from tests.cuda.emulator.standin import install
from tests.cuda.emulator.tracing import TracingMachine

TITLE = "Counts from the host emulator and from NVRTC's code for sm_90. They are not speeds.\n"
COLUMNS = ["Job", "Kernel", "Blocks", "Threads", "Stores", "Loads", "Fetches"]
COLUMNS += ["Instructions", "float64", "Registers", "Over the limit"]


def ratio(touched, needed):
    return f"{touched / needed:.2f}" if needed else "-"


def cells(launch, job):
    s = launch.sectors
    code = count_instructions(launch.code, launch.name) if find_nvdisasm() else "---"
    ratios = ratio(s.stored, s.written), ratio(s.loaded, s.read), ratio(s.fetched, s.read)
    faults = ", ".join(launch.faults(job.rereads))
    return [launch.kernel, f"{s.blocks:,}", f"{s.threads:,.0f}", *ratios, *map(str, code), faults]


def print_row(row):
    print("|", " | ".join(row), "|", flush=True)


def chosen_jobs(pattern):
    return {name: job for name, job in JOBS.items() if re.search(pattern, name)}


def count_all(jobs):
    with tempfile.TemporaryDirectory() as folder, closing(TracingMachine(Path(folder))) as machine:
        with install(machine):
            rehearse(machine, jobs.values())
            return {name: count(machine, job) for name, job in jobs.items()}


def print_counts(jobs):
    """Print a Markdown table, and return whether every launch keeps the limits."""
    print(TITLE, flush=True)
    if not find_nvdisasm():
        print("To count instructions too, install CuPy, NVRTC and nvdisasm: pip install '.[dev]'\n")
    counted = count_all(jobs)  # NVRTC needs the real CuPy, so it waits for the stand-in to go.
    print_row(COLUMNS)
    print("|---|---|" + "--:|" * (len(COLUMNS) - 3) + "---|")
    for name, launches in counted.items():
        for i, launch in enumerate(launches):
            print_row(["" if i else name, *cells(launch, jobs[name])])
    return not any(x.faults(jobs[name].rereads) for name in jobs for x in counted[name])
