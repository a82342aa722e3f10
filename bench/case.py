"""What a benchmark is made of: cases, gathered in suites, run on a platform."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

import numpy as np

Array = Any
Call = Callable[[], Any]
P = ParamSpec("P")


class Lacking(Exception):
    """This machine lacks a peer. A case is skipped only if that leaves it nothing to race."""


@dataclass(frozen=True)
class Setup:
    """The conditions of one case, and the source of its data."""

    threads: int
    rng: np.random.Generator
    inputs: str = "contiguous"  # or "strided", "transposed", "planar" (for images) or "torch"

    def random(self, shape: Sequence[int], dtype: str, bound: float | None = None) -> Array:
        """Uniform noise within ``bound`` of zero: by default -1 to 1, or all integer levels."""
        if np.dtype(dtype).kind == "f":
            noise = self.rng.random(shape, np.float32)
            noise -= 0.5
            noise *= 2 * (bound or 1)
            return noise.astype(dtype, copy=False)
        levels = np.iinfo(dtype)
        high = int(bound or levels.max)
        return self.rng.integers(max(levels.min, -high), high, shape, np.dtype(dtype), True)

    def store(self, values: Array) -> Array:
        """``values`` as every contender finds them in memory."""
        if self.inputs == "transposed":  # channels first as a view of channels last, or the like
            second = 1 if values.ndim > 2 else 0
            old, new = self.rng.permutation([second, -1])
            return np.moveaxis(np.moveaxis(values, old, new).copy(), new, old)
        if self.inputs == "planar":
            return np.moveaxis(np.moveaxis(values, -1, 1).copy(), 1, -1)
        if self.inputs != "strided":
            return np.ascontiguousarray(values)
        axis = int(self.rng.integers(values.ndim))
        return np.repeat(values, 2, axis)[(slice(None),) * axis + (slice(None, None, 2),)]

    def store_image(self, values: Array) -> Array:
        """``store`` for (H, W, C), whose transposes are planes or columns."""
        is_view = self.inputs in ("transposed", "planar")
        return self.store(values[None])[0] if is_view else self.store(values)

    def give(self, values: Array) -> Array:
        """``values`` as megarray receives them, without a copy."""
        if self.inputs != "torch":
            return values
        import torch

        return torch.from_numpy(values)


@dataclass(frozen=True)
class Peer:
    """Another library's way to the same result."""

    name: str
    run: Call
    # Brings the result into our order of axes for the check. It is not timed.
    view: Callable[[Any], Any] = lambda result: result
    # Replaces the contest's tolerance, and has this peer checked even if there is an ``expected``.
    tolerance: float | None = None
    # Replaces the repeated timing of ``run``, for a cost that is paid only once.
    time_once: Callable[[], float] | None = None


@dataclass(frozen=True)
class Work:
    """The least that any implementation must do."""

    read: int = 0  # bytes
    written: int = 0  # bytes
    operations: int = 0  # a multiply-add counts as two
    arithmetic: str = "float32"  # or another name in ``limits.ARITHMETICS``


@dataclass(frozen=True)
class Contest:
    """One public call with its data in place, and what it is measured against."""

    ours: Call
    peers: Callable[[], Iterable[Peer]] = tuple
    work: Work = Work()
    # The largest accepted difference between two results, as a share of their norm.
    tolerance: float = 0.0
    # Replaces the peers in the check, where they are inaccurate or do other work.
    expected: Call | None = None
    # A time in seconds that stands in for a peer.
    allowed: float | None = None
    # Replaces the repeated timing of ``ours``, for a cost that is paid only once.
    time_once: Callable[[], float] | None = None


@dataclass(frozen=True)
class Case:
    """A named contest whose data is made only when it runs."""

    name: str
    build: Callable[[Setup], Contest]
    is_dense: bool = False  # It makes its own arrays, whatever ``Setup.inputs`` asks for.


def case(build: Callable[Concatenate[Setup, P], Contest]) -> Callable[P, Case]:
    """Turn ``build(setup, ...)`` into a maker of cases that are named after their arguments."""

    def make(*args: P.args, **kwargs: P.kwargs) -> Case:
        defaults = build.__kwdefaults__ or {}
        options = (f"{k}={_spell(v)}" for k, v in kwargs.items() if v != defaults.get(k))
        name = " ".join([build.__name__, *map(_spell, args), *options])
        return Case(name, lambda setup: build(setup, *args, **kwargs))

    return make


def _spell(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


@dataclass(frozen=True)
class Target:
    """The least ratios, peer's time over ours, that a suite or ``only`` a part should reach."""

    mean: float | None = None
    worst: float | None = None
    label: str = ""
    only: Sequence[Case] | None = None

    def covers(self, name: str) -> bool:
        return self.only is None or any(case.name == name for case in self.only)


@dataclass(frozen=True)
class Suite:
    """Cases that are summarised together. A quick run leaves out ``more``."""

    cases: Sequence[Case]
    more: Sequence[Case] = ()
    targets: Sequence[Target] = (Target(),)


Groups = Mapping[str, Sequence[Case]]


def grouped(groups: Groups, *targets: Target, more: Groups | None = None) -> Suite:
    """A suite with a summary for each group, since one mean over unlike cases says little.

    ``more`` adds cases and groups that a quick run leaves out.
    """
    more = more or {}
    joined = {label: [*groups.get(label, ()), *more.get(label, ())] for label in [*groups, *more]}
    quick = {case.name: case for cases in groups.values() for case in cases}
    left = {case.name: case for cases in more.values() for case in cases if case.name not in quick}
    lines = [Target(label=label, only=cases) for label, cases in joined.items()]
    return Suite([*quick.values()], [*left.values()], [*lines, *targets])


# Runs a call so many times and returns the seconds that took in all.
Timer = Callable[[Call, int], float]


@dataclass(frozen=True)
class Platform:
    """All that differs between devices."""

    suites: Mapping[str, Suite]
    timer: Timer
    # The least seconds for some work on so many threads, and the name of the limit that binds.
    limit: Callable[[Work, int], tuple[float, str]]
    to_host: Callable[[Any], Array] = np.asarray
    hardware: Callable[[], str] = lambda: "cpu"
    forget_limits: Callable[[], None] = lambda: None
