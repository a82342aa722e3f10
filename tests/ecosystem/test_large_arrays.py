"""Arrays over 2 GiB. They are zero but for their far end, which must give what it gives alone."""

import numpy as np
import pytest

import megarray
from tests.ecosystem.workload import QINT8, QUINT8, TURN, pattern
from tests.support.compare import assert_matches, stored

pytestmark = pytest.mark.slow

LIMIT = 2**31
ROWS = 32  # of the far end


def ending_in(tail, axis):
    """Zeros and then `tail` along `axis`, with all of `tail` past the first 2 GiB."""
    shape = list(tail.shape)
    assert all(size == 1 for size in shape[:axis])
    shape[axis] *= LIMIT // tail.nbytes + 2
    big = np.zeros(shape, tail.dtype)
    big[(slice(None),) * axis + (slice(-tail.shape[axis], None),)] = tail
    return big


def far_end(result, axis, size):
    return stored(result)[(slice(None),) * axis + (slice(-size, None),)]


def conv(weight_shape, dtype, **options):
    return lambda x: megarray.conv2d(x, pattern(weight_shape, dtype), **options)


# The far end's shape and dtype, the long axis in it and in the result, and the call.
CALLS = {
    "warp": ((1, 200, 200, 3), "uint8", 0, 0, lambda x: megarray.warp_affine(x, TURN, 200)),
    "conv NCHW": ((1, 1, ROWS, 4096), "float32", 2, 2, conv((1, 1, 3, 3), "float32")),
    "conv batch": ((1, 16, 64, 64), "float32", 0, 0, conv((16, 16, 3, 3), "float32", padding=1)),
    "conv 1x1": ((1, 32, 64, 64), "float32", 0, 0, conv((32, 32, 1, 1), "float32")),
    "conv NHWC": (
        *((1, ROWS, 1024, 16), "float32", 1, 1),
        conv((16, 3, 3, 16), "float32", format="NHWC"),
    ),
    "conv int8": (
        *((1, ROWS, 1024, 32), "uint8", 1, 1),
        conv((32, 2, 2, 32), "int8", format="NHWC", stride=2),
    ),
    "depthwise": (
        *((1, ROWS, 1024, 16), "float32", 1, 1),
        conv((16, 3, 3, 1), "float32", format="NHWC", groups=16),
    ),
    "matmul int8": (
        (ROWS, 64),
        "uint8",
        0,
        0,
        lambda x: megarray.matmul(x, pattern((64, 16), "i1")),
    ),
    "matmul vector": (
        (ROWS, 4096),
        "int8",
        0,
        0,
        lambda x: megarray.matmul(x, pattern(4096, "i1")),
    ),
    "matmul float16": (
        (ROWS, 16),
        "f2",
        0,
        0,
        lambda x: megarray.matmul(x, pattern((16, 16), "f2")),
    ),
    "matmul batch": ((ROWS, 4, 4), "float32", 0, 0, lambda x: megarray.matmul(x, x)),
    "reduce rows": ((ROWS, 8), "uint8", 0, 0, lambda x: megarray.sum(x, 1)),
    "reduce middle": ((1, 100, 300), "float32", 0, 0, lambda x: megarray.max(x, 1)),
    "dct": (
        *((1, 1, ROWS, 4096), "uint8", 2, 2),
        lambda x: megarray.dct_channel_select(x, out_dtype=megarray.qint8(1)),
    ),
    "idct": ((1, 64, 8, 64), "float32", 0, 0, megarray.idct_channel_select),
    "im2col": ((1, 3, 64, 64), "uint8", 0, 0, lambda x: megarray.im2col(x, 4, stride=4)),
    "windows": ((1, 1, ROWS, 4096), "uint8", 2, 2, lambda x: megarray.sliding_window(x, 2, 0, 2)),
    "col2im": ((1, 4, 1024), "float32", 0, 0, lambda x: megarray.col2im(x, 64, 2, stride=2)),
    "max pool": ((1, 1, ROWS, 4096), "uint8", 2, 2, lambda x: megarray.max_pool2d(x, 3, 1)),
    "average pool": (
        *((1, ROWS, 512, 8), "float32", 1, 1),
        lambda x: megarray.avg_pool2d(x, 2, 1, format="NHWC"),
    ),
    "quantize": ((4096,), "float16", 0, 0, lambda x: megarray.quantize(x, QUINT8)),
    "dequantize": (
        *((4096,), "int32", 0, 0),
        lambda x: megarray.dequantize(megarray.QuantizedArray(x, megarray.qint32(0.5))),
    ),
    "relayout": ((1, ROWS, 4096, 3), "uint8", 1, 2, lambda x: megarray.relayout(x, "NHWC", "NCHW")),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_far_end_of_a_large_array(name):
    shape, dtype, axis, out_axis, call = CALLS[name]
    tail = pattern(shape, dtype)
    with megarray.config_context(kernels=False):
        expected = stored(call(tail))
    result = far_end(call(ending_in(tail, axis)), out_axis, expected.shape[out_axis])
    assert_matches(result, expected, atol=1 if name == "dct" else 1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("format", ["NHWC", "NCHW"])
def test_a_warp_reads_and_writes_the_far_end_of_one_large_image(format):
    tail = pattern((ROWS, 40_000), "uint8")
    image = ending_in(tail, 0)
    result = megarray.warp_affine(image, [[1, 0, 1], [0, 1, 0]], image.shape, format=format)
    assert np.array_equal(result[-ROWS:, :-1], tail[:, 1:])
    assert not result[-2 * ROWS : -ROWS].any()


def test_reductions_and_products_reach_every_element():
    x = ending_in(pattern((ROWS, 4096), "int8"), 0)
    tail = x[-ROWS:].astype("int64")
    assert megarray.sum(x) == tail.sum()
    assert megarray.mean(x) == tail.sum() / x.size
    assert np.array_equal(megarray.max(x, 0), tail.max(0))
    flat = megarray.QuantizedArray(x.ravel(), QINT8)
    assert megarray.matmul(flat, flat).values == (tail * tail).sum()
