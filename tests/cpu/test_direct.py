"""Direct convolution: in place and staged, at every edge."""

import numpy as np
import pytest

import megarray
from megarray.cpu import algorithms
from megarray.cpu.conv.direct import tiling
from megarray.cpu.conv.direct import variant as methods
from tests.cpu.caches import shrink_caches
from tests.support.arrays import awkward, guarded, random
from tests.support.compare import assert_matches, stored
from tests.support.kernels import ran
from tests.support.paths import Path

FORMATS = ["NCHW", "NHWC"]


@pytest.fixture(autouse=True)
def forced(request):
    token = algorithms.forced.set(None if "rule" in request.node.name else "direct")
    yield
    algorithms.forced.reset(token)


@pytest.fixture(params=["streamed", "blocked", "staged", "small tiles"])
def method(request, monkeypatch):
    if request.param == "blocked":
        monkeypatch.setattr(methods, "MAX_STREAMED", 0)
    if request.param == "staged":
        monkeypatch.setattr(methods, "MAX_IN_PLACE_PRODUCTS", 0)
    if request.param == "small tiles":
        shrink_caches(monkeypatch, tiling)
        for name in "HALO", "LEAST_VECTORS", "STREAMED_ROWS":
            monkeypatch.setattr(tiling, name, 1)


def layer(rng, format, size, group, kernel, types=("float32", "float32")):
    """Images and a weight for ``group`` = (groups, inputs of each, outputs of each)."""
    groups, inputs, outputs = group

    def array(shape, dtype):
        sizes = dict(zip("NCHW", shape, strict=True))
        return random(rng, [sizes[axis] for axis in format], dtype)

    x = array((2, groups * inputs, *size), types[0])
    return x, array((groups * outputs, inputs, *kernel), types[1])


def check(x, weight, bias=None, **options):
    with ran() as names:
        for side in "before", "after":
            operands = [None if a is None else guarded(a, side) for a in (x, weight, bias)]
            Path().check("conv2d", *operands, **options)
    assert set(names) == {"cpu.conv.direct"}


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize("stride", [1, 2])
def test_rows_and_pixels_around_the_width_of_a_vector(rng, stride):
    sizes = [("NCHW", 3, width) for width in (1, 7, 15, 16, 17, 33, 70)]
    for format, groups, width in sizes + [("NHWC", c, 11) for c in (3, 15, 16, 17, 40)]:
        x, weight = layer(rng, format, (13 * stride, width), (groups, 1, 1), (3, 3))
        bias = random(rng, groups, "float32")
        check(x, weight, bias, stride=stride, padding=1, groups=groups, format=format)


@pytest.mark.parametrize("height", [1, 2, 4, 7, 8, 9, 13, 14, 15, 27])
def test_heights_around_those_in_registers(rng, height):
    check(*layer(rng, "NCHW", (height, 9), (2, 1, 1), (5, 5)), padding=2, groups=2)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("group", "kernel", "options"),
    [
        ((9, 1, 2), (5, 5), {"padding": 2, "dilation": (3, 2)}),
        ((3, 1, 1), (3, 3), {"padding": 2, "dilation": 2, "stride": (1, 2)}),
        ((5, 1, 3), (2, 4), {"padding": 1, "stride": (3, 2)}),
        ((5, 4, 4), (3, 3), {"padding": 1, "stride": 2}),
        ((3, 7, 7), (2, 3), {"padding": (3, 4), "conv_mode": "convolution"}),
        ((1, 3, 3), (15, 15), {"padding": 7}),
        ((1, 4, 1), (1, 2), {"stride": (3, 5), "dilation": 2}),
        ((2, 1, 19), (37, 1), {"padding": (18, 0), "stride": (1, 40)}),
    ],
    ids=str,
)
def test_groups_and_windows(rng, format, group, kernel, options):
    x, weight = layer(rng, format, (14, 21), group, kernel)
    bias = random(rng, group[0] * group[2], "float32")
    check(x, weight, bias, groups=group[0], format=format, **options)


@pytest.mark.parametrize(
    ("types", "format", "group", "kernel", "stride"),
    [
        (("float16", "float16"), "NHWC", (19, 1, 1), 3, 2),
        (("float64", "float64"), "NCHW", (3, 1, 2), 3, 1),
        (("uint8", "float32"), "NHWC", (1, 3, 3), 3, 1),
        (("uint16", "int16"), "NCHW", (1, 1, 1), 5, 1),
        (("quint8", "qint8"), "NHWC", (70, 1, 1), 3, 2),
        (("quint8", "qint8"), "NHWC", (6, 4, 4), 3, 1),
        (("qint8", "qint8"), "NHWC", (3, 8, 8), 3, 2),
        (("int8", "int8"), "NHWC", (1, 4, 4), 1, 1),
        (("quint8", "qint8"), "NCHW", (3, 2, 1), 6, 3),
        (("qint8", "qint8"), "NHWC", (3, 1, 1), 5, 2),
        (("quint8", "quint8"), "NHWC", (5, 4, 2), 5, 1),
        (("qint8", "quint8"), "NCHW", (2, 1, 1), 4, 2),
        (("quint4", "quint4"), "NCHW", (2, 1, 1), 1, 1),
    ],
    ids=str,
)
def test_types(rng, types, format, group, kernel, stride):
    x, weight = layer(rng, format, (12, 35), group, (kernel, kernel), types)
    check(x, weight, stride=stride, padding=2, groups=group[0], format=format)


@pytest.mark.parametrize("channels", [3, 21, 32])
def test_requantizing_gives_the_bits_of_the_generic_path(rng, channels):
    x = random(rng, (2, 14, 23, channels), "quint8")
    qtype = megarray.qint8(rng.uniform(0.001, 0.002, channels), axis=0)
    weight = megarray.prepack(random(rng, (channels, 3, 3, 1), qtype))
    options = {"padding": 1, "groups": channels, "format": "NHWC", "nonlinear_mode": "relu"}
    options |= {"residual": random(rng, x.shape, "qint8"), "out_dtype": megarray.quint8(0.04, 9)}
    bias = random(rng, channels, "float32")
    with ran() as names:
        tuned = megarray.conv2d(x, weight, bias, **options)
    assert names == ["cpu.conv.direct"]
    with megarray.config_context(kernels=False):
        assert_matches(tuned, megarray.conv2d(x, weight, bias, **options))


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize("format", FORMATS)
def test_nan_stays_in_its_windows_and_its_group(rng, format):
    x, weight = layer(rng, format, (14, 19), (5, 2, 2), (3, 3))
    x[rng.random(x.shape) < 0.01] = np.nan
    check(x, weight, padding=1, groups=5, format=format)


def test_idle_lanes_report_no_overflow():
    x, weight = np.zeros((1, 3, 20, 4), "int8"), np.full((3, 1, 1, 4), -1, "int8")
    out = megarray.conv2d(x, weight, np.full(3, 2**31 - 1, "int32"), format="NHWC")
    assert_matches(out, np.full((1, 3, 20, 3), 2**31 - 1, "int32"))


@pytest.mark.parametrize("kind", ["negative_stride", "cropped", "unaligned"])
def test_views(rng, kind):
    x, weight = layer(rng, "NCHW", (14, 9), (2, 1, 1), (3, 3))
    Path().check("conv2d", awkward(x, kind), awkward(weight, kind), padding=1, groups=2)


def test_a_prepacked_weight_serves_any_zero_point_and_flip(rng):
    x, weight = layer(rng, "NHWC", (7, 9), (5, 1, 1), (3, 3), ("quint8", "qint8"))
    packed = megarray.prepack(weight)
    for zero_point, mode in (0, "convolution"), (200, "convolution"), (200, "cross_correlation"):
        x = megarray.QuantizedArray(x.values, megarray.quint8(1, zero_point))
        options = {"padding": 1, "groups": 5, "format": "NHWC", "conv_mode": mode}
        assert_matches(
            megarray.conv2d(x, packed, **options), Path().call("conv2d", x, weight, **options)
        )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("types", [("float32", "float32"), ("uint8", "int8")], ids=str)
def test_threads_change_nothing(rng, format, types):
    x, weight = layer(rng, format, (91, 150), (20, 1, 1), (3, 3), types)
    options, results = {"padding": 1, "groups": 20, "format": format}, []
    for settings in {"threads": 1}, {"threads": 3}, {"kernels": False}:
        with megarray.config_context(**settings):
            results.append(stored(megarray.conv2d(x, weight, **options)))
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_allclose(results[0], results[2], atol=2e-6)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("group", "is_direct"),
    # 22 channels fill no whole number of registers on any target.
    [((22, 1, 1), True), ((8, 4, 4), True), ((1, 3, 2), True), ((2, 32, 32), False)],
)
def test_the_rule(rng, format, group, is_direct):
    with ran() as names:
        x, weight = layer(rng, format, (16, 16), group, (3, 3))
        megarray.conv2d(x, weight, padding=1, groups=group[0], format=format)
    assert (names == ["cpu.conv.direct"]) == is_direct
