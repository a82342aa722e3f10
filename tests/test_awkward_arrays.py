"""Arrays as users have them give the same results as fresh contiguous ones."""

import numpy as np
import pytest

import megarray
from tests import reference
from tests.support.arrays import AWKWARD, awkward, guarded, random
from tests.support.calls import case, cases_of
from tests.support.calls.warp import matrices
from tests.support.compare import assert_matches, stored


@pytest.mark.paths("tuned", "generic")
@pytest.mark.parametrize("name", cases_of(1))
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_operands(path, kind, name):
    out = stored(case(name).map_operands(lambda operand: awkward(operand, kind)).check(path))
    assert out.ndim == 0 or (type(out) is np.ndarray and out.flags.writeable)


@pytest.mark.paths("tuned", "generic")
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_small_parameters(path, rng, kind):
    images = random(rng, (3, 16, 16, 3), "uint8")
    mat = awkward(matrices(rng, 2, (16, 16), (9, 9)), kind)
    options = {
        "mat_idx": [2, 1],
        "mean": [1.0, 2, 3],
        "std": [4.0, 5, 6],
        "border_val": [7.0, 8, 9],
    }
    options = {name: awkward(np.array(value), kind) for name, value in options.items()}
    path.check("warp_affine", images, mat, (9, 9), "constant", **options)
    mask_val = awkward(np.array([9, 0, 5], "int32"), kind)
    path.check("dct_channel_select", images.reshape(3, 3, 16, 16), [0, 1, 2, 3], mask_val)


@pytest.mark.parametrize("mode", ["sum", "max"])
@pytest.mark.parametrize("axis", [None, 0, 2, (0, 1)])
@pytest.mark.parametrize("order", [(1, 0, 2), (2, 0, 1), (0, 2, 1)], ids=str)
def test_reducing_a_transposed_view(rng, order, axis, mode):
    view = guarded(random(rng, (5, 37, 19), "float32"), "after").transpose(order)
    assert_matches(megarray.reduce(view, mode, axis), reference.reduce(view, mode, axis))


def test_the_same_shape_with_other_strides_is_not_served_from_a_cache(rng):
    square = random(rng, (1, 20, 20, 20), "float32")
    for view in (square, square.swapaxes(2, 3), square[:, ::-1], square):
        assert_matches(megarray.im2col(view, 2), reference.im2col(view, 2))
        assert_matches(megarray.sum(view, 2), reference.reduce(view, "sum", 2))


@pytest.mark.parametrize("name", cases_of(1))
def test_a_later_call_leaves_an_earlier_result_alone(name):
    call = case(name)
    operator = getattr(megarray, call.op)
    first, second = (stored(operator(*call.args, **call.kwargs)) for _ in range(2))
    assert not np.may_share_memory(first, second)
