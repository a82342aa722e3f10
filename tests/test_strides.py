"""Merging the loops of a nest."""

import numpy as np

from megarray.strides import Axis, merged


def visited(axes):
    """The offsets in each array, in the order of a nest that is listed innermost first."""
    offsets = np.zeros((1, 3), int)
    for axis in axes:
        offsets = np.concatenate([offsets + np.multiply(i, axis.steps) for i in range(axis.size)])
    return offsets.tolist()


def test_a_merged_nest_visits_the_same_places_in_the_same_order(rng):
    for _ in range(200):
        axes = [Axis(2, 4, 1, 0)]
        for size in rng.integers(1, 4, 4).tolist():
            steps = np.multiply(axes[-1].size, axes[-1].steps) * rng.choice([1, 1, 1, 1, 0, -2], 3)
            axes.append(Axis(size, *steps.tolist()))
        assert visited(merged(axes)) == visited(axes)


def test_loops_merge_only_where_every_array_continues():
    axes = [Axis(3, 4, 1), Axis(1, 99, 7), Axis(5, 12, 3), Axis(2, 60, 0), Axis(2, 120, 0)]
    assert merged(axes) == [Axis(15, 4, 1), Axis(4, 60, 0)]
