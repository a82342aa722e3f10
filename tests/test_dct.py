import numpy as np
import pytest

from megarray import qint8
from megarray.generic import blocks, tiling
from tests.support.arrays import random
from tests.support.compare import assert_matches
from tests.support.paths import Path

ZIGZAG = [0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5]


def test_no_level_shift_is_applied(path):
    out = path.call("dct_channel_select", np.full((1, 1, 8, 8), 128, "uint8"))
    assert_matches(out.ravel(), np.array([1024] + [0] * 63, "float32"), atol=1e-3)


def test_coefficients_run_through_horizontal_frequencies_first(path):
    ramp = np.tile(np.arange(8, dtype="uint8"), (1, 1, 8, 1))
    out = path.call("dct_channel_select", ramp).ravel()
    assert np.flatnonzero(np.abs(out) > 1e-3).tolist() == [0, 1, 3, 5, 7]


@pytest.mark.parametrize("options", [{}, {"format": "nchw4", "out_dtype": qint8(4)}], ids=str)
def test_the_fixed_mask_of_32_coefficients(path, rng, options):
    image = random(rng, (2, 3, 16, 168), "uint8")
    path.check("dct_channel_select", image, [0, 16, 24, 32], ZIGZAG + ZIGZAG[:8] * 2, **options)


def test_a_mask_keeps_order_and_repeats_and_may_skip_a_channel(path, rng):
    image = random(rng, (1, 3, 8, 16), "uint8")
    selected = path.call("dct_channel_select", image, [0, 3, 3, 4], [63, 0, 63, 9])
    assert_matches(selected, path.call("dct_channel_select", image)[:, [63, 0, 63, 137]], atol=1e-3)


@pytest.mark.parametrize("empty", [[], np.zeros(0, "int32")], ids=["list", "array"])
def test_empty_masks_select_everything(path, rng, empty):
    out = path.check("dct_channel_select", random(rng, (1, 2, 8, 8), "uint8"), empty, empty)
    assert out.shape == (1, 128, 1, 1)


def test_a_mask_changed_in_place_takes_effect(path, rng):
    image, mask_val = random(rng, (1, 1, 8, 8), "uint8"), np.array([0, 1])
    path.check("dct_channel_select", image, [0, 2], mask_val)
    mask_val[1] = 8
    path.check("dct_channel_select", image, [0, 2], mask_val)


def test_float16_input_gives_float32(path, rng):
    assert (
        path.check("dct_channel_select", random(rng, (1, 2, 8, 24), "float16")).dtype == "float32"
    )


def test_nan_stays_in_its_block(path, rng):
    image = random(rng, (1, 2, 16, 160), "float32")
    image[0, 1, 9, 70] = np.nan
    path.check("dct_channel_select", image)


@pytest.mark.parametrize("block_size", [2, 8, 16])
def test_idct_inverts_the_dct(path, rng, block_size):
    image = random(rng, (2, 3, 16, 48), "uint8")
    coefficients = path.check("dct_channel_select", image, block_size=block_size)
    restored = path.call("idct_channel_select", coefficients, block_size=block_size)
    assert_matches(restored, image.astype("float32"), atol=1e-3)


def test_idct_counts_unselected_coefficients_as_zero(path):
    out = path.call("idct_channel_select", np.full((1, 1, 1, 1), 16, "float32"), [0, 0, 1], [0])
    expected = np.stack([np.zeros((1, 8, 8)), np.full((1, 8, 8), 2)], axis=1)
    assert_matches(out, expected.astype("float32"), atol=1e-6)


def test_idct_counts_a_repeated_coefficient_once(path):
    flat, masks = np.full((1, 1, 8, 8), 5, "float32"), ([0, 2], [0, 0])
    coefficients = path.call("dct_channel_select", flat, *masks)
    assert_matches(path.call("idct_channel_select", coefficients, *masks), flat, atol=1e-5)


@pytest.mark.parametrize("format", ["NCHW", "NCHW4"])
def test_large_blocks_are_taken_a_channel_and_a_few_rows_at_a_time(rng, monkeypatch, format):
    monkeypatch.setattr(tiling, "TILE_ELEMENTS", 131**2)
    monkeypatch.setattr(blocks, "MAX_PRODUCTS", 50 * 131**2)
    image, mask = random(rng, (1, 4, 131, 131), "float32"), ([0, 3, 3, 4, 8], [*range(500, 508)])
    Path().check("dct_channel_select", image, block_size=131, format=format)
    Path().check("dct_channel_select", image, *mask, 131, format=format)
    Path().check("idct_channel_select", random(rng, (1, 8, 1, 1), "float32"), *mask, 131)
