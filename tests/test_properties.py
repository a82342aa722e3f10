import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.calls import FAMILIES
from tests.support.strategies import SETTINGS, awkward_calls


@pytest.mark.paths("tuned", "generic", "cuda")
@pytest.mark.parametrize("family", FAMILIES)
@SETTINGS
@given(data=st.data())
def test_random_calls_on_awkward_arrays_match_the_reference(path, family, data):
    data.draw(awkward_calls(family)).check(path)
