"""matmul and the 1 x 1 conv2d borrow each other's kernels."""

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, quint8
from megarray.cpu.targets import current_target
from tests.cpu.products import check, forced, layer, per_channel
from tests.support.arrays import random

has_byte_dots = pytest.mark.skipif(
    current_target().byte_dot_left is None, reason="this processor has no dot product of bytes"
)


def ending(rng, shape):
    addends = {"bias": random(rng, shape[-1], "float32"), "residual": random(rng, shape, "quint8")}
    return addends | {"nonlinear_mode": "relu6", "out_dtype": quint8(0.03, 5)}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", ["qint8", "quint8"])
@pytest.mark.parametrize(
    ("algorithm", "m", "k", "n"),
    [
        pytest.param("few_rows", 3, 131, 130, marks=has_byte_dots),
        ("narrow", 301, 32, 5),
        ("narrow", 301, 67, 2),
    ],
)
def test_products_of_bytes(rng, algorithm, m, k, n, name, transposed):
    b = random(rng, (n, k) if transposed else (k, n), name)
    b = QuantizedArray(b.values, per_channel(rng, name, n, 0 if transposed else 1))
    a, options = random(rng, (m, k), "quint8"), ending(rng, (m, n))
    check("matmul", algorithm, a, b, transpose_b=transposed, **options)


def test_a_narrow_product_with_a_vector(rng):
    check("matmul", "narrow", random(rng, (2, 150, 32), "uint8"), random(rng, 32, "int8"))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("outlier", [1, 1e30, np.nan])
def test_a_linear_layer_by_the_fast_inner_product(rng, transposed, outlier):
    a, b = random(rng, (2, 75, 131), "float32"), random(rng, (70, 131), "float32")
    a[1, 3, 5] *= outlier
    bias, residual = random(rng, 70, "float32"), random(rng, (2, 75, 70), "float32")
    options = {"bias": bias, "residual": residual, "nonlinear_mode": "gelu"}
    product = check(
        "matmul", "fip", a, b if transposed else b.T.copy(), transpose_b=transposed, **options
    )
    options["residual"] = residual[None]
    with forced("conv2d", "fip"):
        pointwise = megarray.conv2d(a[None], b[:, None, None], format="NHWC", **options)
    np.testing.assert_array_equal(product, pointwise[0])


def test_a_bare_product_is_accurate_for_unevenly_scaled_terms(rng):
    scales = np.float32(2) ** rng.integers(-20, 20, 256, np.int8)
    a, b = (random(rng, (300, 256), "float32") for _ in range(2))
    product = megarray.matmul(a * scales, b / scales, transpose_b=True)
    np.testing.assert_array_equal(product, megarray.matmul(a, b, transpose_b=True))


@pytest.mark.parametrize("pixels", [1, 4])
def test_a_few_pixels_of_bytes(rng, pixels):
    operands = layer(rng, "NHWC", (1, 131, 1, pixels), 130, (1, 1), ("quint8", "qint8"))
    check("conv2d", "gemv", *operands, format="NHWC", **ending(rng, (1, 1, pixels, 130)))


@pytest.mark.skipif(not current_target().masks(1), reason="this processor has no masks for bytes")
@pytest.mark.parametrize("types", [("float32", "float32"), ("quint8", "qint8")], ids="x".join)
@pytest.mark.parametrize("bias_shape", [(3,), (2, 7, 9, 3)], ids=str)
def test_a_colour_matrix_has_the_bits_of_direct_convolution(rng, types, bias_shape):
    operands = (
        *layer(rng, "NHWC", (2, 3, 7, 9), 3, (1, 1), types),
        random(rng, bias_shape, "float32"),
    )
    options = {"format": "NHWC", "out_dtype": np.dtype("float32")}
    tiny, direct = (check("conv2d", name, *operands, **options) for name in ("tiny", "direct"))
    np.testing.assert_array_equal(tiny, direct)


@pytest.mark.parametrize("size", [(3, 200, 130), (60, 400, 200), (300, 64, 4)], ids=str)
def test_both_give_the_same_levels(rng, size):
    m, k, n = size
    x, w = layer(rng, "NHWC", (1, k, 1, m), n, (1, 1), ("quint8", "qint8"))
    options = ending(rng, (1, 1, m, n))
    product = megarray.matmul(x, w.reshape(n, k), transpose_b=True, **options)
    pointwise = megarray.conv2d(x, w, format="NHWC", **options)
    np.testing.assert_array_equal(product.values, pointwise.values)
