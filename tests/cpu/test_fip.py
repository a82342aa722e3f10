"""The fast inner product, whose sums must keep every promise that plain ones do."""

import numpy as np
import pytest

import megarray
from megarray.cpu.conv import fip
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.cpu.products import check, forced, layer, redone_blocks, worst_error
from tests.support.arrays import random

pytestmark = pytest.mark.usefixtures("guarded_writes")


def run(inp, weight, *rest, **options):
    return check(
        "conv2d", "fip", np.float32(inp), np.float32(weight), *rest, format="NHWC", **options
    )


def test_every_rest_of_depth_and_of_pixels(rng):
    for inputs, width in zip(
        [8, 9, 10, 47, 48, 49, 96, 175, 530], [1, 2, 3, 6, 7, 8, 9, 150, 11], strict=True
    ):
        run(*layer(rng, "NHWC", (2, inputs, 1, width), 70, (1, 1)))


def test_random_windows(rng):
    for _ in range(8):
        kernel, shape = rng.integers(1, 5, 2), (2, rng.integers(8, 40), *rng.integers(7, 30, 2))
        stride, padding, dilation = (tuple(rng.integers(n, 3, 2).tolist()) for n in (1, 0, 1))
        mode = ["cross_correlation", "convolution"][rng.integers(2)]
        run(*layer(rng, "NHWC", shape, 70, kernel), None, stride, padding, dilation, conv_mode=mode)


@pytest.mark.parametrize("outputs", [16, 128])
def test_chunks_and_blocks_with_a_whole_epilogue(rng, outputs):
    inp, weight = layer(rng, "NHWC", (3, 200, 11, 13), outputs, (1, 1))
    bias, residual = random(rng, outputs, "float32"), random(rng, (3, 11, 13, outputs), "float32")
    run(inp, weight, bias, residual=residual, nonlinear_mode="silu")


@pytest.mark.parametrize("offset", [0, 3])
def test_patches_and_filters_of_any_size_have_a_twentieth_of_the_error(rng, offset):
    inp = (rng.normal(size=(2, 9, 9, 700)) + offset) * 10 ** rng.uniform(-9, 9, (2, 9, 9, 1))
    weight = rng.normal(size=(70, 1, 1, 700)) * 10 ** rng.uniform(-20, 20, (70, 1, 1, 1))
    with redone_blocks() as counts:
        assert worst_error("fip", inp, weight) < 1e-6
    assert counts == [0]


@pytest.mark.parametrize("depth", [144, fip.max_depth()])
@pytest.mark.parametrize("first", [1, 30, 3000])
def test_equal_products_meet_the_bound(rng, depth, first):
    """They round alike, so their errors add up. Large ones at the start make that worst."""
    along = np.r_[first, first, np.ones(depth - 3), -1]
    inp, weight = (rng.uniform(1, 2, (n, 1, 1, 1)) * along for n in (200, 70))
    assert worst_error("fip", inp * rng.choice([-1, 1], (200, 1, 1, 1)), weight) < 2e-5


def test_blank_windows_and_dead_filters_give_the_bias_and_are_not_redone(rng):
    inp, weight = layer(rng, "NHWC", (2, 20, 6, 6), 70, (1, 1))
    inp[0, 2], weight[3] = 0, 0
    with redone_blocks() as counts:
        out = run(inp, weight)
    assert set(counts) == {0}
    assert not out[0, 2].view("u4").any()
    assert not out[..., 3].view("u4").any()


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, 1e-30])
def test_a_patch_that_cannot_be_scaled_is_redone_within_its_image(rng, kernel, value):
    inp, weight = layer(rng, "NHWC", (3, 20, 11, 13), 70, (kernel, kernel))
    clean = run(inp, weight)
    inp[1, -kernel:, -kernel:] = 0
    inp[1, -1, -1, 5] = value
    with redone_blocks() as counts:
        out = run(inp, weight)
    assert set(counts) == {1}
    np.testing.assert_array_equal(out[::2], clean[::2])
    np.testing.assert_array_equal(out[1, -1, -1], np.float32(value) * weight[:, -1, -1, 5])


SPECIAL_FILTERS = {
    "one tap": np.eye(20)[7] * -0.3,
    "no negative tap": np.r_[np.zeros(18), 0.7, 0.1],
    "infinite": np.r_[np.inf, -np.ones(19)],
    "NaN": np.r_[np.nan, -np.ones(19)],
    "subnormal": np.r_[1e-40, -1e-40, np.zeros(18)],
}


@pytest.mark.parametrize("pixels", [5, 900])
@pytest.mark.parametrize("name", SPECIAL_FILTERS)
def test_a_special_filter_gives_the_whole_layer_plain_sums(rng, name, pixels):
    inp, weight = layer(rng, "NHWC", (1, 20, 1, pixels), 70, (1, 1))
    weight[69] = SPECIAL_FILTERS[name]
    with forced("conv2d", "gemm"):
        expected = megarray.conv2d(inp, weight, format="NHWC")
    np.testing.assert_array_equal(run(inp, weight), expected)
