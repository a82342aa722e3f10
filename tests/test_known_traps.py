"""Inputs that gave wrong results in other libraries, each reduced from a public bug report."""

import os
import platform

import numpy as np
import pytest

import megarray
from tests.support.calls.warp import INTERPOLATIONS, row_image, shift
from tests.support.compare import assert_matches
from tests.support.process import run_python


@pytest.mark.parametrize(
    ("dtype", "channels"), [("uint8", 1), ("float64", 1), ("int16", 2), ("float32", 5)]
)
def test_an_image_wider_than_16_bits_can_count(path, dtype, channels):  # opencv#7544
    image = np.repeat(row_image(np.arange(40000) % 251, dtype, channels), 2, axis=1)
    out = path.call("warp_affine", image, shift(39000), (2, 100))
    assert_matches(out, np.repeat(row_image(range(95, 195), dtype, channels), 2, axis=1))


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_coordinates_are_not_snapped_to_a_grid(path, channels):  # opencv#25937
    out = path.call("warp_affine", row_image([0, 1000], "float32", channels), shift(0.01), (1, 1))
    assert_matches(out, row_image([10], "float32", channels), atol=1e-3)


def test_the_constant_border_fills_all_of_ten_channels(path):  # opencv#22283
    out = path.call("warp_affine", np.ones((1, 4, 4, 10), "uint8"), shift(50), 4, "constant", 114)
    assert_matches(out, np.full((1, 4, 4, 10), 114, "uint8"))


def test_cubic_keeps_nine_channels_of_ones(path):  # opencv#8272
    ones = np.ones((1, 8, 8, 9), "float32")
    assert_matches(path.call("warp_affine", ones, shift(0), (8, 8), interp_mode="cubic"), ones)


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "int16", "uint16", "int32", "int64", "float16", "float32", "float64"]
)
def test_nearest_breaks_ties_the_same_way_for_every_dtype(path, dtype):  # opencv#29554
    image = row_image(range(6), dtype)
    out = path.call("warp_affine", image, shift(0.5), (1, 6), interp_mode="nearest")
    assert_matches(out, row_image([1, 2, 3, 4, 5, 5], dtype))


def test_nearest_keeps_labels_that_no_float_can_hold(path):  # albumentations#877
    labels = row_image([2**53 + 1, 7], "int64")
    out = path.call("warp_affine", labels, shift(0), (1, 2), interp_mode="nearest")
    assert_matches(out, labels)


@pytest.mark.parametrize("interp_mode", INTERPOLATIONS)
def test_reflecting_a_single_pixel_ends(path, interp_mode):  # opencv#29867
    pixel = row_image([7], "uint8")
    out = path.call("warp_affine", pixel, shift(-1.5), 1, "reflect_101", interp_mode=interp_mode)
    assert_matches(out, pixel)


@pytest.mark.parametrize("interp_mode", INTERPOLATIONS)
def test_an_identity_warp_does_not_spread_nan(path, interp_mode):  # ImageTransformations.jl#45
    image = row_image([1, np.nan, 3], "float32")
    out = path.call("warp_affine", image, shift(0), (1, 3), interp_mode=interp_mode)
    assert_matches(out, image)


def test_a_batch_larger_than_a_launch_grid(path, rng):  # CV-CUDA#96
    images = rng.integers(0, 256, (70000, 2, 3, 1), "uint8")
    shifts = rng.integers(0, 3, 70000)
    mat = np.tile(np.array(shift(0), "float32"), (70000, 1, 1))
    mat[:, 0, 2] = shifts
    columns = np.minimum(shifts[:, None] + np.arange(3), 2)
    expected = np.take_along_axis(images, columns[:, None, :, None], axis=2)
    assert_matches(path.call("warp_affine", images, mat, (2, 3)), expected)


def test_im2col_takes_integers(path):  # pytorch#44989
    out = path.call("im2col", np.arange(9, dtype="int8").reshape(1, 1, 3, 3), 2)
    assert_matches(out[0, :, 0], np.array([0, 1, 3, 4], "int8"))


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (20, 40)])
def test_a_pair_of_8_bit_products_does_not_saturate(path, rows, columns):  # onnxruntime#16105
    a, b = np.full((rows, 2), 255, "uint8"), np.full((2, columns), 127, "int8")
    assert_matches(path.call("matmul", a, b), np.full((rows, columns), 64770, "int32"))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
def test_a_pair_of_8_bit_products_does_not_saturate_without_vnni():
    code = """
        import numpy as np, megarray
        product = megarray.matmul(np.full((20, 2), 255, "uint8"), np.full((2, 40), 127, "int8"))
        print(np.unique(product))
    """
    assert run_python(code, MEGARRAY_CPU="haswell") == "[64770]"


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (20, 40)])
def test_an_integer_product_does_not_pass_through_float32(path, rows, columns):  # numpy#14556
    a, b = np.full((rows, 1041), 127, "int8"), np.full((1041, columns), 127, "int8")
    assert_matches(path.call("matmul", a, b), np.full((rows, columns), 16790289, "int32"))


def test_a_mean_over_a_leading_axis_does_not_drift(path):  # numpy#14691
    row = np.array([100, -100], "float32")
    assert_matches(path.call("mean", np.tile(row, (10**6, 1)), 0), row, rtol=1e-6)


def test_a_bias_is_not_lost_beside_tiny_weights(path):  # onnxruntime#22020
    inp = megarray.quantize(np.ones((1, 4, 3, 3)), megarray.quint8(1 / 255, 0))
    weight = megarray.quantize(np.full((1, 4, 3, 3), 1e-8), megarray.qint8(1e-8 / 127))
    bias = np.float32([2])
    out = path.call("conv2d", inp, weight, bias, out_dtype=megarray.quint8(0.125, 0))
    assert megarray.dequantize(out) == 2
    path.may_sync = True
    with pytest.raises(OverflowError, match=r"quantize: .* float bias"):
        path.call("quantize", bias, megarray.qint32(inp.qtype.scale * weight.qtype.scale))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_and_threads_get_the_same_results():  # numba#10565
    code = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, megarray

        image = np.random.default_rng(0).integers(0, 256, (2, 300, 400, 3), "uint8")

        def work(_):
            warped = megarray.warp_affine(image, [[0.9, 0.2, 1], [-0.2, 0.9, 30]], (300, 400))
            return warped.tobytes() + megarray.sum(warped, axis=0).tobytes()

        first = work(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results = pool.map(work, range(4))
        with ThreadPoolExecutor(8) as pool:
            results += pool.map(work, range(16))
        print(results.count(first))
    """
    assert run_python(code, MEGARRAY_THREADS="2") == "20"


def test_same_padding_with_a_stride_puts_the_odd_pixel_after(path):  # pytorch#67551
    image, ones = np.arange(36, dtype="f4").reshape(1, 1, 6, 6), np.ones((1, 1, 3, 3), "f4")
    out = path.call("conv2d", image, ones, stride=2, padding="same")
    assert out.shape == (1, 1, 3, 3) and out[0, 0, 0].tolist() == [63, 81, 63]


@pytest.mark.parametrize("mode", ["average", "average_count_exclude_padding"])
def test_the_overhang_of_a_window_is_not_counted(path, mode):  # onnxruntime#16203
    image = np.arange(1, 26, dtype="f4").reshape(1, 1, 5, 5)
    out = path.call("avg_pool2d", image, 2, mode=mode, ceil_mode=True)
    assert out[0, 0, -1].tolist() == [21.5, 23.5, 25]
