"""What a call costs apart from its work: when repeated, the first time, and on import."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import megarray
from bench.case import Case, Contest, Setup, Suite, Target, Work
from bench.suites.conv import conv
from bench.suites.convert import quantize, relayout
from bench.suites.crops import crops
from bench.suites.dct import dct
from bench.suites.matmul import matmul
from bench.suites.pool import pool
from bench.suites.reduce import reduce
from bench.suites.warp import warp
from bench.suites.windows import im2col
from bench.timing import wall_timer

# So little work that all of the time is the call's own.
TINY = [
    warp((1, 4, 4, 3), "uint8", "linear", "replicate"),
    im2col((1, 1, 4, 4), "float32", kernel=3),
    conv((1, 4, 4, 4), "float32", "NHWC", out=4, kernel=3),
    conv((1, 4, 4, 4), "int8", "NHWC", out=4, kernel=3),
    pool("max", (1, 4, 4, 4), "float32", "NHWC", kernel=2, stride=2),
    matmul((4, 4, 4), "int8"),
    reduce("sum", (16,), "float32"),
    dct((1, 1, 8, 8), "uint8"),
    quantize((1, 1, 4, 4), "float32", "qint8"),
    relayout((1, 4, 2, 2), "float32", "NCHW", "NHWC"),
]
# Large enough to take the kernels that real work takes.
FIRST = [
    warp((1, 256, 256, 3), "uint8", "linear", "replicate"),
    warp((1, 256, 256, 4), "float32", "lanczos4", "reflect"),
    crops(2, 112),
    im2col((1, 16, 56, 56), "float32", kernel=3, padding=1),
    conv((1, 64, 28, 28), "float32", "NHWC", out=64, kernel=3),
    conv((1, 64, 28, 28), "int8", "NHWC", out=64, kernel=3),
    matmul((256, 256, 256), "int8"),
    reduce("sum", (500, 500), "float32", axis=(0,)),
    dct((1, 3, 256, 256), "uint8"),
]


def _allow(label: str, case: Case, seconds: float, once: Callable[[], float] | None = None) -> Case:
    def build(setup: Setup) -> Contest:
        return replace(case.build(setup), peers=tuple, work=Work(), allowed=seconds, time_once=once)

    return Case(f"{label} {case.name}", build)


def _in_new_process(code: str) -> float:
    root = Path(__file__).parents[2]
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=root, env=env))


def first_call_cost(index: int) -> float:
    """How much longer the first call takes than the second, loading the compiler included."""
    call = FIRST[index].build(Setup(1, np.random.default_rng(0))).ours
    return max(wall_timer(call, 1) - wall_timer(call, 1), 1e-6)


def _first_call(index: int) -> Case:
    code = f"import {__name__} as calls; print(calls.first_call_cost({index}))"
    return _allow("first", FIRST[index], 0.3, partial(_in_new_process, code))


def _import(setup: Setup) -> Contest:
    code = "import numpy, timeit; print(timeit.timeit('import megarray', number=1))"
    return Contest(
        lambda: megarray.__name__, allowed=0.06, time_once=partial(_in_new_process, code)
    )


SUITES = {
    "small": Suite(
        [
            warp((1, 36, 36, 3), "uint8", "linear", "replicate"),
            conv((1, 4, 8, 8), "float32", "NCHW", out=4, kernel=3, packed=False),
            reduce("sum", (1000,), "float32"),
        ],
        targets=[Target(0.7, 0.3)],
    ),
    "overhead": Suite([_allow("repeated", case, 8e-6) for case in TINY], targets=[Target(worst=1)]),
    "startup": Suite(
        [Case("import megarray", _import), *map(_first_call, range(len(FIRST)))],
        targets=[Target(worst=1)],
    ),
}
