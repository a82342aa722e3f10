"""Hunt for slow corners with cases drawn from a seed across every public function."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean

from bench.case import Case, Platform, Setup
from bench.draw import Draw
from bench.race import BRIEF_BUDGET, FULL_BUDGET, Result, race
from bench.report import row
from bench.roads import ROADS, WRAPPERS, on_road
from bench.suites import (
    adjoints,
    bfloat16_ops,
    conv,
    convert,
    crops,
    dct,
    deformations,
    filters,
    int8,
    layers,
    matmul,
    pool,
    reduce,
    resize,
    resize_options,
    resize_rotated,
    warp,
    windows,
)

FAMILIES = (
    warp,
    warp,
    deformations,
    crops,
    resize,
    resize_options,
    resize_options,
    resize_rotated,
    windows,
    conv,
    conv,
    adjoints,
    pool,
    filters,
    layers,
    matmul,
    reduce,
    dct,
    convert,
    bfloat16_ops,
    int8,
)
SHORTEST = 100e-6  # below this, a case measures the cost of a call, which has its own suite
LEAST_RATIO = 0.9
LEAST_GAIN = 0.9  # over kernels=False, which is the same code wherever no kernel applies


def draw_cases(
    seed: int, reach: float, pattern: str, count: int, least: float = 0
) -> Iterator[Case]:
    """Up to ``count`` cases whose names match ``pattern``."""
    draw = Draw(seed, reach, least)
    for _ in range(10_000 * count):
        case = draw.pick(*FAMILIES).draw_case(draw)
        case = on_road(case, draw.pick("contiguous", *(WRAPPERS if case.is_dense else ROADS)))
        if re.search(pattern, case.name):
            yield case
            if (count := count - 1) == 0:
                return


def loses_to_peer(result: Result) -> bool:
    return result.ours > SHORTEST and result.ratio < LEAST_RATIO


def loses_to_generic(result: Result) -> bool:
    return result.ours > SHORTEST and (result.generic or math.inf) < LEAST_GAIN * result.ours


def screen(case: Case, setup: Callable[[], Setup], platform: Platform) -> Result:
    """A brief race, and a full one only if that is lost: most cases win by far more than noise."""
    brief = race(case, setup(), platform, BRIEF_BUDGET, generic=True)
    if loses_to_peer(brief) or loses_to_generic(brief):
        return race(case, setup(), platform, FULL_BUDGET, generic=True)
    return brief


def findings(results: Sequence[Result]) -> Iterator[str]:
    """The cases that lose to a peer or to our own array-API path, worst first."""
    long = sorted((r for r in results if r.ours > SHORTEST), key=lambda r: r.ratio)
    if long:
        mean, at_limit = geometric_mean(r.ratio for r in long), sum(r.is_at_limit for r in long)
        yield (
            f"above {SHORTEST * 1e6:.0f} us: geometric mean {mean:.2f}x, worst "
            f"{long[0].ratio:.2f}x; in {at_limit} both sides are at the machine's limit"
        )
    losses = {
        f"under {LEAST_RATIO}x the best peer": [*filter(loses_to_peer, long)],
        "slower than kernels=False": [*filter(loses_to_generic, long)],
    }
    for title, lost in losses.items():
        yield f"{len(lost)} of the {len(long)} cases above {SHORTEST * 1e6:.0f} us are {title}"
        yield from map(row, lost)
