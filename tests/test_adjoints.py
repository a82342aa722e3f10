"""conv_transpose2d and conv2d_weight_grad are the adjoints of conv2d."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megarray
from megarray import QuantizedArray, qint8
from tests.reference.layouts import from_nchw, to_nchw
from tests.support.arrays import random

FORMATS = pytest.mark.parametrize("format", ["NCHW", "NHWC"])
# These are groups, the inputs and outputs of one, the kernel, stride, padding and dilation.
LAYERS = [
    (1, 5, 19, (3, 3), 1, 1, 1),
    (1, 18, 3, (4, 4), 2, 1, 1),
    (2, 3, 9, (2, 5), (3, 2), (0, 3), (2, 1)),
    (11, 1, 1, (3, 3), 2, 1, 2),
    (1, 17, 17, (1, 2), 4, 0, 1),
    (1, 2, 2, (2, 2), 1, 3, 1),
]
PADDED_LAYERS = [
    (1, 20, 4, (3, 4), (2, 3), "same", 1),
    (1, 3, 4, (1, 2), 4, "same", 3),
    (6, 1, 1, (3, 3), 2, "valid", 1),
    (1, 9, 4, (3, 2), 2, ((0, 4), (3, 0)), 1),
]


def layer(rng, format, groups, inputs, outputs, kernel, stride, padding, dilation):
    """Images, a weight and a gradient in float64, and the options that they go with."""
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    options |= {"groups": groups, "format": format}
    shapes = (2, groups * inputs, 13, 14), (groups * outputs, inputs, *kernel)
    x, w = (from_nchw(random(rng, shape, "float64"), format) for shape in shapes)
    y = megarray.conv2d(x, w, **options)
    return x, w, random(rng, y.shape, "float64"), options


@FORMATS
@pytest.mark.parametrize("sizes", LAYERS + PADDED_LAYERS, ids=str)
def test_the_dot_product_identity(path, rng, sizes, format):
    x, w, g, options = layer(rng, format, *sizes)
    product = np.vdot(path.call("conv2d", x, w, **options), g)
    dx = path.call("conv_transpose2d", g, w, output_size=(13, 14), **options)
    dw = path.call("conv2d_weight_grad", x, g, sizes[3], **options)
    assert (dx.shape, dw.shape) == (x.shape, w.shape)
    assert_allclose([np.vdot(x, dx), np.vdot(w, dw)], product, rtol=0, atol=1e-11)


@pytest.mark.paths("tuned", "generic")
@FORMATS
@pytest.mark.parametrize("sizes", LAYERS, ids=str)
def test_both_equal_pytorchs(path, rng, sizes, format):
    torch = pytest.importorskip("torch")
    x, w, g, options = layer(rng, format, *sizes)
    groups, _, _, kernel, stride, padding, dilation = sizes
    tx, tw, tg = (torch.from_numpy(to_nchw(a, format).copy()) for a in (x, w, g))
    bias = random(rng, tx.shape[1], "float64")
    for extra in 0, tuple(np.broadcast_to(np.maximum(stride, dilation) - 1, 2).tolist()):
        expected = torch.nn.functional.conv_transpose2d(
            tg, tw, torch.from_numpy(bias), stride, padding, extra, groups, dilation
        )
        actual = path.call("conv_transpose2d", g, w, bias, output_padding=extra, **options)
        assert_allclose(to_nchw(actual, format), expected.numpy(), rtol=0, atol=1e-12)
    expected = torch.nn.grad.conv2d_weight(tx, tw.shape, tg, stride, padding, dilation, groups)
    actual = path.call("conv2d_weight_grad", x, g, kernel, **options)
    assert_allclose(to_nchw(actual, format), expected.numpy(), rtol=0, atol=1e-12)


@pytest.mark.parametrize("activation", ["tanh", "gelu", ("leaky_relu", 0.2)], ids=str)
@pytest.mark.parametrize("outputs", [3, 32])
def test_a_generators_layers(path, rng, outputs, activation):
    x, w = random(rng, (2, 4, 5, 9), "float32"), random(rng, (9, 4, 4, outputs), "float32")
    options = {"stride": 2, "padding": 1, "nonlinear_mode": activation, "format": "NHWC"}
    path.check("conv_transpose2d", x, w, random(rng, outputs, "float32"), **options)


def test_same_padding_multiplies_the_size_by_the_stride(path):
    x, w = np.ones((1, 1, 3, 4), "float32"), np.ones((1, 1, 3, 3), "float32")
    out = path.check("conv_transpose2d", x, w, stride=(2, 5), padding="same")
    assert out.shape == (1, 1, 6, 20)


@pytest.mark.parametrize("size", [(1, 1), (1, 6)], ids=str)
@pytest.mark.parametrize("window", [{}, {"padding": 1}, {"dilation": 3, "output_padding": 2}])
def test_an_axis_of_one_pixel(path, rng, size, window):
    x, w = random(rng, (2, 7, *size), "float32"), random(rng, (7, 18, 4, 3), "float32")
    path.check("conv_transpose2d", x, w, **window)


@FORMATS
@pytest.mark.parametrize(("groups", "outputs"), [(1, 20), (1, 2), (20, 1)])
def test_nan_reaches_only_the_outputs_that_it_is_a_term_of(path, format, groups, outputs):
    x, w = np.ones((1, 20, 5, 5), "float32"), np.ones((20, outputs, 3, 3), "float32")
    x[0, :, 2, 4] = np.nan
    options = {"stride": 2, "groups": groups, "format": format}
    out = path.call("conv_transpose2d", from_nchw(x, format), from_nchw(w, format), **options)
    expected = np.zeros((1, groups * outputs, 11, 11), bool)
    expected[..., 4:7, 8:11] = True
    assert_array_equal(np.isnan(to_nchw(out, format)), expected)
    g = from_nchw(np.ones((1, groups * outputs, 2, 2), "float32"), format)
    dw = path.call("conv2d_weight_grad", from_nchw(x, format), g, 3, **options)
    assert (np.isnan(to_nchw(dw, format)) == [[0, 0, 1], [0, 0, 0], [0, 0, 1]]).all()


@pytest.mark.paths("tuned", "generic")
@FORMATS
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("size", [(1, 1500, 1500), (40_000, 5, 5), (1, 1, 2_000_000)], ids=str)
def test_a_gradient_over_millions_of_equal_terms_does_not_drift(path, size, groups, format):
    shape = from_nchw(np.empty((size[0], 2, *size[1:]), bool), format).shape
    x, g = np.full(shape, 0.1, "float32"), np.full(shape, 0.7, "float32")
    dw = path.call("conv2d_weight_grad", x, g, 1, groups=groups, format=format)
    assert_allclose(dw, np.prod(size) * float(x.flat[0]) * float(g.flat[0]), rtol=2e-5)


def test_a_stride_of_a_million_takes_few_steps(path):
    x, w = np.float32([[[[1, 2]]]]), np.float32([[[[3, 4]]]])
    expected = np.full((1, 1, 1, 1_000_002), 5, "float32")
    expected[..., [0, 1, -2, -1]] += 3, 4, 6, 8
    assert_array_equal(path.call("conv_transpose2d", x, w, np.float32([5]), 10**6), expected)


@pytest.mark.paths("tuned", "generic")
@FORMATS
@pytest.mark.parametrize("groups", [1, 20])
@pytest.mark.parametrize("far", [10**4, 10**9, 2**60])
def test_windows_that_lie_far_apart(path, far, groups, format):
    x, g = (from_nchw(np.ones((1, 20, n, n), "float32"), format) for n in (2, 3))
    options = {"stride": far, "padding": far, "groups": groups, "format": format}
    assert (path.call("conv2d_weight_grad", x, g, 2, **options) == 1).all()
    w = from_nchw(np.ones((20, 20 // groups, 2, 2), "float32"), format)
    assert (path.call("conv_transpose2d", g, w, **options) == 20 // groups).all()


def test_an_overflow_names_the_operator(path):
    path.may_sync = True
    x, w = np.full((1, 1, 2, 2), 100, "int8"), np.full((1, 1, 2, 2), 100, "int8")
    for stride in 1, 2:
        with pytest.raises(OverflowError, match=r"^conv_transpose2d: the bias"):
            path.call("conv_transpose2d", x, w, np.int32([2**31 - 1]), stride)


def test_scales_along_the_groups_of_a_split_weight(path, rng):
    x = random(rng, (1, 6, 4, 4), qint8(0.1))
    w = QuantizedArray(random(rng, (2, 3, 5, 2, 2), "int8"), qint8([0.01, 0.03], axis=0))
    path.check("conv_transpose2d", x, w, stride=2, groups=2, out_dtype=np.dtype("float32"))


def test_one_prepacked_weight_serves_both_directions(path, rng):
    x, w = random(rng, (1, 18, 6, 6), "float32"), random(rng, (18, 18, 3, 3), "float32")
    packed = megarray.prepack(path.put(w))
    for options in {}, {"stride": 2}, {"stride": 2, "padding": 1}, {"stride": 3}, {"padding": 1}:
        for op in "conv_transpose2d", "conv2d":
            expected = path.check(op, x, w, **options)
            assert_allclose(path.call(op, x, packed, **options), expected, rtol=0, atol=1e-4)
