"""The CPU's short cuts from a sum to a level give the bits of the array API path."""

from unittest import mock

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint8, qint32
from megarray.cpu.epilogue import EpilogueSpec
from megarray.cpu.gemm import driver, fused
from megarray.cpu.targets import current_target
from tests import reference
from tests.cpu.products import forced
from tests.reference.products import scale_product
from tests.support.arrays import guarded, random
from tests.support.calls import Call
from tests.support.compare import assert_matches
from tests.support.kernels import ran
from tests.support.paths import GenericPath, Path

SLOW = pytest.mark.slow
# A kernel, the channels of its input, and the shape of its weight in NHWC.
LAYERS = {
    "gemm": (32, (40, 1, 1, 32)),
    "deep": (640, (40, 3, 3, 640)),
    "depthwise": (40, (40, 3, 3, 1)),
    "direct": (3, (40, 3, 3, 3)),
}


def layer(rng, name, scales, bias, out_dtype, **options):
    channels, shape = LAYERS[name]
    inp = guarded(random(rng, (1, 7, 9, channels), qint8(1, -128)), "after")
    weight = random(rng, shape, qint8(scales, axis=0))
    weight.values[:10] = np.reshape([127, -127] * 5, (-1, 1, 1, 1))  # These sums are the longest.
    bias = guarded(QuantizedArray(bias, qint32(scale_product(inp, weight), axis=0)), "after")
    options |= {"groups": channels // shape[3], "format": "NHWC", "out_dtype": out_dtype}
    return Call("conv2d", [inp, weight, bias], options)


def assert_same_bits(call):
    with ran() as names:
        found = [call.run(Path()) for _ in range(2)]
    assert names[0].startswith("cpu.conv")
    for result in found:
        assert_matches(result, call.run(GenericPath()))


def large_biases(rng):
    edges = [2**31 - 1, 2**31 - 1, -(2**31), -(2**31), 3 * 2**29, 3 * 2**29 + 1, -3 * 2**29 - 1]
    return np.array([*edges, *rng.integers(-(2**31), 2**31, 30), 0, 5, -5], "int32")


@pytest.mark.parametrize(
    ("name", "rounding"),
    [
        pytest.param(name, rounding, marks=[SLOW] * ((name, rounding) != ("deep", None)))
        for name in LAYERS
        for rounding in (None, "away", "onnxruntime", "litert")
    ],
)
def test_a_bias_may_take_the_total_past_int32_without_the_careful_kernel(rng, name, rounding):
    """Float results show every bit of the total's float32."""
    out_dtype = qint8(1, -3, rounding=rounding) if rounding else np.dtype("float32")
    call = layer(rng, name, rng.uniform(40, 120, 40) * 2.0**-31, large_biases(rng), out_dtype)
    refuse = mock.PropertyMock(return_value=None)  # No kernel can be traced for this.
    with mock.patch.object(EpilogueSpec, "careful", refuse):
        assert_same_bits(call)
    call.check(GenericPath())


@pytest.mark.parametrize("rounding", ["onnxruntime", "litert"])
@pytest.mark.parametrize(
    ("name", "activation"),
    [
        pytest.param(name, mode, marks=[SLOW] * ((name, mode) != ("gemm", "identity")))
        for name in ("gemm", "depthwise", "direct")
        for mode in ("identity", "relu6", ("clip", -1, 1))
    ],
)
def test_factors_of_every_size(rng, name, activation, rounding):
    bias = rng.integers(-9999, 9999, 40, "int32")
    for exponents in np.arange(-36, 4), rng.uniform(-14, -6, 40), rng.uniform(-40, 90, 40):
        out_dtype = qint8(2.0**-5, 5, rounding=rounding)
        scales = 2.0 ** (exponents - 5)
        call = layer(rng, name, scales, bias, out_dtype, nonlinear_mode=activation)
        assert_same_bits(call)
        call.check(GenericPath())


@pytest.mark.parametrize("rounding", ["onnxruntime", "litert"])
@pytest.mark.parametrize(
    "columns", [40, *(pytest.param(n, marks=SLOW) for n in (1, 16, 24, 48, 64, 100, 144))]
)
def test_short_sums_are_finished_in_registers(rng, columns, rounding):
    if not fused.can_pack(target := current_target()) or target.registers < fused.BYTE_REGISTERS:
        pytest.skip("this processor has too few registers")
    for rows in 51, 100:
        a = guarded(random(rng, (rows, 30), qint8(1, 3)), "after")
        b = random(rng, (30, columns), qint8(rng.uniform(1, 2, columns), axis=1))
        bias = QuantizedArray(
            rng.integers(-9999, 9999, columns, "int32"), qint32(b.qtype.scale, axis=0)
        )
        out = guarded(random(rng, (rows, columns), qint8(999, -7, rounding=rounding)), "after")
        options = {"bias": guarded(bias, "after"), "out_dtype": out.qtype}
        spy = mock.patch.object(driver, "fused_panels", wraps=driver.fused_panels)
        with forced("matmul", "gemm"), spy as panels:
            megarray.matmul(a, b, **options, out=out)
        assert panels.called == (target.byte_dot_left is not None)
        assert_matches(out, reference.matmul(a, b, **options))


@SLOW
@pytest.mark.parametrize("rounding", ["onnxruntime", "litert"])
@pytest.mark.parametrize("depth", [0, 40_000, 150_000])
def test_sums_of_nothing_and_sums_past_int32(rng, depth, rounding):
    a = QuantizedArray(np.full((5, depth), 127, "int8"), qint8(1, -128))
    b = random(rng, (depth, 20), qint8(rng.uniform(1, 2, 20) * 2.0**-27, axis=1))
    b.values[:, :4] = 127, -128, 100, -100
    bias = QuantizedArray(large_biases(rng)[:20], qint32(b.qtype.scale, axis=0))
    Path().check("matmul", a, b, bias=bias, out_dtype=qint8(1, 3, rounding=rounding))
