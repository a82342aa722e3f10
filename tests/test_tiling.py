"""The array API path works a tile at a time."""

import tracemalloc

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint8, quint8
from megarray.dispatch.cache import forget_calls
from megarray.generic import tiling
from tests.support.calls import case, cases_of
from tests.support.compare import stored

ROTATION = [[0.9, 0.2, 1], [-0.2, 0.9, 30]]


def large(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def large_quantized(*shape):
    return QuantizedArray(large(*shape, dtype="uint8"), quint8(0.1, 3))


# Done in one piece, each of these would need well over 100 MiB of temporaries.
LARGE_CALLS = {
    "warp": lambda: ("warp_affine", large(1, 9, 9, 3, dtype="uint8"), ROTATION, (1200, 1600)),
    "warp_from_a_large_image": lambda: (
        "warp_affine",
        large(1, 6000, 6000, 3, dtype="uint8")[:, ::-1],
        ROTATION,
        (50, 50),
    ),
    "remap": lambda: ("remap", large(9, 9, dtype="uint8"), large(3000, 3000, 2)),
    "conv2d": lambda: ("conv2d", large(1, 4, 600, 600), large(1, 4, 5, 5)),
    "conv_transpose2d": lambda: ("conv_transpose2d", large(1, 4, 600, 600), large(4, 1, 5, 5)),
    "weight_grad": lambda: ("conv2d_weight_grad", large(1, 4, 604, 604), large(1, 1, 600, 600), 5),
    "matmul_long": lambda: (
        "matmul",
        large(500, 60_000, dtype="int8"),
        large(60_000, 2, dtype="int8"),
    ),
    "matmul_wide": lambda: ("matmul", large_quantized(4000, 2), large_quantized(2, 4000)),
    "reduce_all": lambda: ("reduce", large(30_000_000, dtype="int8"), "sum_sqr"),
    "reduce_leading": lambda: ("reduce", large(10_000_000, 3), "sum_sqr", 0),
    "im2col": lambda: ("im2col", large(1, 1, 6000, 6000), 2, 1, 50),
    "col2im": lambda: ("col2im", large(1, 1, 121 * 121), (6000, 6000), 1, 1, 50),
    "avg_pool2d": lambda: ("avg_pool2d", large(1, 1, 5000, 6000, dtype="uint8"), 2, 2, 1),
    "dct": lambda: ("dct_channel_select", large(1, 1, 4000, 4000, dtype="uint8"), [0, 1], [0]),
    "idct": lambda: ("idct_channel_select", large(1, 1, 500, 500), [0, 1], [0]),
    "quantize": lambda: ("quantize", large(20_000_000), qint8(0.1)),
    "dequantize": lambda: ("dequantize", large_quantized(30_000_000)),
}


@pytest.fixture(params=[400, 5000])
def small_tiles(request, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_ELEMENTS", request.param)
    forget_calls()
    yield
    forget_calls()


@pytest.mark.paths("generic")
@pytest.mark.parametrize("name", cases_of(5))
def test_results_hold_across_tile_boundaries(path, small_tiles, name):
    case(name).check(path)


@pytest.mark.parametrize("name", LARGE_CALLS)
def test_scratch_memory_stays_under_100_mib(name):
    op, *args = LARGE_CALLS[name]()
    tracemalloc.start()
    try:
        with megarray.config_context(kernels=False):
            result = getattr(megarray, op)(*args)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak - stored(result).nbytes < 100 * 2**20
