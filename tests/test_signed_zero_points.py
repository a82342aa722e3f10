"""Signed types take a zero point wherever unsigned ones do."""

import numpy as np
import pytest

import megarray
from megarray import qint4, qint8
from tests.support.calls import CASES, case
from tests.support.rescaling import quantized_cases, signed

UNSIGNED = [x for x in quantized_cases(len(CASES)) if "quint" in x and not x.startswith("runtime")]
FIRST = {name.split("-")[0]: name for name in reversed(UNSIGNED)}
QUICK = [FIRST[family] for family in ("dequantize", "pool", "matmul_quantized", "unfold")]
SLOW = [pytest.param(x, marks=pytest.mark.slow) for x in UNSIGNED if x not in QUICK]


@pytest.mark.parametrize("name", [*QUICK, *SLOW])
def test_a_call_with_its_unsigned_types_made_signed(path, name):
    signed(case(name)).check(path)


def test_a_zero_point_shows_unless_it_is_0():
    assert [repr(qint8(0.5, zero)) for zero in (0, -128)] == ["qint8(0.5)", "qint8(0.5, -128)"]
    assert repr(qint4([1, 2], [-8, 7], axis=0)) == "qint4([1, 2], [-8, 7], axis=0)"
    assert qint8(0.5, 0) == qint8(0.5) != qint8(0.5, 1)


@pytest.mark.parametrize(("kind", "zero"), [(qint8, -129), (qint8, 128), (qint4, 8), (qint8, -0.5)])
def test_a_zero_point_must_be_a_level(kind, zero):
    with pytest.raises(ValueError, match=rf"zero_point must be an integer from {kind(1).low} to"):
        kind(1, zero)


def test_an_asymmetric_signed_type_is_the_unsigned_one_moved_down():
    data = np.array([-1.0, 50.0])
    assert megarray.choose_qtype(data, "qint8", symmetric=False) == qint8(0.2, 5 - 128)
