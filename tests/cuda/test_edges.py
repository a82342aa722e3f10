"""Values and sizes that could lead a kernel astray."""

from functools import partial

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint8
from tests import test_long_sums, test_same_bits, test_warp
from tests.cuda.edges import BYTES, EDGES, HALVES, ZERO_POINTS, edge
from tests.cuda.gpu import view_of
from tests.support.arrays import narrowed, random
from tests.support.calls import Call
from tests.support.calls.warp import shift
from tests.support.compare import assert_matches
from tests.support.kernels import ran
from tests.support.paths import GenericPath

EXTREMES = [0, 1, -1, 0.5, 1e-30, 1e30, -1e30, 2.0**30, -(2.0**31), 2.0**63, 1e308, np.nan, np.inf]


@pytest.mark.parametrize(("border_mode", "interp_mode"), test_warp.MODES)
def test_far_and_non_finite_coordinates(gpu, rng, border_mode, interp_mode):
    test_warp.test_borders_hold_at_any_distance(gpu, rng, border_mode, interp_mode)
    test_warp.test_non_finite_coordinates_give_border_val(gpu, rng, border_mode, interp_mode)


@pytest.mark.parametrize("kernels", [True, False])
def test_a_periodic_border_holds_past_the_exact_integers(gpu, kernels):
    row, shifts = np.arange(7, dtype="float32").reshape(1, 7, 1), [1e17, -3e19, 1e30, -1e300]
    with megarray.config_context(kernels=kernels):
        out = gpu.call("warp_affine", row, list(map(shift, shifts)), (1, 1), "wrap")
    assert out.ravel().tolist() == [int(s) % 7 for s in shifts]


@pytest.mark.parametrize(("border_mode", "interp_mode"), test_warp.MODES)
def test_extreme_matrices_read_only_the_image(gpu, rng, border_mode, interp_mode):
    mat = rng.choice(EXTREMES, (100, 2, 3))
    mat[:50, :, 0], mat[:50, :, 2] = 0, 8  # these start inside, where no border is looked at
    flat = np.full((20, 21, 3), 77, "uint8")
    out = gpu.call("warp_affine", flat, mat, (3, 4), border_mode, 77, interp_mode=interp_mode)
    assert_matches(out, np.full((100, 3, 4, 3), 77, "uint8"))


@pytest.mark.parametrize("interp_mode", ["linear", "cubic"])
def test_nan_reaches_only_the_pixels_that_weigh_it(gpu, rng, interp_mode):
    image = random(rng, (40, 50, 1), "float32")
    image[::3, ::5] = np.nan
    out = gpu.call(
        "warp_affine", image, [[1 / 3, 0, 5], [0, 1 / 3, 5]], 48, interp_mode=interp_mode
    )
    assert_matches(out[::3, ::3], image[5:21, 5:21])


def test_nearest_picks_the_pixel_of_the_array_api_path_at_round_off_ties(gpu):
    image = np.arange(90 * 90, dtype="uint64").reshape(90, 90, 1) * np.ones(2, "uint64")
    mat = [[0.1, 0.7, 0.3], [0.3, 0.1, 0.1]]
    call = Call("warp_affine", [image, mat, 70], {"interp_mode": "nearest"})
    assert_matches(call.run(gpu), call.run(GenericPath()))


def test_a_border_value_within_round_off_of_a_tie_is_stored_as_on_the_cpu(gpu):
    options = {"border_val": 18080.4991, "interp_mode": "nearest", "out_dtype": np.dtype("int16")}
    call = Call("warp_affine", [np.ones((2, 2), "uint16"), shift(1), 2, "constant"], options)
    assert_matches(call.check(gpu), call.check(GenericPath()))


def test_complex_numbers_are_moved_whole(gpu, rng):
    image = random(rng, (1, 1, 4, 5), "float64") * (1 + 2j)
    out = gpu.call("warp_affine", image, shift(1), (4, 5), "constant", 3j, "NCHW", "nearest")
    np.testing.assert_array_equal(out, np.concatenate([image[..., 1:], [[[[3j]] * 4]]], axis=3))


def test_matrices_on_the_device(gpu, rng):
    images, mat = random(rng, (2, 9, 9, 3), "uint8"), np.array([shift(1), shift(0, 2)], "float32")
    out = megarray.warp_affine(gpu.put(images), gpu.put(mat)[::-1], (4, 4))
    assert_matches(out, np.stack([images[0, 2:6, :4], images[1, :4, 1:5]]))


def test_a_list_of_views_in_one_launch(gpu, rng):
    frames = [random(rng, (size, size + 1, 3), "uint8") for size in (9, 5, 7)]
    views = [gpu.put(frames[0])[2:], gpu.put(frames[1]), gpu.put(frames[2])[:, 1:]]
    out = megarray.warp_affine(views, shift(0), (4, 4))
    assert_matches(out, np.stack([frames[0][2:6, :4], frames[1][:4, :4], frames[2][:4, 1:5]]))


def test_an_array_that_starts_inside_an_element(gpu, rng):
    x = random(rng, 64, "float32")
    buffer = gpu.put(np.frombuffer(b"\0" + x.tobytes(), "uint8"))
    assert_matches(megarray.max(view_of(buffer, 1, x.shape, x.dtype)), np.asarray(x.max()))


def test_empty_arrays(gpu):
    gpu.check("warp_affine", np.ones((0, 4, 4, 3), "uint8"), shift(0), (2, 2))
    gpu.check("matmul", np.ones((3, 0), "int8"), np.ones((0, 2), "int8"))
    gpu.check("reduce", np.ones((0, 3), "float32"), "sum", 0)


@pytest.mark.parametrize("mode", ["min", "max", "sum"])
@pytest.mark.parametrize("place", [0, 35000, 70000])
def test_nan_wins_in_every_lane_and_pass(gpu, mode, place):
    x = np.ones(70001, "float32")
    x[place] = np.nan
    assert np.isnan(gpu.call("reduce", x, mode))


@pytest.mark.parametrize("axis", [None, 1])
def test_choosing_a_type_finds_the_range_of_the_host(gpu, rng, axis):
    x = random(rng, (50, 3), "float32")
    with ran() as names:
        chosen = megarray.choose_qtype(gpu.put(x), axis=axis)
    assert names == ["cuda.extremes"] and chosen == megarray.choose_qtype(x, axis=axis)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_col2im_sums_integers_exactly(gpu, rng, dtype):
    call = Call("col2im", [narrowed(random(rng, (2, 18, 20), dtype), 59), (4, 5), 3, 1], {})
    assert_matches(call.run(gpu), call.run(GenericPath()))


@pytest.mark.parametrize("name", [n for n in EDGES if n.startswith(("conv_float", "conv_int8"))])
@pytest.mark.parametrize("windows", [30, 250])
def test_convolution_in_chunks(gpu, monkeypatch, name, windows):
    """Each has 3 images of 108 windows."""
    from megarray.cuda.conv import gemm, patches

    monkeypatch.setattr(
        gemm, "chunks", lambda plan, _: patches.chunks(plan, patches.CHUNK_BYTES // windows)
    )
    gpu.check_kernel(edge(name), EDGES[name][0])


@pytest.mark.parametrize("name", [n for n in EDGES if n.startswith(("matmul", "conv_float"))])
def test_products_in_parts(gpu, monkeypatch, name):
    from megarray.cuda.products import blas

    monkeypatch.setattr(blas, "MAX_SIDE", 16)
    gpu.check_kernel(edge(name), EDGES[name][0])


@pytest.mark.parametrize("types", [BYTES, ZERO_POINTS, HALVES], ids=["int8", "quint8", "float16"])
@pytest.mark.parametrize(("depth", "has_residual"), [(32, False), (17, True)])
def test_many_rows_in_chunks(gpu, monkeypatch, rng, types, depth, has_residual):
    from megarray.cuda import matmul

    monkeypatch.setattr(matmul, "CHUNK_BYTES", 1)
    monkeypatch.setattr(matmul, "MIN_CHUNK_ROWS", 16)
    operands = [random(rng, (2, 26, depth), types[0]), random(rng, (depth, 12), types[1])]
    residual = random(rng, (2, 26, 12), "int8" if types == BYTES else "float32")
    options = {"residual": residual, "out_dtype": np.dtype("float32")}
    gpu.check_kernel(Call("matmul", operands, options if has_residual else {}), "cuda.matmul")


@pytest.mark.parametrize("name", [n for n in EDGES if n.startswith("conv_transposed")])
@pytest.mark.parametrize("pixels", [110, 170, 200])
def test_a_transposed_convolution_in_tiles(gpu, monkeypatch, name, pixels):
    """Each has 2 images of 182 pixels, which are cut across, down, and apart."""
    from megarray.cuda.conv_transpose import gemm, tiles

    monkeypatch.setattr(gemm, "tiles", lambda plan, _: tiles.tiles(plan, pixels))
    gpu.check_kernel(edge(name), EDGES[name][0])


@pytest.mark.parametrize("name", [n for n in EDGES if n.startswith("weight_grad")][:4])
@pytest.mark.parametrize("windows", [100, 700])
def test_a_weight_gradient_in_chunks(gpu, monkeypatch, name, windows):
    from megarray.cuda.conv import patches
    from megarray.cuda.weight_grad import gemm

    monkeypatch.setattr(
        gemm, "chunks", lambda plan, _: patches.chunks(plan, patches.CHUNK_BYTES // windows)
    )
    gpu.check_kernel(edge(name), "cuda.weight_grad.float")


@pytest.mark.parametrize("outputs", [1, 5])
def test_a_weight_gradient_over_many_equal_terms_does_not_drift(gpu, outputs):
    inp, grad = np.full((1, 1, 300, 500), 0.1, "f4"), np.full((1, outputs, 300, 500), 0.3, "f4")
    exact = 150_000 * float(inp.flat[0]) * float(grad.flat[0])
    np.testing.assert_allclose(gpu.call("conv2d_weight_grad", inp, grad, 1), exact, rtol=2e-5)


@pytest.mark.parametrize("groups", [1, 20])
@pytest.mark.parametrize("far", [10**4, 10**9, 2**60])
def test_adjoints_of_windows_that_lie_far_apart(gpu, far, groups):
    x, g, w = (np.ones(s, "f4") for s in [(1, 20, 2, 2), (1, 20, 3, 3), (20, 20 // groups, 2, 2)])
    options = {"stride": far, "padding": far, "groups": groups}
    assert (gpu.call("conv2d_weight_grad", x, g, 2, **options) == 1).all()
    assert (gpu.call("conv_transpose2d", g, w, **options) == 20 // groups).all()


def test_a_batch_that_takes_several_calls_of_cublas(gpu, rng):
    a, b = (random(rng, (66000, 1, 1), "float16") for _ in range(2))
    assert_matches(gpu.call("matmul", a, b), (a.astype("f4") * b).astype("float16"))


@pytest.mark.parametrize("out_dtype", [np.dtype("float32"), megarray.qint32(1e-7)], ids=str)
def test_float_steps_are_not_fused(gpu, rng, out_dtype):
    test_same_bits.test_results_fine_enough_to_show_the_order_of_float_operations(
        gpu, rng, out_dtype, "h_swish"
    )


@pytest.mark.parametrize("rounding", ["away", "even"])
def test_requantization_near_ties(gpu, rounding):
    test_same_bits.test_sums_that_land_within_round_off_of_a_tie(gpu, rounding)


@pytest.mark.parametrize(("channels", "outputs"), [(1, 1), (16, 8)])
def test_a_bias_that_overflows_raises(gpu, channels, outputs):
    inp, weight = np.ones((1, channels, 2, 2), "int8"), np.ones((outputs, channels, 1, 1), "int8")
    highest = np.full(outputs, 2**31 - 1 - channels, "int32")
    assert (gpu.call("conv2d", inp, weight, highest) == 2**31 - 1).all()
    with pytest.raises(OverflowError):
        gpu.call("conv2d", inp, weight, highest + 1)


def test_sums_past_32_bits_raise(gpu):
    bytes_ = np.full(33026, 255, "uint8")
    assert gpu.call("matmul", bytes_[1:], bytes_[1:]) == 33025 * 255**2
    with pytest.raises(OverflowError):
        gpu.call("matmul", bytes_, bytes_)
    with pytest.raises(OverflowError):
        gpu.call("sum", QuantizedArray(np.full(3, 2**30, "int32"), megarray.qint32(1)))


@pytest.mark.parametrize("depth", [2**17 - 1, 2**17])
def test_int8_is_exact_on_both_sides_of_the_depth_limit(gpu, depth):
    x = QuantizedArray(np.full(depth, -128, "int8"), qint8(1))
    assert gpu.call("matmul", x, x, out_dtype=np.dtype("float64")) == depth * 128**2


def test_divisors_are_exact_for_31_bit_numbers(rng):
    from megarray.cuda.arguments import divisor

    sizes = [1, 2, 3, 7, 641, 2**30, 2**30 + 1, 2**31 - 1, *rng.integers(1, 2**31, 200).tolist()]
    for size in sizes:
        _, magic, bits = divisor(size).item()
        last = (2**31 - 1) // size * size
        for number in (0, size - 1, size, last - 1, last, 2**31 - 1):
            assert number * magic >> bits == number // size


@pytest.mark.parametrize("format", ["NCHW", "NHWC"])
@pytest.mark.parametrize("layer", ["tall box filter", "deep", "deep and wide"])
def test_long_float_sums_meet_the_bound(gpu, layer, format):
    assert test_long_sums.worst_error(partial(gpu.call, "conv2d"), layer, format) < 2e-5
