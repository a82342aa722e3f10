"""Valid calls of every operator, made from a choice of options and a random generator.

`CASES` names a fixed set in which every two options of a family meet; `strategies` draws more.
"""

import itertools
import zlib

import numpy as np

from tests.support.calls import (  # noqa: F401
    adjoints,
    bfloat16,
    conversions,
    deformations,
    filter,
    products,
    reduction,
    resize,
    runtimes,
    warp,
    windows,
)
from tests.support.calls.family import FAMILIES, Call, Maker, pairwise

__all__ = ["CASES", "FAMILIES", "Call", "Maker", "case", "cases_of"]


def label(value):
    return "x".join(map(label, value)) if isinstance(value, tuple) else str(value)


LONGEST_NAME = 90  # pytest does not show much longer ones
CASES = {
    "-".join([name, str(number), *map(label, options.values())])[:LONGEST_NAME]: (family, options)
    for name, family in FAMILIES.items()
    for number, options in enumerate(pairwise(family.options))
}


def case(name, shortest=7, longest=24):
    """The call that a key of `CASES` stands for, with sizes drawn from the given range."""
    family, options = CASES[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return family.build(Maker(rng, shortest, longest), **options)


def cases_of(count):
    """The names of `count` cases spread over each family, past its first and plainest."""
    families = [list(names) for _, names in itertools.groupby(CASES, lambda n: n.split("-")[0])]
    return [name for names in families for name in names[1 :: len(names) // count or 1][:count]]
