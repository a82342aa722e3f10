"""The emulator finds planted bugs."""

import subprocess
import sys

import pytest

from tests.cuda.edges import edge
from tests.cuda.emulator.machine import KernelError

WINDOWS, WINDOWS_BY_4 = (f"windows-im2col-float32-{size}-1" for size in (11, 10))
REDUCE, WARP = "reduce-(70001,)-None-float32-sum", "warp_tiles_that_touch_each_edge-linear"
BUGS = {
    "overrun": (WINDOWS_BY_4, "plane >= s.threads", "plane > s.threads", "AddressSanitizer"),
    "overread": (WARP, "pixels.height + 1 - TAPS", "pixels.height", "AddressSanitizer"),
    "misaligned": (WARP, "uint32*>(at + place)", "uint32*>(at)", "misaligned"),
    "misaligned load": (REDUCE, "(first + reduced.", "(first + 1 + reduced.", "misaligned"),
    "misaligned store": (WINDOWS_BY_4, "store(out, ", "store(out + 1, ", "misaligned"),
    "overflow": (WINDOWS, "output * stride", "(output + 0x7FFFFFFF) * stride", "integer overflow"),
    "argument": (WINDOWS, "const T fill,", "const T fill, int,", "wrong number"),
    "struct": (WINDOWS, "int band_rows;", "int band_rows, extra;", "argument 4"),
    "shared": (REDUCE, "[RESULTS][BLOCK_THREADS + 1]", "[RESULTS][200]", "out of bounds"),
    "divergence": (REDUCE, "__syncthreads();  //", "if (lane) __syncthreads();  //", "deadlock"),
    "no barrier": (REDUCE, "__syncthreads();", "", "NaN places"),
    "wrong value": (WARP, "weights[1] = t;", "weights[1] = t * t;", "are wrong"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found(emulated, monkeypatch, bug):
    from megarray.cuda import launch, sources

    name, right, wrong, report = BUGS[bug]
    monkeypatch.setattr(launch, "source", lambda file: sources.source(file).replace(right, wrong))
    monkeypatch.setattr(launch, "compiled", launch.compiled.__wrapped__)
    monkeypatch.setattr(emulated.machine, "reversed", False)
    with pytest.raises((KernelError, AssertionError), match=report):
        emulated.check_kernel(edge(name), "cuda.")


@pytest.mark.slow
def test_the_whole_suite_passes_on_the_emulator(machine, request):
    options = "-p tests.cuda.emulate --device cuda --ignore tests/cuda -k cuda -q tests"
    command = [sys.executable, "-m", "pytest", *options.split()]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
