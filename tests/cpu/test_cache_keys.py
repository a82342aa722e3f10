"""A variant's spelling is alike in every process, and unlike any other variant's."""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from megarray.cache.keys import spell
from megarray.cpu.runtime import workers
from megarray.cpu.runtime.work import GridAxis
from megarray.cpu.targets.tuning import Caches


def ours(kind):
    """Make a class of this file pass for one of megarray's."""
    kind.__module__ = workers.__name__
    return kind


@ours
class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


@ours
@dataclasses.dataclass(frozen=True)
class Frozen:
    seen: object
    unseen: object = dataclasses.field(default=0, compare=False, repr=False)


@dataclasses.dataclass
class Mutable:
    field: int = 1


class Theirs(NamedTuple):
    field: int


@pytest.fixture
def known(monkeypatch):
    for kind in Colour, Frozen:
        monkeypatch.setattr(workers, kind.__name__, kind, raising=False)


def test_values_that_are_equal_or_print_alike_are_spelled_apart(known):
    values = [
        *(1, True, 1.0, "1", np.int64(1), np.uint64(1), np.float32(1), np.True_, (1,), ((1,),)),
        *(Colour.RED, Colour.BLUE, Colour, Frozen(1), Frozen(1, 1), Frozen, None, "None", ()),
        *(0.0, -0.0, float("nan"), -float("nan"), ("a", "b"), ("a','b",), "('a','b')"),
        *map(np.dtype, ["<f4", ">f4", "i4", "u4", "?", "u1", "V1", "V4"]),
        *((1, 2, 3), Caches(1, 2, 3), GridAxis(1, 2, 3), ((1, 2), 3), (1, (2, 3)), (12, 3)),
        *(workers.work, workers.share, "megarray.cpu.runtime.workers:work"),
    ]
    assert len({spell(value) for value in values} - {None}) == len(values)


TREES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 12) | st.text("(),'\"\\1", max_size=3),
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=6,
)


@given(st.lists(TREES, max_size=20))
def test_trees_are_spelled_alike_only_if_they_are_the_same(trees):
    assert len(set(map(spell, trees))) == len(set(map(repr, trees)))


def test_a_spelling_holds_nothing_of_the_process():
    assert spell(workers.work, Caches(1, 0.5, np.dtype("<i2"))) == (
        "(megarray.cpu.runtime.workers:work,"
        "megarray.cpu.targets.tuning:Caches(1,float[3fe0000000000000],dtype[<i2]))"
    )


@pytest.mark.parametrize(
    "value",
    [object(), [1], {1}, frozenset("ab"), np.ones(2), np.dtype("f4,f4"), Mutable(), 1j, len],
    ids=lambda value: type(value).__name__,
)
def test_any_other_value_is_refused(value):
    with pytest.raises(TypeError, match="a kernel's variant must be made of"):
        spell(Caches(1, 2, (value,)))


def test_code_that_the_source_digest_does_not_cover_has_no_key():
    twin = ours(NamedTuple("Workers", []))
    for value in Theirs(1), Theirs, ours, lambda: 1, twin, Frozen(1), np.float32:
        assert spell(1, (value,)) is None
