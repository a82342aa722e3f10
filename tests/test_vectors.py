import pytest

from tests import reference
from tests.support import vectors
from tests.support.compare import assert_matches, assert_same_qtype, stored


@pytest.mark.parametrize("name", vectors.NAMES)
def test_recorded_call(path, name):
    vectors.load(name).check(path)


@pytest.mark.parametrize("name", vectors.NAMES)
def test_the_reference_agrees_with_the_recorded_call(name):
    case = vectors.load(name)
    result = getattr(reference, case.op)(*case.args, **case.kwargs)
    assert_matches(result.values, stored(case.expected), atol=case.atol, rtol=case.rtol)
    assert_same_qtype(result.quant, reference.numbers.unwrap(case.expected)[1], result.values.shape)
