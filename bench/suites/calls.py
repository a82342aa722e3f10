"""What a repeated call costs apart from its work."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from bench import idle_cupy
from bench.case import Case, Contest, Setup, Suite, Target, Work
from bench.suites.conv import conv
from bench.suites.convert import quantize, relayout
from bench.suites.dct import dct
from bench.suites.matmul import matmul
from bench.suites.pool import pool
from bench.suites.reduce import reduce
from bench.suites.warp import warp
from bench.suites.windows import im2col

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


def _repeated(case: Case) -> Case:
    def build(setup: Setup) -> Contest:
        return replace(case.build(setup), peers=tuple, work=Work(), allowed=8e-6)

    return Case(f"repeated {case.name}", build)


@cache
def against_idle_cupy() -> dict[str, tuple[int, float]]:
    command, root = [sys.executable, "-m", idle_cupy.__name__], Path(__file__).parents[2]
    return json.loads(subprocess.check_output(command, cwd=root))


def _on_gpu(name: str) -> Case:
    """The check is that the call launches something."""

    def build(setup: Setup) -> Contest:
        launches, seconds = against_idle_cupy()[name]
        return Contest(
            lambda: launches > 0, expected=lambda: True, allowed=8e-6, time_once=lambda: seconds
        )

    return Case(f"repeated {name} on an idle GPU", build)


SUITES = {
    "small": Suite(
        [
            warp((1, 36, 36, 3), "uint8", "linear", "replicate"),
            conv((1, 4, 8, 8), "float32", "NCHW", out=4, kernel=3, packed=False),
            reduce("sum", (1000,), "float32"),
        ],
        targets=[Target(0.7, 0.3)],
    ),
    "overhead": Suite([*map(_repeated, TINY)], targets=[Target(worst=1)]),
    "gpu-overhead": Suite([*map(_on_gpu, idle_cupy.CALLS)], targets=[Target(worst=1)]),
}
