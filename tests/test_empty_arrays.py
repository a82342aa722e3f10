import numpy as np
import pytest

from megarray import QuantizedArray, qint8
from tests.support.calls.warp import shift
from tests.support.compare import assert_matches


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


EMPTY_RESULTS = [
    ("warp_affine", [ones(0, 4, 4, 3), shift(0), (2, 5)], (0, 2, 5, 3)),
    ("warp_affine", [ones(0, 4, 4, 3), ones(0, 2, 3), (2, 5)], (0, 2, 5, 3)),
    ("warp_affine", [ones(4, 4, 3), ones(0, 2, 3), (2, 5)], (0, 2, 5, 3)),
    ("warp_affine", [ones(1, 4, 4, 0), shift(0), (2, 5)], (1, 2, 5, 0)),
    ("warp_perspective", [ones(4, 4, 3), ones(0, 3, 3), (2, 5)], (0, 2, 5, 3)),
    ("remap", [ones(4, 4, 3), ones(0, 2, 5, 2)], (0, 2, 5, 3)),
    ("remap", [ones(4, 4, 3), (ones(0, 5), ones(0, 5))], (0, 5, 3)),
    ("filter2d", [ones(0, 4, 4, 3), ones(3, 3)], (0, 4, 4, 3)),
    ("filter2d", [ones(4, 4, 0), ([1, 1], [1])], (4, 4, 0)),
    ("resize", [ones(0, 4, 4, 3), (2, 5)], (0, 2, 5, 3)),
    ("resize", [ones(2, 4, 4, 3), (0, 5)], (2, 0, 5, 3)),
    ("resize", [[ones(4, 4), ones(3, 1)], (2, 0), "nearest"], (2, 2, 0)),
    ("conv2d", [ones(0, 2, 5, 5), ones(4, 2, 3, 3)], (0, 4, 3, 3)),
    ("conv2d", [ones(1, 2, 5, 5), ones(0, 2, 3, 3)], (1, 0, 3, 3)),
    ("conv_transpose2d", [ones(0, 2, 5, 5), ones(2, 4, 3, 3), None, 2], (0, 4, 11, 11)),
    ("conv_transpose2d", [ones(1, 2, 5, 5), ones(2, 0, 3, 3)], (1, 0, 7, 7)),
    ("conv2d_weight_grad", [ones(1, 0, 5, 5), ones(1, 4, 3, 3), 3], (4, 0, 3, 3)),
    ("conv2d_weight_grad", [ones(1, 2, 5, 5), ones(1, 0, 3, 3), 3], (0, 2, 3, 3)),
    ("matmul", [ones(0, 3), ones(3, 4)], (0, 4)),
    ("matmul", [ones(2, 3), ones(3, 0)], (2, 0)),
    ("matmul", [ones(0, 2, 3), ones(1, 3, 4)], (0, 2, 4)),
    ("sum", [ones(0, 3), 1], (0,)),
    ("max", [ones(0, 3), 1], (0,)),
    ("im2col", [ones(0, 2, 5, 5), 3], (0, 18, 9)),
    ("sliding_window", [ones(1, 0, 5, 5), 3], (1, 0, 3, 3, 3, 3)),
    ("col2im", [ones(0, 18, 9), (5, 5), 3], (0, 2, 5, 5)),
    ("max_pool2d", [ones(0, 2, 4, 4), 2], (0, 2, 2, 2)),
    ("avg_pool2d", [ones(1, 0, 4, 4), 2], (1, 0, 2, 2)),
    ("dct_channel_select", [ones(0, 1, 8, 8)], (0, 64, 1, 1)),
    ("idct_channel_select", [ones(0, 64, 1, 1)], (0, 1, 8, 8)),
    ("relayout", [ones(0, 8, 2, 3), "NCHW", "NCHW4"], (0, 2, 2, 3, 4)),
    ("dequantize", [QuantizedArray(ones(2, 0, dtype="int8"), qint8(1))], (2, 0)),
]


@pytest.mark.parametrize(("op", "args", "shape"), EMPTY_RESULTS)
def test_an_empty_result_has_its_shape_and_dtype(path, op, args, shape):
    assert_matches(path.call(op, *args), ones(*shape))


def test_quantizing_nothing(path):
    path.check("quantize", ones(0, 3), qint8(1))


def test_no_crops_of_a_batch(path):
    out = path.call("warp_affine", ones(2, 4, 4, 3), ones(0, 2, 3), (2, 5), mat_idx=[])
    assert_matches(out, ones(0, 2, 5, 3))


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
def test_a_product_over_no_terms_is_zero(path, dtype):
    assert not path.check("matmul", ones(2, 0, dtype=dtype), ones(0, 3, dtype=dtype)).any()


def test_the_adjoints_over_no_terms(path):
    out = path.call("conv_transpose2d", ones(1, 0, 3, 3), ones(0, 2, 3, 3), ones(2), 2)
    assert_matches(out, ones(1, 2, 7, 7))
    out = path.call("conv2d_weight_grad", ones(0, 2, 5, 5), ones(0, 4, 3, 3), 3)
    assert_matches(out, 0 * ones(4, 2, 3, 3))


def test_a_convolution_over_no_channels_is_its_bias(path):
    out = path.call("conv2d", ones(1, 0, 3, 3), ones(2, 0, 3, 3), ones(2))
    assert_matches(out, ones(1, 2, 1, 1))
