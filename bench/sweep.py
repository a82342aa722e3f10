"""Hunt for slow corners with cases drawn from a seed across every public function."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bench.case import Case
from bench.draw import Draw
from bench.race import Result
from bench.report import row
from bench.suites import conv, convert, crops, dct, matmul, pool, reduce, warp, windows

FAMILIES = (warp, warp, crops, windows, conv, conv, pool, matmul, reduce, dct, convert)
SHORTEST = 100e-6  # below this, a case measures the cost of a call, which has its own suite
LEAST_RATIO = 0.8
LEAST_GAIN = 0.9  # over kernels=False, which is the same code wherever no kernel applies


def draw_cases(seed: int, reach: float, pattern: str, count: int) -> Iterator[Case]:
    """Up to ``count`` cases whose names match ``pattern``."""
    draw = Draw(seed, reach)
    for _ in range(10_000 * count):
        case = _with_inputs(
            draw.pick(*FAMILIES).draw_case(draw),
            draw.pick("contiguous", "contiguous", "strided", "torch"),
        )
        if re.search(pattern, case.name):
            yield case
            if (count := count - 1) == 0:
                return


def _with_inputs(case: Case, inputs: str) -> Case:
    return Case(f"{case.name} {inputs}", lambda setup: case.build(replace(setup, inputs=inputs)))


def findings(results: Sequence[Result]) -> Iterator[str]:
    """The cases that lose to a peer or to our own array-API path, worst first."""
    long = sorted((r for r in results if r.ours > SHORTEST), key=lambda r: r.ratio)
    losses = {
        f"under {LEAST_RATIO}x the best peer": [r for r in long if r.ratio < LEAST_RATIO],
        "slower than kernels=False": [
            r for r in long if r.generic is not None and r.generic < LEAST_GAIN * r.ours
        ],
    }
    for title, lost in losses.items():
        yield f"{len(lost)} of the {len(long)} cases above {SHORTEST * 1e6:.0f} us are {title}"
        yield from map(row, lost)
