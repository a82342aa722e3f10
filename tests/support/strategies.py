"""Hypothesis strategies for valid calls on awkward arrays.

MEGARRAY_TEST_EXAMPLES sets the number of cases per family, and `--hypothesis-seed` draws others.
"""

import os

import numpy as np
from hypothesis import HealthCheck, note, settings
from hypothesis import strategies as st

from tests.support.arrays import AWKWARD, awkward
from tests.support.calls import FAMILIES, Maker

EXAMPLES = os.environ.get("MEGARRAY_TEST_EXAMPLES")
SETTINGS = settings(
    max_examples=int(EXAMPLES or 4),
    derandomize=EXAMPLES is None,
    database=None,
    deadline=None,  # a first call compiles
    suppress_health_check=list(HealthCheck),
)


@st.composite
def calls(draw, name):
    """Calls of the family `name`, on contiguous arrays."""
    family = FAMILIES[name]
    options = {key: draw(st.sampled_from(values)) for key, values in family.options.items()}
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    longest = draw(st.sampled_from([24, 3, 9, 40, 1]))
    note(f"{name}: {options}")
    return family.build(Maker(rng, 1, longest), **options)


@st.composite
def awkward_calls(draw, name):
    """Calls of the family `name`, with each operand in its own kind of awkward memory."""

    def remake(operand):
        kind = draw(st.sampled_from(list(AWKWARD)))
        note(f"operand of shape {operand.shape}: {kind}")
        return awkward(operand, kind)

    return draw(calls(name)).map_operands(remake)
