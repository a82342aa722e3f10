"""Every operator against its reference, over dtypes, layouts, modes and options."""

import pytest

from tests.support.calls import CASES, case


@pytest.mark.parametrize("name", CASES)
def test_call_matches_the_reference(path, name):
    case(name).check(path)
