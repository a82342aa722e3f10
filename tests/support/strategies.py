"""Hypothesis strategies for valid calls on awkward arrays.

MEGARRAY_TEST_EXAMPLES sets the number of cases per family, and `--hypothesis-seed` draws others.
"""

import itertools
import os

import numpy as np
from hypothesis import HealthCheck, note, reject, settings
from hypothesis import strategies as st

from tests import reference
from tests.support.arrays import AWKWARD, awkward
from tests.support.calls import FAMILIES, Maker
from tests.support.paths import GenericPath

EXAMPLES = os.environ.get("MEGARRAY_TEST_EXAMPLES")
SETTINGS = settings(
    max_examples=int(EXAMPLES or 4),
    derandomize=EXAMPLES is None,
    database=None,
    deadline=None,  # a first call compiles
    suppress_health_check=list(HealthCheck),
)

# Made once, as Hypothesis spends longer on checking a new strategy than on drawing from it.
OPTIONS = {
    name: {key: st.sampled_from(values) for key, values in family.options.items()}
    for name, family in FAMILIES.items()
}
LONGEST, KINDS = st.sampled_from([24, 3, 9, 40, 1]), st.sampled_from(list(AWKWARD))


def with_an_empty_axis(family, options, rng, place):
    """A call whose builder was given 0 for the size that it drew at `place`, if that is valid."""
    places = itertools.count()

    class Hollow(Maker):
        def between(self, low, high):
            return 0 if next(places) == place else super().between(low, high)

    try:
        with np.errstate(all="ignore"):
            call = family.build(Hollow(rng, 1, 9), **options)
            getattr(reference, call.op)(*call.args, **call.kwargs)
    except (IndexError, ValueError, ZeroDivisionError):  # the builder or the reference gives up
        reject()
    try:
        call.run(GenericPath())
    except ValueError:  # such as an image without pixels, or the maximum of nothing
        reject()
    return call


@st.composite
def calls(draw, name):
    """Calls of the family `name`, on contiguous arrays, which are now and then empty."""
    family = FAMILIES[name]
    options = {key: draw(values) for key, values in OPTIONS[name].items()}
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    longest = draw(LONGEST)
    note(f"{name}: {options}")
    if draw(st.integers(0, 9)) == 9:
        return with_an_empty_axis(family, options, rng, draw(st.integers(0, 5)))
    return family.build(Maker(rng, 1, longest), **options)


@st.composite
def awkward_calls(draw, name):
    """Calls of the family `name`, with each operand in its own kind of awkward memory."""

    def remake(operand):
        kind = draw(KINDS)
        note(f"operand of shape {operand.shape}: {kind}")
        return awkward(operand, kind)

    return draw(calls(name)).map_operands(remake)
