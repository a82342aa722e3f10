"""A family of calls: a builder and the values that each of its options can take."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.reference.numbers import LEVELS
from tests.support.arrays import make_type, random
from tests.support.paths import map_operands

FAMILIES = {}


class Call(NamedTuple):
    op: str
    args: list
    kwargs: dict
    may_sync: bool = False  # only the values can tell whether its result overflows

    def run(self, path):
        path.may_sync = self.may_sync
        return path.call(self.op, *self.args, **self.kwargs)

    def check(self, path):
        path.may_sync = self.may_sync
        return path.check(self.op, *self.args, **self.kwargs)

    def map_operands(self, function):
        return Call(
            self.op, *map_operands(function, self.op, self.args, self.kwargs), self.may_sync
        )


class Family(NamedTuple):
    build: Callable[..., Call]
    options: dict[str, list]


class Maker(NamedTuple):
    """The source of a builder's sizes and data."""

    rng: np.random.Generator
    shortest: int
    longest: int

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def extent(self):
        return self.between(self.shortest, self.longest)

    def array(self, shape, dtype):
        return random(self.rng, shape, dtype)

    def type(self, name, span, **options):
        """A dtype, None, or a quantized type whose levels cover `span`."""
        if name not in LEVELS:
            return name and np.dtype(name)
        _, lowest, highest = LEVELS[name]
        return make_type(name, span / min(highest - lowest, 2**16), **options)

    def type_per_channel(self, name, span, channels, axis, **options):
        if name.startswith("qu"):
            options["zero_point"] = self.rng.integers(0, LEVELS[name][2], channels, endpoint=True)
        return self.type(name, span * self.rng.uniform(0.5, 2, channels), axis=axis, **options)


def family(**options):
    def register(build):
        FAMILIES[build.__name__] = Family(build, options)
        return build

    return register


def pairwise(options):
    """Yield a few choices of `options`, in which each value meets each value of every other."""
    columns = [[(key, i) for i in range(len(values))] for key, values in options.items()]
    if len(columns) == 1:
        yield from ({key: options[key][i]} for key, i in columns[0])
    columns.sort(key=len, reverse=True)
    unmet = dict.fromkeys(
        pair for a, b in itertools.combinations(columns, 2) for pair in itertools.product(a, b)
    )
    while unmet:
        row = list(next(iter(unmet)))
        for column in columns:
            if not any(choice in row for choice in column):
                row.append(max(column, key=lambda choice: merit(choice, row, unmet)))
        for pair in itertools.permutations(row, 2):
            unmet.pop(pair, None)
        yield {key: values[dict(row)[key]] for key, values in options.items()}


def merit(choice, row, unmet):
    """How many pairs `choice` completes in this row, and then how many it is still missing."""
    completed = sum((choice, other) in unmet or (other, choice) in unmet for other in row)
    return completed, sum(choice in pair for pair in unmet)
