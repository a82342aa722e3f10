"""Each CPU kernel of conv_transpose2d and conv2d_weight_grad, between guard pages."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megarray
from megarray.cpu.conv_transpose import rewrites
from tests import reference
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.products import check, forced, per_channel
from tests.reference.layouts import from_nchw
from tests.reference.windows import windows
from tests.support.arrays import guarded, make_type, random
from tests.support.compare import assert_matches
from tests.support.kernels import ran

pytestmark = pytest.mark.usefixtures("guarded_writes")
FORMATS = pytest.mark.parametrize("format", ["NCHW", "NHWC"])
PHASED = pytest.mark.parametrize("algorithm", ["gemm", "planes"])


def array(rng, format, shape, dtype="float32"):
    return random(rng, from_nchw(np.empty(shape, bool), format).shape, dtype)


def transposed(rng, format, shape, outputs, kernel, groups=1, types=("float32", "float32")):
    shapes = shape, (shape[1], outputs // groups, *kernel)
    return [array(rng, format, *pair) for pair in zip(shapes, types, strict=True)]


# These are the input's shape, output channels, the kernel, groups and other options.
TRANSPOSED = {
    "in place": ((2, 16, 5, 7), 70, (2, 2), 1, {"stride": 2}),
    "chunks": ((1, 203, 3, 4), 17, (4, 4), 1, {"stride": 2, "padding": 1}),
    "uneven phases": ((3, 5, 9, 35), 7, (3, 3), 1, {"stride": 2, "output_padding": (1, 0)}),
    "many taps": ((1, 3, 6, 5), 33, (5, 7), 1, {"stride": (3, 2), "padding": 2}),
    "no taps": ((1, 4, 4, 19), 7, (1, 2), 1, {"stride": (3, 2), "dilation": 2}),
    "cropped": ((1, 6, 9, 9), 7, (2, 2), 1, {"stride": 2, "padding": ((5, 0), (3, 7))}),
    "all padding": ((1, 3, 2, 2), 7, (1, 1), 1, {"stride": (5, 2), "padding": (2, 0)}),
    "one phase": ((1, 50, 4, 5), 35, (3, 3), 1, {"padding": 1}),
    "joined": ((2, 9, 4, 11), 7, (3, 6), 1, {"stride": (2, 3), "padding": (0, 3)}),
    "long rows": ((1, 2, 3, 1100), 1, (3, 3), 1, {"stride": 2, "padding": "same"}),
    "tall": ((1, 2, 300, 9), 1, (3, 3), 1, {"stride": 2, "padding": 1}),
    "grouped": ((2, 15, 6, 6), 21, (3, 3), 3, {"stride": 2, "dilation": 3}),
    "depthwise": ((2, 83, 6, 9), 83, (4, 4), 83, {"stride": 2, "padding": 1}),
    "depthwise in place": ((1, 32, 4, 5), 32, (2, 2), 32, {"stride": 2}),
    "ragged depthwise": ((1, 19, 4, 5), 19, (2, 2), 19, {"stride": 2}),
}


@PHASED
@FORMATS
@pytest.mark.parametrize("name", TRANSPOSED)
def test_transposed_floats(rng, name, format, algorithm):
    shape, outputs, kernel, groups, options = TRANSPOSED[name]
    operands = *transposed(rng, format, shape, outputs, kernel, groups), random(rng, outputs, "f4")
    check("conv_transpose2d", algorithm, *operands, groups=groups, format=format, **options)


@PHASED
@FORMATS
@pytest.mark.parametrize("weights", ["qint8", "quint8"])
@pytest.mark.parametrize(
    "name", ["uneven phases", "joined", "no taps", "grouped", "depthwise", "deep"]
)
def test_transposed_levels(rng, name, weights, format, algorithm):
    deep = (1, 801, 2, 3), 7, (3, 4), 1, {"stride": 2}
    shape, outputs, kernel, groups, options = TRANSPOSED.get(name, deep)
    scales = (groups, 0) if outputs == groups else (outputs // groups, format.index("C"))
    types = make_type("quint8", 0.01, zero_point=77), per_channel(rng, weights, *scales)
    operands = transposed(rng, format, shape, outputs, kernel, groups, types)
    check("conv_transpose2d", algorithm, *operands, groups=groups, format=format, **options)


@FORMATS
@pytest.mark.parametrize("padding", [0, 1, ((4, 0), (1, 3))], ids=str)
def test_stride_one_is_an_ordinary_convolution(rng, padding, format):
    operands = transposed(rng, format, (2, 6, 9, 8), 10, (3, 2), 2)
    options = {"padding": padding, "groups": 2, "format": format}
    expected, (inp, weight) = reference.conv_transpose2d(*operands, **options), operands
    with ran() as names:
        for filters in guarded(weight, "after"), megarray.prepack(weight):
            out = megarray.conv_transpose2d(guarded(inp, "after"), filters, **options)
            assert_matches(out, expected)
    assert names == ["cpu.conv_transpose.conv"] * 2


@PHASED
def test_a_deep_transposed_layer_does_not_drift(algorithm):
    x, w = np.full((1, 16_000, 2, 2), 0.1, "float32"), np.full((16_000, 2, 4, 4), 0.7, "float32")
    with forced("conv_transpose2d", algorithm):
        out = megarray.conv_transpose2d(x, w, stride=2, padding=2)
    assert_allclose(out, 64_000 * float(x.flat[0]) * float(w.flat[0]), rtol=2e-5)


@PHASED
@pytest.mark.parametrize("largest", [2**10, 2**28, 2**31 - 1])
def test_transposed_wide_integers_are_exact_or_saturate(rng, largest, algorithm):
    x, w = (rng.integers(-largest, largest, (3, 3, 3, 3), "int32") for _ in range(2))
    check("conv_transpose2d", algorithm, x, w, stride=2, out_dtype=np.dtype("int64"))


def test_a_batch_that_is_transposed_in_parts(rng, monkeypatch):
    monkeypatch.setattr(rewrites, "PART_BYTES", 3000)
    operands = transposed(rng, "NHWC", (7, 4, 4, 4), 3, (3, 3))
    bias, residual = random(rng, (2, 7, 9, 9, 3), "float32")
    options = {"stride": 2, "residual": residual, "format": "NHWC"}
    check("conv_transpose2d", "planes", *operands, bias, **options)


@pytest.mark.parametrize("stride", [(1, 40), (70, 70)], ids=str)
def test_a_huge_stride(rng, stride):
    operands = transposed(rng, "NCHW", (1, 2, 2, 3), 2, (3, 3))
    expected = reference.conv_transpose2d(*operands, stride=stride)
    assert_matches(megarray.conv_transpose2d(*operands, stride=stride), expected)


def gradient_operands(rng, format, shape, outputs, kernel_size, types=("f4", "f4"), **options):
    window = {"padding": 0, "stride": 1} | options
    window.pop("groups", None)
    size = windows(np.empty((0, 0, *shape[2:])), kernel_size, **window).shape[2:4]
    shapes = shape, (shape[0], outputs, *size)
    return [array(rng, format, *pair) for pair in zip(shapes, types, strict=True)]


def check_gradient(algorithm, *args, **kwargs):
    """Compare with the reference. Guard pages and threads must not change a bit."""
    results = []
    with forced("weight_grad", algorithm):
        for side, threads in ("before", 1), ("after", 2), ("after", 7):
            safe = map(partial(guarded, side=side), args[:2])
            with megarray.config_context(threads=threads):
                results.append(megarray.conv2d_weight_grad(*safe, *args[2:], **kwargs))
    assert_matches(results[0], reference.conv2d_weight_grad(*args, **kwargs))
    for other in results[1:]:
        assert_array_equal(other, results[0])


# These are the input's shape, output channels, the kernel and other options.
DENSE = {
    "one block": ((2, 31, 5, 6), 70, 3, {"padding": 1}),
    "several blocks": ((3, 29, 19, 21), 67, 3, {}),
    "splits": ((5, 3, 41, 43), 17, (2, 3), {"padding": "same"}),
    "pointwise": ((2, 50, 17, 23), 19, 1, {}),
    "one pixel": ((700, 7, 1, 1), 5, 1, {}),
    "long rows": ((1, 2, 3, 1700), 3, (1, 4), {"stride": 2}),
    "rows apart": ((1, 4, 40, 30), 5, 3, {"dilation": (13, 2), "stride": (3, 1), "padding": 2}),
    "grouped": ((2, 15, 25, 22), 57, 3, {"groups": 3, "stride": 2, "padding": 1}),
}
NARROW = {
    "padded": ((2, 83, 14, 15), 83, 3, {"groups": 83, "padding": 1}),
    "in place": ((1, 32, 9, 9), 32, 3, {"groups": 32, "stride": 2}),
    "crowded": ((2, 64, 11, 37), 64, 3, {"groups": 64, "padding": 1}),
    "spread": ((2, 512, 11, 13), 1024, 3, {"groups": 512, "padding": 1}),
    "ragged": ((1, 19, 7, 6), 19, (2, 5), {"groups": 19}),
    "narrow groups": ((2, 33, 9, 8), 55, 3, {"groups": 11, "padding": 1}),
    "multiplier": (
        (1, 21, 30, 31),
        42,
        (3, 1),
        {"groups": 21, "padding": (5, 4), "stride": (1, 2)},
    ),
    "tiles of taps": ((1, 5, 30, 700), 5, (5, 17), {"groups": 5, "stride": (9, 1)}),
    "few inputs": ((2, 4, 9, 12), 70, (3, 5), {"groups": 2, "padding": 2}),
    "one input": ((1, 1, 9, 12), 13, 3, {"stride": 2, "padding": 1}),
    "many splits": ((3, 3, 60, 70), 3, 7, {"groups": 3, "padding": 3, "dilation": (1, 2)}),
}


@FORMATS
@pytest.mark.parametrize("algorithm", ["gemm", "direct"])
@pytest.mark.parametrize("name", DENSE | NARROW)
def test_gradients(rng, algorithm, name, format):
    shape, outputs, kernel, options = (DENSE | NARROW)[name]
    operands = gradient_operands(rng, format, shape, outputs, kernel, **options)
    check_gradient(algorithm, *operands, kernel, format=format, **options)


@FORMATS
@pytest.mark.parametrize("types", [("f2", "f2"), ("u1", "f8")], ids=str)
@pytest.mark.parametrize(
    ("algorithm", "name"),
    [("gemm", "splits"), ("direct", "narrow groups"), ("direct", "few inputs")],
)
def test_gradients_of_other_types(rng, algorithm, name, types, format):
    shape, outputs, kernel, options = (DENSE | NARROW)[name]
    operands = gradient_operands(rng, format, shape, outputs, kernel, types, **options)
    check_gradient(algorithm, *operands, kernel, format=format, **options)


@pytest.mark.parametrize(
    ("format", "outputs", "groups", "stride", "algorithm"),
    [
        ("NCHW", 64, 1, 1, "conv"),
        ("NHWC", 64, 1, 2, "gemm"),
        ("NHWC", 1, 1, 2, "planes"),
        ("NHWC", 64, 64, 2, "gemm"),
        ("NCHW", 64, 64, 2, "planes"),
    ],
)
def test_the_kernel_that_a_common_layer_gets(rng, format, outputs, groups, stride, algorithm):
    operands = transposed(rng, format, (1, 64, 30, 30), outputs, (4, 4), groups)
    with ran() as names:
        megarray.conv_transpose2d(*operands, stride=stride, groups=groups, format=format)
    assert names == [f"cpu.conv_transpose.{algorithm}"]


def random_window(rng):
    pairs = {"stride": (1, 5), "dilation": (1, 4), "kernel": (1, 6)}
    window = {key: tuple(rng.integers(*bounds, 2).tolist()) for key, bounds in pairs.items()}
    return window | {"padding": tuple(map(tuple, rng.integers(0, 5, (2, 2)).tolist()))}


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(x, marks=pytest.mark.slow) for x in range(4, 100))]
)
def test_every_kernel_on_a_random_layer(seed):
    rng = np.random.default_rng(seed)
    groups, inputs, outputs = (int(rng.choice([1, 1, 2, 3, 9, 17])) for _ in range(3))
    options = random_window(rng) | {"groups": groups}
    kernel, format = options.pop("kernel"), str(rng.choice(["NCHW", "NHWC"]))
    reach = np.multiply(kernel, options["dilation"])
    shape = (int(rng.integers(1, 4)), groups * inputs, *(reach + rng.integers(0, 40, 2)).tolist())
    x, grad = gradient_operands(rng, format, shape, groups * outputs, kernel, **options)
    weight = array(rng, format, (groups * outputs, inputs, *kernel))
    options["format"] = format
    for algorithm in "gemm", "direct":
        check_gradient(algorithm, x, grad, kernel, **options)
    for algorithm in "gemm", "planes":
        check("conv_transpose2d", algorithm, grad, weight, output_size=shape[2:], **options)
