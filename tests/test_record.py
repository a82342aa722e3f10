"""Plans act as frozen dataclasses."""

import pickle
from dataclasses import FrozenInstanceError, replace

import pytest

from megarray.plans.record import Record


class Point(Record):
    x: int
    y: int = 2


class Other(Point): ...


def test_a_record_is_a_value():
    point = Point(1)
    assert point == Point(y=2, x=1) == pickle.loads(pickle.dumps(point)) != Other(1)
    assert len({point, Point(1, 2), replace(point, y=3)}) == 2
    assert repr(replace(Other(1), y=3)) == "Other(x=1, y=3)"
    with pytest.raises(FrozenInstanceError):
        point.x = 5


@pytest.mark.parametrize("fields", [{}, {"x": 1, "z": 3}])
def test_a_missing_or_unknown_field_is_refused(fields):
    with pytest.raises(TypeError, match="takes x, y"):
        Point(**fields)
