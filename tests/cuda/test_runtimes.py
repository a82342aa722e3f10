"""Rare ties in `add` and the runtimes' roundings, which random levels seldom meet."""

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint8
from tests.support.calls.family import Call
from tests.support.compare import assert_matches
from tests.support.kernels import ran
from tests.support.paths import GenericPath

LEVELS = np.arange(-128, 128, dtype="int8")


def assert_same_bits(gpu, call, kernel):
    with ran() as names:
        result = call.run(gpu)
    assert names == [kernel]
    assert_matches(result, call.run(GenericPath()))


@pytest.mark.parametrize("rounding", ["even", "onnxruntime", "litert"])
def test_add_has_the_same_bits_for_every_pair_of_levels(gpu, rounding):
    """One more element leaves the last thread a part of a vector."""
    a, b = (np.append(x, LEVELS[7]) for x in np.meshgrid(LEVELS, LEVELS))
    for scales in (0.5, 0.25, 1.0), (0.0371, 0.113, 0.0862):
        left, right = (
            QuantizedArray(x, qint8(s, zero_point=z))
            for x, s, z in zip((a, b), scales, (-9, 31), strict=False)
        )
        out_dtype = qint8(scales[2], zero_point=5, rounding=rounding)
        assert_same_bits(gpu, Call("add", [left, right], {"out_dtype": out_dtype}), "cuda.add")


@pytest.mark.parametrize("mode", ["average", "average_count_exclude_padding"])
def test_onnx_runtimes_average_has_the_same_bits_at_ties(gpu, rng, mode):
    qtype = qint8(0.0371, zero_point=-9, rounding="onnxruntime")
    inp = QuantizedArray(rng.choice(LEVELS, (2, 15, 16, 8)), qtype)
    options = {"stride": 2, "padding": 1, "ceil_mode": True, "mode": mode, "format": "NHWC"}
    assert_same_bits(gpu, Call("avg_pool2d", [inp, (2, 3)], options), "cuda.float_pool")


@pytest.mark.parametrize(("rounding", "level"), [("onnxruntime", -128), ("even", 5)])
def test_nan_is_onnx_runtimes_lowest_level(gpu, rounding, level):
    x = gpu.put(np.full(4, np.nan, "float32"))
    levels = megarray.quantize(x, qint8(0.5, zero_point=5, rounding=rounding))
    assert gpu.get(levels.values).tolist() == [level] * 4
