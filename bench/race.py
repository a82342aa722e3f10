"""Run one case: check the results, then time every contender."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Peer, Platform, Setup
from bench.timing import best_time, finishes_within, settle

ROUNDS = 2  # contenders take turns, so a slow spell of the machine does not decide a race
BRIEF_BUDGET, FULL_BUDGET = 0.04, 0.2  # seconds for each contender
FIRST_CALL = 0.05  # seconds that the array API path may take to import and plan
AT_THE_LIMIT = 0.75  # of the time that bare loops take
OUT_OF_THE_RACE = 4  # times the best peer's time


@dataclass(frozen=True)
class Result:
    """Times are in seconds."""

    name: str
    ours: float
    peers: dict[str, float]
    limit: str  # the machine's limit that binds this case
    share: float  # of that limit
    faults: list[str]  # the checks that failed
    generic: float | None = None  # with kernels=False

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.best_peer] / self.ours

    @property
    def is_at_limit(self) -> bool:
        """Whether the best peer and megarray are both so near the limit that neither can win."""
        return min(self.share, self.share / self.ratio) >= AT_THE_LIMIT


def race(
    case: Case, setup: Setup, platform: Platform, budget: float, *, generic: bool = False
) -> Result:
    """Give each contender about ``budget`` seconds; ``generic`` adds our array-API path."""
    contest = case.build(setup)
    peers = list(contest.peers())
    faults = check(contest, peers, platform.to_host)

    def measure(call: Call, give_up: float = math.inf) -> float:
        if setup.threads > 1:
            settle()
        return best_time(call, platform.timer, budget / ROUNDS, give_up)

    ours = math.inf
    times = {"allowed": contest.allowed} if contest.allowed else {}
    for _ in range(ROUNDS):
        ours = min(ours, contest.time_once() if contest.time_once else measure(contest.ours))
        for peer in peers:
            give_up = OUT_OF_THE_RACE * min(times.values(), default=math.inf)
            if (known := times.get(peer.name)) is None or known < give_up:
                seconds = peer.time_once() if peer.time_once else measure(peer.run, give_up)
                times[peer.name] = min(known or math.inf, seconds)
    least, limit = platform.limit(contest.work, setup.threads)
    if least > ours:  # The limit was measured in a slow spell of the machine.
        platform.forget_limits()
        least, limit = platform.limit(contest.work, setup.threads)
    untuned = _time_generic(contest.ours, measure, OUT_OF_THE_RACE * ours) if generic else None
    return Result(case.name, ours, times, limit, least / ours, faults, untuned)


def _time_generic(call: Call, measure: Callable[[Call, float], float], give_up: float) -> float:
    """Infinite if a call is still running after ``give_up``, as some would for many seconds."""
    with megarray.config_context(kernels=False):
        finishes = finishes_within(call, give_up + FIRST_CALL)
        return measure(call, give_up) if finishes else math.inf


def check(contest: Contest, peers: list[Peer], to_host: Callable[[Any], Array]) -> list[str]:
    """How our result fails to match the peers' or the expected one."""
    ours = contest.ours()
    if str(getattr(ours, "dtype", "")) == "torch.bfloat16":  # NumPy cannot take it.
        ours = ours.float()
    ours = to_host(ours.values if isinstance(ours, megarray.QuantizedArray) else ours)
    judges = [peer for peer in peers if not contest.expected or peer.tolerance is not None]
    if contest.expected:
        judges.insert(0, Peer("the reference", contest.expected))
    faults = []
    for judge in judges:
        error = difference(ours, to_host(judge.view(judge.run())))
        if not error <= (contest.tolerance if judge.tolerance is None else judge.tolerance):
            faults.append(f"differs from {judge.name} by {error:.2g} of the norm")
    return faults


def difference(actual: Array, expected: Array) -> float:
    """The norm of the difference as a share of the norm of ``expected``; axes may be merged."""
    if actual.size != expected.size:
        return math.inf
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    if np.array_equal(actual, expected):
        return 0.0
    step = 1 << 16
    error = norm = 0.0
    for start in range(0, actual.size, step):
        piece = expected[start : start + step].astype(np.float64)
        error += np.square(piece - actual[start : start + step]).sum()
        norm += np.square(piece).sum()
    return math.sqrt(error / norm) if norm else math.inf
