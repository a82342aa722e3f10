import numpy as np
import pytest

import megarray
from tests import reference
from tests.support.arrays import random
from tests.support.calls import case, cases_of
from tests.support.compare import assert_matches

PRODUCTS = [name for name in cases_of(4) if name.startswith(("conv", "matmul"))]
SHAPES = {"conv2d": [(1, 16, 9, 9), (16, 16, 3, 3)], "matmul": [(9, 16), (16, 20)]}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_prepacked_operand_gives_the_same_results_on_every_call(path, name):
    call = case(name)
    inp, weight = call.args
    expected = getattr(reference, call.op)(inp, weight, **call.kwargs)
    prepacked = call._replace(args=[inp, megarray.prepack(path.put(weight))])
    for _ in range(2):
        assert_matches(prepacked.run(path), expected)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_one_prepacked_weight_serves_calls_with_different_options(path, rng, dtype):
    inp, weight = random(rng, (1, 3, 9, 3), dtype), random(rng, (6, 3, 3, 3), dtype)
    prepacked = megarray.prepack(path.put(weight))
    for options in [{}, {"conv_mode": "convolution"}, {"format": "NHWC"}, {"stride": 2}, {}]:
        out = path.call("conv2d", inp, prepacked, **options)
        assert_matches(out, reference.conv2d(inp, weight, **options))


def test_one_prepacked_matrix_serves_other_transposes_and_operand_types(path, rng):
    matrix = random(rng, (20, 20), "int8")
    prepacked = megarray.prepack(path.put(matrix))
    for dtype, transpose in [("int8", False), ("int8", True), ("uint8", True), ("float32", False)]:
        a = random(rng, (9, 20), dtype)
        out = path.call("matmul", a, prepacked, transpose_b=transpose)
        assert_matches(out, reference.matmul(a, matrix, transpose_b=transpose))


@pytest.mark.parametrize("op", SHAPES)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_changing_a_weight_in_place_affects_it_but_not_its_prepacked_copy(rng, op, dtype):
    inp, weight = (random(rng, shape, dtype) for shape in SHAPES[op])
    operator, prepacked = getattr(megarray, op), megarray.prepack(weight)
    expected = getattr(reference, op)(inp, weight)
    assert_matches(operator(inp, weight), expected)
    weight[...] = 0
    assert_matches(operator(inp, weight), np.zeros_like(expected.values))
    assert_matches(operator(inp, prepacked), expected)
