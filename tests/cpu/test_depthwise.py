"""The kernel of 8-bit depthwise layers, between guard pages."""

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint4, qint8, qint32, quint8
from megarray.cpu.targets import current_target
from tests.cpu.products import check, forced, layer, per_channel
from tests.reference.products import scale_product
from tests.support.arrays import random
from tests.support.kernels import ran
from tests.support.paths import GenericPath

pytestmark = pytest.mark.skipif(
    not (current_target().masks(1) and current_target().byte_dot_left),
    reason="this processor lacks masks or dot products for bytes",
)


def depthwise(rng, shape, kernel, types=("quint8", "qint8")):
    operands = layer(rng, "NHWC", shape, shape[1], kernel, types, groups=shape[1])
    return operands, {"groups": shape[1], "format": "NHWC"}


@pytest.mark.parametrize(
    ("kernel", "strides"),
    [
        ((3, 3), [1, 2, (1, 2)]),
        ((5, 5), [1]),
        ((1, 1), [(3, 1)]),
        ((2, 4), [(3, 2)]),
        pytest.param((7, 7), [1, 2], marks=pytest.mark.slow),
        pytest.param((5, 2), [1, 2, 3], marks=pytest.mark.slow),
        ((4, 6), [(2, 1)]),
    ],
    ids=str,
)
def test_windows_of_any_size_and_padding(rng, kernel, strides):
    for stride in strides:
        for channels in 1, 3, 31, 64, 65, 144:
            dilation = rng.integers(1, 4, 2)
            size = dilation * (np.array(kernel) - 1) + rng.integers(1, (45, 9))
            operands, options = depthwise(rng, (2, channels, *size), kernel)
            options |= {"stride": stride, "dilation": dilation.tolist()}
            options["conv_mode"] = ["convolution", "cross_correlation"][channels % 2]
            check(
                "conv2d",
                "depthwise",
                *operands,
                padding=rng.integers(0, 5, (2, 2)).tolist(),
                **options,
            )


@pytest.mark.parametrize(
    ("image", "bias", "ending"),
    [
        ("quint8", "qint32", {"out_dtype": quint8(0.05, 9), "nonlinear_mode": "relu6"}),
        ("qint8", "qint32", {"out_dtype": qint8(0.03, rounding="even")}),
        ("qint8", "float32", {"out_dtype": qint4(0.5), "nonlinear_mode": "h_swish"}),
        ("quint8", "qint32", {"out_dtype": qint8(0.04), "residual": "quint8"}),
        ("quint8", "qint32", {"out_dtype": np.dtype("float32")}),
        ("quint8", "qint32", {}),
    ],
    ids=str,
)
def test_epilogues_have_the_bits_of_the_array_api(rng, image, bias, ending):
    (x, w), options = depthwise(rng, (1, 116, 37, 11), (3, 3), (image, "qint8"))
    w = QuantizedArray(w.values, per_channel(rng, "qint8", 116, 0))
    levels = rng.integers(-9999, 9999, 116, "int32")
    exact = QuantizedArray(levels, qint32(scale_product(x, w), axis=0))
    options |= ending | {
        "padding": 1,
        "bias": exact if bias == "qint32" else random(rng, 116, bias),
    }
    if "residual" in ending:
        options["residual"] = random(rng, x.shape, ending["residual"])
    found, wanted = (
        check("conv2d", "depthwise", x, w, **options),
        GenericPath().call("conv2d", x, w, **options),
    )
    np.testing.assert_array_equal(
        getattr(found, "values", found), getattr(wanted, "values", wanted)
    )


def test_a_bias_near_the_limit_neither_wraps_nor_blames_idle_lanes():
    x, w = np.ones((1, 3, 5, 20), "int8"), np.ones((20, 3, 3, 1), "int8")
    bias, options = np.full(20, 2**31 - 10, "int32"), {"groups": 20, "format": "NHWC", "stride": 2}
    with forced("conv2d", "depthwise"):
        assert (megarray.conv2d(x, w, bias, **options) == 2**31 - 1).all()
        assert (megarray.conv2d(x, w, bias + 9, out_dtype="int8", **options) == 127).all()
        with pytest.raises(OverflowError, match="the bias"):
            megarray.conv2d(x, w, bias + 1, **options)


def test_it_is_the_choice_for_a_mobile_layer(rng):
    operands, options = depthwise(rng, (1, 96, 14, 14), (3, 3))
    with ran() as names:
        megarray.conv2d(*operands, padding="same", **options)
    assert names == ["cpu.conv.depthwise"]
