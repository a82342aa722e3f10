"""The counter on tiny kernels whose answers are known, and every counted job against the limits."""

import sys
from contextlib import closing

import pytest

from megarray.cuda.sources import OPTIONS, source
from tests.cuda.counts import instructions, jobs
from tests.cuda.counts.cases import JOBS
from tests.cuda.counts.sectors import count_sectors
from tests.cuda.emulator.standin import install
from tests.cuda.emulator.tracing import TracingMachine
from tests.cuda.tools import FOR_THE_STAND_IN, missing, need_emulator, need_nvrtc

pytestmark = pytest.mark.xdist_group("counts")
BLOCKS, THREADS = 100, 64
# Each body, and for one thread: the bytes of (loaded, fetched, written, stored) sectors.
KNOWN = {
    "copy": ("out[i] = in[i];", (4, 4, 4, 4)),
    "vectors": ("store(out + 4 * i, load<4>(in + 4 * i));", (16, 16, 16, 16)),
    "two_instructions": ("store(out + 8 * i, load<8>(in + 8 * i));", (64, 32, 32, 64)),
    "strided": ("out[2 * i] = in[8 * i];", (32, 32, 4, 8)),
    "misaligned": ("out[i + 1] = in[i + 1];", (5, 4.5, 4, 5)),
    "broadcast": ("out[i] = in[0];", (1, 0.5, 4, 4)),
    "reread": ("float x = 0; for (int k = 0; k < 3; ++k) x += in[i]; out[i] = x;", (12, 4, 4, 4)),
    "halves": ("reinterpret_cast<float16*>(out)[i] = cast<float16>(in[i]);", (4, 4, 2, 2)),
    "branches": ("if (i % 2) out[i] = 1; else out[i] = in[i];", (4, 4, 4, 8)),
    "one_function_twice": ("if (i % 2) put(out + i); else put(out + i);", (0, 0, 4, 8)),
    # Were a lane's first store paired with the others' first, each would touch a further sector.
    "skipped_turn": (
        "for (int k = 0; k < 4; ++k) if (k || i % 8) put(out + k * 6400 + i);",
        (0, 0, 15.5, 16),
    ),
    "uneven_loops": (
        "float x = 0; for (int k = 0; k <= i % 2; ++k) x += in[i]; out[i] = x;",
        (8, 4, 4, 4),
    ),
    "through_shared": (
        "__shared__ float tile[64]; tile[threadIdx.x] = in[i]; __syncthreads();"
        "out[i] = tile[63 - threadIdx.x];",
        (4, 4, 4, 4),
    ),
    "few": ("if (threadIdx.x < 8) out[i] = in[i];", (0.5, 0.5, 0.5, 0.5)),
    "wide": ("out[i] = double(in[i]) * 0.1;", (4, 4, 4, 4)),
}


def known_source():
    head = (
        "__global__ void {}(const float* in, float* out) {{ const int i = thread_number(); {} }}\n"
    )
    kernels = (head.format(name, body) for name, (body, _) in KNOWN.items())
    return source("basics.cuh") + "DEVICE void put(float* at) { *at = 1; }\n" + "".join(kernels)


@pytest.fixture(scope="module")
def tracing_machine(request, tmp_path_factory):
    if request.config.getoption("--device") == "cuda":
        pytest.skip(FOR_THE_STAND_IN)
    need_emulator()
    with closing(TracingMachine(tmp_path_factory.mktemp("kernels"))) as machine:
        for name in KNOWN:
            machine.compiler.want(known_source(), name)
        yield machine


@pytest.fixture
def tracer(tracing_machine):
    with install(tracing_machine):
        yield tracing_machine


def known_job(name, blocks=BLOCKS, size=1 << 16):
    module = sys.modules["cupy"].RawModule(
        code=known_source(), options=OPTIONS, name_expressions=[name]
    )
    arrays = jobs.blank(size), jobs.blank(size)
    return jobs.Job(lambda: module.get_function(name)((blocks,), (THREADS,), arrays))


@pytest.mark.parametrize("name", KNOWN)
def test_a_known_kernel_is_counted_exactly(tracer, name):
    ((_, _, counted),) = jobs.count(tracer, known_job(name))
    assert counted[3:] == tuple(BLOCKS * THREADS * own for own in KNOWN[name][1])
    assert counted.threads == BLOCKS * (8 if name == "few" else THREADS)
    assert counted.read == (4 << 16 if counted.loaded else 0)


def test_loads_from_a_table_are_left_out(tracer):
    ((_, _, counted),) = jobs.count(tracer, known_job("copy", size=BLOCKS * THREADS))
    assert (counted.read, counted.loaded) == (0, 0)
    assert count_sectors(tracer.traces[0], table_bytes=0).loaded == counted.stored


@pytest.mark.parametrize(
    ("name", "blocks", "faults"),
    [
        ("copy", 1 << 15, []),
        ("copy", 131, ["idle"]),
        ("few", 1 << 11, ["idle"]),
        ("branches", 1 << 15, ["stores"]),
        ("reread", 1 << 15, ["loads"]),
    ],
)
def test_each_limit_is_noticed(tracer, name, blocks, faults):
    (launch,) = jobs.count(tracer, known_job(name, blocks, size=1 << 21))
    assert launch.faults(rereads=False) == faults


@pytest.mark.slow
def test_float64_instructions_are_counted_apart():
    need_nvrtc()
    if not instructions.find_nvdisasm():
        missing("counting instructions needs nvdisasm: pip install nvidia-cuda-nvdisasm")
    copy, wide = (instructions.count_instructions(known_source(), x) for x in ("copy", "wide"))
    # These are two conversions, the product, and a comparison that flushes denormals.
    assert 5 < copy.total < 20 and (copy.float64, wide.float64) == (0, 4)


@pytest.fixture(scope="module")
def rehearsed(tracing_machine):
    with install(tracing_machine):
        jobs.rehearse(tracing_machine, JOBS.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_a_job_keeps_the_limits(rehearsed, tracer, name):
    launches = jobs.count(tracer, JOBS[name])
    assert launches and all(launch.sectors.written for launch in launches)
    assert [(x.name, x.sectors) for x in launches if x.faults(JOBS[name].rereads)] == []
