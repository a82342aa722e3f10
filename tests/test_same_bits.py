"""Quantized conv2d and matmul give the same bits on every path."""

import numpy as np
import pytest

from megarray import QuantizedArray, qint8, qint32, quint8
from tests.support.arrays import random
from tests.support.calls import CASES, Call, case
from tests.support.compare import assert_matches
from tests.support.paths import GenericPath

QUANTIZED = [
    name
    for name, (_, options) in CASES.items()
    if name.startswith(("conv_quantized", "matmul_quantized"))
    and options.get("nonlinear_mode") not in ("sigmoid", "silu", "gelu", "tanh")
]
pytestmark = pytest.mark.paths("tuned", "strict", "cuda")


def assert_same_bits(call, path):
    assert_matches(call.run(path), call.run(GenericPath()))


@pytest.mark.parametrize("name", QUANTIZED)
def test_every_option(path, name):
    assert_same_bits(case(name), path)


@pytest.mark.parametrize("nonlinear_mode", ["identity", "h_swish"])
@pytest.mark.parametrize("out_dtype", [np.dtype("float32"), qint32(1e-7)], ids=str)
def test_results_fine_enough_to_show_the_order_of_float_operations(
    path, rng, out_dtype, nonlinear_mode
):
    inp = random(rng, (1, 15, 15, 24), quint8(0.013, 101))
    weight = random(rng, (20, 3, 3, 24), qint8(rng.uniform(5e-4, 2e-3, 20), axis=0))
    options = {
        "bias": random(rng, 20, "float32"),
        "residual": random(rng, (1, 13, 13, 20), quint8(0.011, 77)),
        "nonlinear_mode": nonlinear_mode,
        "format": "NHWC",
        "out_dtype": out_dtype,
    }
    assert_same_bits(Call("conv2d", [inp, weight], options), path)


@pytest.mark.parametrize("last", [0.09, 1e18, 3e38, -np.inf, np.nan])
def test_a_float_bias_that_cancels_the_sum_or_is_extreme(path, last):
    inp = QuantizedArray(np.full((1, 16, 16, 64), 255, "uint8"), quint8(0.1, 0))
    inp.values[..., 0] = np.arange(256).reshape(16, 16)
    weight = QuantizedArray(np.full((20, 1, 1, 64), 127, "int8"), qint8(0.3))
    weight.values[:, 0, 0, 0] = np.arange(20)
    bias = np.float32([-0.03 * 63 * 255 * 127] * 19 + [last])
    options = {"format": "NHWC", "out_dtype": qint8(0.18)}
    assert_same_bits(Call("conv2d", [inp, weight, bias], options), path)


@pytest.mark.parametrize("rounding", ["away", "even"])
def test_sums_that_land_within_round_off_of_a_tie(path, rounding):
    levels = np.arange(-128, 128, dtype="int8")
    a, b = QuantizedArray(levels[:, None], qint8(0.1)), QuantizedArray(levels[None], qint8(0.3))
    assert_same_bits(Call("matmul", [a, b], {"out_dtype": qint8(0.18, rounding=rounding)}), path)
