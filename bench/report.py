"""Results as lines of text."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from bench.case import Target
from bench.race import Result

HEADER = f"{'ratio':>7} {'ours':>9} {'best peer':>9} {'':<21} {'share of limit':<14} case"


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def row(result: Result) -> str:
    """One case, in the columns of ``HEADER``."""
    share = f"{result.share:4.0%} {result.limit}" if result.limit else ""
    peer = f"{duration(result.peers[result.best_peer]):>9} {result.best_peer:<21}"
    line = f"{result.ratio:6.2f}x {duration(result.ours):>9} {peer} {share:<14} {result.name}"
    if result.generic is not None and math.isfinite(result.generic):
        line += f" [{result.generic / result.ours:.2f}x kernels=False]"
    if result.is_at_limit:
        line += " [both at the limit]"
    return line + wrong(result.faults)


def wrong(faults: Sequence[str]) -> str:
    return "".join(f"\n  WRONG: {fault}" for fault in faults)


def libraries(results: Sequence[Result]) -> list[str]:
    """The peers that ran. The first word of a peer's name is its library."""
    return sorted({name.split()[0] for result in results for name in result.peers})


def summary(suite: str, target: Target, results: Sequence[Result]) -> str | None:
    """The geometric mean and the worst case beside their targets, if any such case ran."""
    results = [result for result in results if target.covers(result.name)]
    if not results:
        return None
    mean = geometric_mean(result.ratio for result in results)
    worst = min(results, key=lambda result: result.ratio)
    title = f"{suite} {target.label}".strip()
    return (
        f"{title} ({len(results)} cases, against {', '.join(libraries(results))}): "
        f"geometric mean {_against(mean, target.mean)}, "
        f"worst {_against(worst.ratio, target.worst)}: {worst.name}"
    )


def _against(ratio: float, target: float | None) -> str:
    if target is None:
        return f"{ratio:.2f}x"
    return f"{ratio:.2f}x (target {target:.2g}x {'met' if ratio >= target else 'MISSED'})"
