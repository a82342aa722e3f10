import numpy as np
import pytest

from megarray import QuantizedArray, qint8, quint8
from tests.support.arrays import guarded, random
from tests.support.calls.warp import INTERPOLATIONS, MODES, matrices, row_image, shift
from tests.support.compare import assert_matches


@pytest.mark.parametrize(
    ("border_mode", "expected"),
    [
        ("replicate", [0, 0, 0, 0, 1, 2, 3, 3, 3, 3]),
        ("reflect", [2, 1, 0, 0, 1, 2, 3, 3, 2, 1]),
        ("reflect_101", [3, 2, 1, 0, 1, 2, 3, 2, 1, 0]),
        ("wrap", [1, 2, 3, 0, 1, 2, 3, 0, 1, 2]),
        ("constant", [9, 9, 9, 0, 1, 2, 3, 9, 9, 9]),
    ],
)
def test_border_maps(path, border_mode, expected):
    out = path.call("warp_affine", row_image(range(4), "uint8"), shift(-3), (1, 10), border_mode, 9)
    assert_matches(out, row_image(expected, "uint8"))


def test_the_matrix_maps_output_to_input_and_the_shape_is_height_first(path):
    image = np.arange(12, dtype="uint8").reshape(1, 3, 4, 1)
    out = path.call("warp_affine", image, [[0, 1, 1], [1, 0, 0]], (2, 3))
    assert_matches(out[0, ..., 0], np.array([[1, 5, 9], [2, 6, 10]], "uint8"))


@pytest.mark.parametrize(("x", "expected"), [(-0.5, 1), (-0.5001, 9), (0.4999, 1), (1.5, 3)])
def test_nearest_sends_ties_up(path, x, expected):
    image = row_image([1, 2, 3], "uint8")
    out = path.call("warp_affine", image, shift(x), 1, "constant", 9, interp_mode="nearest")
    assert out.item() == expected


def test_integer_results_round_ties_away_from_zero(path):
    image = row_image([-3, -2, -1, 0, 1, 2, 3], "int8")
    out = path.call("warp_affine", image, shift(0.5), (1, 6))
    assert_matches(out, row_image([-3, -2, -1, 1, 2, 3], "int8"))


def test_a_type_that_rounds_to_even_does_so_in_a_warp(path):
    qtype = qint8(0.1, rounding="even")
    image = QuantizedArray(row_image([-3, -2, -1, 0, 1, 2, 3], "int8"), qtype)
    out = path.call("warp_affine", image, shift(0.5), (1, 6))
    assert_matches(out, QuantizedArray(row_image([-2, -2, 0, 0, 2, 2], "int8"), qtype))


@pytest.mark.parametrize(
    ("dtype", "expected"), [("uint8", [0, 128, 255]), ("float32", [-23.90625, 127.5, 278.90625])]
)
def test_overshoot_saturates_integers_only(path, dtype, expected):
    edge = row_image([0, 0, 0, 255, 255, 255], dtype)
    out = path.call("warp_affine", edge, shift(1.5), (1, 3), interp_mode="cubic")
    assert_matches(out, row_image(expected, dtype), rtol=1e-6)


@pytest.mark.parametrize(
    ("border_val", "expected"), [(7.6, [8, 54, 100]), (300, [255, 200, 100]), (-40, [0, 30, 100])]
)
def test_border_val_is_blended_before_rounding_and_clamping(path, border_val, expected):
    mat = [[0.5, 0, -1], [0, 1, 0]]
    out = path.call("warp_affine", row_image([100], "uint8"), mat, (1, 3), "constant", border_val)
    assert_matches(out, row_image(expected, "uint8"))


def test_border_val_of_a_quantized_image_is_in_stored_units(path):
    qtype = quint8(0.25, 100)
    image = QuantizedArray(row_image([200], "uint8"), qtype)
    out = path.call("warp_affine", image, shift(-1), (1, 2), "constant", 100)
    assert_matches(out, QuantizedArray(row_image([100, 200], "uint8"), qtype))


@pytest.mark.parametrize("border_val", [np.nan, np.inf])
def test_a_non_finite_border_reaches_only_pixels_that_blend_with_it(path, rng, border_val):
    image = random(rng, (1, 5, 40, 1), "float32")
    path.check("warp_affine", image, shift(-1.5, -1), (8, 44), "constant", border_val)


@pytest.mark.parametrize(("border_mode", "interp_mode"), MODES)
def test_borders_hold_at_any_distance(path, rng, border_mode, interp_mode):
    image = guarded(random(rng, (5, 7, 1), "float32"), "after")
    mat = [shift(s * (d + 0.25), -s * d) for d in (1e3, 7e4, 3e9, 1e12) for s in (1, -1)]
    path.check("warp_affine", image, mat, (6, 20), border_mode, 2, interp_mode=interp_mode)


@pytest.mark.parametrize(("border_mode", "interp_mode"), MODES)
def test_non_finite_coordinates_give_border_val(path, rng, border_mode, interp_mode):
    mat = np.tile(np.array(shift(0), "float32"), (3, 6, 1, 1))
    for k in range(6):
        mat[:, k, k // 3, k % 3] = np.nan, np.inf, -np.inf
    image = random(rng, (5, 7, 1), "float32")
    out = path.call(
        "warp_affine", image, mat.reshape(18, 2, 3), (3, 20), border_mode, 2, "NHWC", interp_mode
    )
    assert_matches(out, np.full((18, 3, 20, 1), 2, "float32"))


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize(("border_mode", "interp_mode"), MODES)
def test_extreme_matrices_read_only_the_image(path, rng, border_mode, interp_mode, side):
    flat = guarded(np.full((5, 7, 1), 3, "float32"), side)
    entries = [0, 1, -1, 1e-30, 1e30, -1e30, 2.0**31, -(2.0**31), 2.0**63, 1e308, np.nan]
    mat = rng.choice(entries, (200, 2, 3))
    out = path.call("warp_affine", flat, mat, (3, 20), border_mode, 3, interp_mode=interp_mode)
    assert_matches(out, np.full((200, 3, 20, 1), 3, "float32"), rtol=1e-5)


@pytest.mark.parametrize(("border_mode", "interp_mode"), MODES)
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 2)])
def test_tiny_images(path, rng, size, border_mode, interp_mode):
    image, mat = random(rng, (2, *size, 1), "float32"), matrices(rng, 2, size, (9, 19))
    path.check("warp_affine", image, mat, (9, 19), border_mode, 2, interp_mode=interp_mode)


@pytest.mark.parametrize("interp_mode", INTERPOLATIONS)
def test_nan_and_infinity_reach_exactly_the_outputs_that_weigh_them(path, rng, interp_mode):
    image = random(rng, (40, 70, 1), "float32")
    image[0, 0], image[20, 33], image[9, 50], image[39, 69] = np.nan, np.nan, np.inf, -np.inf
    mat = [
        shift(0),
        shift(0.25),
        shift(0, -0.75),
        [[0.5, 0, 9], [0, 0.5, 5]],
        [[0, 1, 9], [1, 0, 0]],
    ]
    path.check("warp_affine", image, mat, (40, 70), interp_mode=interp_mode)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
def test_blending_the_extremes_of_a_dtype_does_not_overflow(path, dtype):
    largest = (np.iinfo if dtype == "int32" else np.finfo)(dtype).max
    image = row_image([largest, -largest] * 20, dtype).repeat(4, axis=1)
    path.check("warp_affine", image, shift(0.25, 0.5), (3, 38))


def test_an_identity_warp_keeps_every_bit_of_int32(path, rng):
    image = random(rng, (1, 5, 40, 1), "int32")
    assert_matches(path.call("warp_affine", image, shift(0), (5, 40)), image)


def test_floats_saturate_in_an_integer_output(path):
    image = row_image([-np.inf, -1e20, -0.6, 0.5, 254.5, 3e9, np.inf], "float32")
    out = path.call("warp_affine", image, shift(0), (1, 7), out_dtype=np.dtype("uint8"))
    assert_matches(out, row_image([0, 0, 0, 1, 255, 255, 255], "uint8"))


def test_coordinates_stay_within_a_thousandth_of_a_pixel_on_a_long_row(path):
    sawtooth = row_image(np.arange(100_000) % 2, "float32")
    out = path.call("warp_affine", sawtooth, [[1.0001, 0, 0.3], [0, 1, 0]], (1, 99_000))
    distance_to_even = 1 - np.abs((1.0001 * np.arange(99_000) + 0.3) % 2 - 1)
    assert_matches(out, row_image(distance_to_even, "float32"), atol=1e-3)


def test_coordinates_stay_within_a_thousandth_of_a_pixel_when_shrinking(path):
    sawtooth = row_image(np.arange(100_000) % 2, "float32")
    out = path.call("warp_affine", sawtooth, [[999.123, 0, 0.3], [0, 1, 0]], (1, 100))
    distance_to_even = 1 - np.abs((999.123 * np.arange(100) + 0.3) % 2 - 1)
    assert_matches(out, row_image(distance_to_even, "float32"), atol=1e-3)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_the_matrix_may_be_of_any_dtype_and_lie_beside_the_image(path, rng, dtype):
    image, mat = random(rng, (2, 9, 9, 1), "float32"), np.array([shift(2), shift(-1, 3)], dtype)
    out = path.call("warp_affine", image, path.put(mat), (9, 9))
    assert_matches(out, path.check("warp_affine", image, mat, (9, 9)))


@pytest.mark.parametrize("dtype", ["bool", "uint32", "int64", "uint64", "qint32", "float64"])
def test_nearest_copies_any_dtype(path, rng, dtype):
    mat = [[0.75, 0.25, -3], [-0.25, 1, 1]]
    image = random(rng, (2, 9, 11, 2), dtype)
    path.check("warp_affine", image, mat, (12, 20), "constant", 1, interp_mode="nearest")


def test_nearest_keeps_the_bits_of_negative_zero_and_nan(path):
    image = row_image([0x8000_0000, 0x7FC0_1234, 0xFF80_0000, 1], "uint32").view("float32")
    out = path.call("warp_affine", image, shift(0), (1, 4), interp_mode="nearest")
    assert out.tobytes() == image.tobytes()


@pytest.mark.parametrize(
    ("shape", "format", "matrix_shape", "expected"),
    [
        ((5, 6), "NHWC", (2, 3), (3, 4)),
        ((5, 6), "NCHW", (7, 2, 3), (7, 3, 4)),
        ((5, 6, 1), "NHWC", (2, 3), (3, 4, 1)),
        ((5, 6, 1), "NHWC", (1, 2, 3), (1, 3, 4, 1)),
        ((2, 5, 6), "NCHW", (2, 3), (2, 3, 4)),
        ((2, 5, 6), "NCHW", (7, 2, 3), (7, 2, 3, 4)),
    ],
)
def test_an_image_without_a_batch_axis(path, rng, shape, format, matrix_shape, expected):
    image, mat = random(rng, shape, "float32"), rng.uniform(0, 1, matrix_shape)
    assert path.check("warp_affine", image, mat, (3, 4), format=format).shape == expected


def test_a_grey_image_gains_a_channel_axis_with_out_format(path, rng):
    image = random(rng, (5, 6), "float32")
    out = path.check("warp_affine", image, shift(0), (5, 6), out_format="NCHW")
    assert_matches(out, image[None])


@pytest.mark.parametrize("shared", [False, True])
def test_a_list_of_images_of_different_sizes_gives_one_batch(path, rng, shared):
    images = [random(rng, (*size, 3), "uint8") for size in [(5, 30), (1, 1), (21, 8)]]
    mat = matrices(rng, 3, (9, 9), (10, 18))
    assert path.check("warp_affine", images, mat[0] if shared else mat, (10, 18)).shape[0] == 3


def test_mat_idx_may_be_a_list_or_lie_beside_the_images(path, rng):
    images, mat = random(rng, (3, 9, 9, 3), "uint8"), matrices(rng, 4, (9, 9), (5, 5))
    expected = path.check("warp_affine", images, mat, (5, 5), mat_idx=[2, 0, 2, 1])
    path.may_sync = True  # to check the range
    on_device = path.put(np.array([2, 0, 2, 1], "int32"))
    assert_matches(path.call("warp_affine", images, mat, (5, 5), mat_idx=on_device), expected)


def test_normalising_does_not_round_the_interpolated_value_first(path):
    out = path.call("warp_affine", row_image([10, 11], "uint8"), shift(0.25), 1, mean=10, std=0.5)
    assert_matches(out, row_image([0.5], "float32"), atol=1e-5)


def test_parameters_changed_in_place_take_effect(path, rng):
    image, mat, mean = random(rng, (2, 9, 9, 3), "uint8"), np.array([shift(0.0)] * 2), np.zeros(3)
    mat_idx = np.zeros(2, "int64")
    for _ in range(2):
        path.check("warp_affine", image, mat, (9, 9), mean=mean, mat_idx=mat_idx)
        mat[:, 0, 2], mean[1], mat_idx[0] = 2, 50, 1


def test_option_strings_ignore_case(path, rng):
    image = random(rng, (1, 2, 9, 9), "float32")
    path.check(
        "warp_affine", image, shift(1.3), 9, "Reflect_101", 0, "nchw", "CUBIC", out_format="nhwc"
    )
