"""Every operator against its reference, over dtypes, layouts, modes and options."""

import pytest

import megarray
from tests.support.calls import CASES, case, cases_of


@pytest.mark.parametrize("name", CASES)
def test_call_matches_the_reference(path, name):
    case(name).check(path)


@pytest.mark.paths("tuned", "cuda")
@pytest.mark.parametrize("name", cases_of(1))
def test_a_call_large_enough_to_share_among_threads(path, name):
    extent = 50 if name.startswith(("bfloat16", "conv", "matmul", "pool", "weight")) else 250
    with megarray.config_context(threads=3):
        case(name, extent, extent + 20).check(path)
