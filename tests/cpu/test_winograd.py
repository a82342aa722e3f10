import numpy as np
import pytest

import megarray
from megarray.formulas import winograd
from tests import reference
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.products import check, forced, layer
from tests.support.arrays import random

pytestmark = pytest.mark.usefixtures("guarded_writes")

every_tile = pytest.mark.parametrize("algorithm", ["winograd2", "winograd4"])
both_formats = pytest.mark.parametrize("format", ["NHWC", "NCHW"])


@pytest.mark.parametrize("tile", winograd.POINTS)
def test_the_transforms_correlate(rng, tile):
    data, taps = rng.normal(size=tile + 2), rng.normal(size=3)
    products = np.multiply(winograd.inputs(data, tile), winograd.filters(taps, tile))
    np.testing.assert_allclose(winograd.outputs(products, tile), np.correlate(data, taps))


@every_tile
@both_formats
def test_every_overhang_of_a_tile(rng, algorithm, format):
    for height, width in zip(range(1, 11), [5, 1, 9, 2, 8, 3, 7, 4, 6, 37], strict=True):
        inputs, outputs = rng.choice([1, 3, 16, 19]), rng.choice([1, 16, 33, 64, 70])
        operands = layer(rng, format, (2, inputs, height, width), outputs, (3, 3))
        padding = tuple(rng.integers(size < 3, 4).item() for size in (height, width))
        mode = ["cross_correlation", "convolution"][height % 2]
        check("conv2d", algorithm, *operands, padding=padding, conv_mode=mode, format=format)


@every_tile
@both_formats
@pytest.mark.parametrize("shape", [(1, 131, 6, 6), (3, 20, 29, 31), (1, 5, 3, 901)], ids=str)
def test_chunks_and_blocks_with_a_whole_epilogue(rng, algorithm, format, shape):
    inp, weight = layer(rng, format, shape, 70, (3, 3))
    out_shape = (*inp.shape[:3], 70) if format == "NHWC" else (shape[0], 70, *shape[2:])
    bias, residual = random(rng, 70, "float32"), random(rng, out_shape, "float32")
    options = {"padding": 1, "nonlinear_mode": "relu", "residual": residual, "format": format}
    check("conv2d", algorithm, inp, weight, bias, **options)


@every_tile
@pytest.mark.parametrize("offset", [0, 3])
def test_the_error_is_a_tenth_of_what_is_allowed(rng, algorithm, offset):
    inp, weight = layer(rng, "NHWC", (1, 512, 10, 10), 16, (3, 3))
    exact = reference.conv2d(inp + offset, weight.astype("float64"), format="NHWC").values
    with forced("conv2d", algorithm):
        out = megarray.conv2d(inp + offset, weight, format="NHWC")
    assert np.linalg.norm(out - exact) <= 2e-6 * np.linalg.norm(exact)


@every_tile
@both_formats
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_and_infinity_reach_only_their_windows(rng, algorithm, format, value):
    inp, weight = layer(rng, format, (1, 7, 7, 7), 20, (3, 3))
    for y, x in np.ndindex(7, 7):
        spoiled = inp.copy()
        spoiled[(0, y, x, 6) if format == "NHWC" else (0, 6, y, x)] = value
        out = check("conv2d", algorithm, spoiled, weight, format=format)
        assert 20 <= np.count_nonzero(~np.isfinite(out)) <= 9 * 20


@every_tile
def test_values_that_overflow_only_in_a_transform_are_right(algorithm):
    inp = np.full((1, 8, 8, 1), 3e38, "float32")
    inp[:, ::3] *= -1
    out = check("conv2d", algorithm, inp, np.full((20, 3, 3, 1), 0.01, "float32"), format="NHWC")
    assert np.isfinite(out).all()
