"""`add`: what its family of calls does not reach."""

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint8, qint32, quint8
from megarray.formulas.runtimes import fused
from tests.reference import runtimes
from tests.support.arrays import guarded, random
from tests.support.calls import Call
from tests.support.compare import assert_matches
from tests.support.kernels import ran
from tests.support.paths import GenericPath, Path

ROUNDINGS = ["away", "onnxruntime", "litert"]
ALL_PAIRS = np.indices((256, 256), "uint8")


def every_pair(scales, zero_points, rounding):
    a, b, out = (quint8(*x, rounding=rounding) for x in zip(scales, zero_points, strict=True))
    return Call("add", [*map(QuantizedArray, ALL_PAIRS, (a, b))], {"out_dtype": out})


@pytest.mark.paths("tuned", "cuda")
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_every_pair_of_levels_has_the_same_bits_on_every_path(path, rng, rounding):
    """Round scales give ties, and large ratios make most of a sum cancel."""
    fixed = [(0.1, 0.1, 0.2), (0.1, 0.3, 0.2), (1, 1 + 2**-12, 2**-11), (1, 1, 2**-18.5)]
    for scales in [*fixed, *np.exp(rng.uniform(-3, 3, (8, 3)))]:
        call = every_pair(scales, rng.integers(0, 256, 3), rounding)
        assert_matches(call.run(path), call.run(GenericPath()))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_kernel_touches_only_its_arrays_at_any_size(rng, rounding):
    qtype = quint8(0.1, 7, rounding=rounding)
    for size in (1, 2, 15, 17, 63, 64, 65, 4096 + 63):
        a, b = (guarded(random(rng, size, quint8(scale, 90)), "after") for scale in (0.03, 0.05))
        out = guarded(random(rng, size, qtype), "after")
        with ran() as names:
            megarray.add(a, b, out_dtype=qtype, out=out)
        assert names == ["cpu.add"]
        assert_matches(out, GenericPath().call("add", a, b, out_dtype=qtype))


@pytest.mark.slow
@pytest.mark.parametrize("scales", [(1e38, 1e38, 1), (1, 1, 1e-44), (1e-44, 1e-40, 1e-42)])
def test_scales_at_the_ends_of_float32(scales):
    call = every_pair(scales, (100, 7, 9), "away")
    assert_matches(call.run(Path()), call.run(GenericPath()))


def test_arrays_without_axes(path):
    a, b = (QuantizedArray(np.array(x, "uint8"), quint8(0.5, 1)) for x in (4, 9))
    assert path.call("add", a, b, out_dtype=quint8(0.25, 2)).values == 24


def test_a_fused_multiply_add_in_float64_rounds_once():
    """Each product lies halfway between two float32, and float64 loses the addend."""
    factor, levels = 1 + 2.0**-23, np.float32([3, -3, 6, 12])
    for addend in 2.0**-70, -(2.0**-70), 0.0:
        expected = [runtimes.fused(level, factor, addend) for level in levels.tolist()]
        assert fused(np, levels, factor, addend).tolist() == expected


X = QuantizedArray(np.ones((2, 3), "int8"), qint8(1))


@pytest.mark.parametrize(
    ("error", "message", "b", "out_dtype"),
    [
        (TypeError, "b must be a QuantizedArray, got an array of int8", X.values, qint8(1)),
        (ValueError, r"a and b must have one shape, got \(2, 3\) and \(3,\)", X[0], qint8(1)),
        (TypeError, "b must", QuantizedArray(X.values, qint8([1, 2], axis=0)), qint8(1)),
        (TypeError, "out_dtype must be a quantized or float type, got int8", X, "int8"),
        (TypeError, "out_dtype must be a quantized or float type, got None", X, None),
        (TypeError, "out_dtype must have one scale", X, qint32([1, 2], axis=0)),
    ],
)
def test_bad_arguments(error, message, b, out_dtype):
    with pytest.raises(error, match=f"^add: {message}"):
        megarray.add(X, b, out_dtype=out_dtype)
