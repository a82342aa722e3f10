"""The options that ported networks need, against PyTorch in float64."""

import itertools
import tracemalloc

import numpy as np
import pytest

import megarray
from megarray.composite import bordered
from megarray.cpu.targets import current_target
from megarray.dispatch.cache import forget_calls
from tests import reference
from tests.cpu.products import forced
from tests.support.arrays import random
from tests.support.compare import assert_matches
from tests.support.paths import Path

BORDERS = ["replicate", "reflect", "reflect_101", "wrap"]


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


def test_ceil_mode_is_pytorchs(torch, rng):
    functional = torch.nn.functional
    for size, kernel, stride in itertools.product(range(1, 9), range(1, 6), range(1, 5)):
        x = rng.normal(size=(1, 1, size, 7))
        for padding in range(kernel // 2 + 1):
            window, tensor = (kernel, stride, padding), torch.from_numpy(x)
            try:
                largest = functional.max_pool2d(tensor, *window, ceil_mode=True)
            except RuntimeError:
                with pytest.raises(ValueError, match="kernel_size spans"):
                    megarray.max_pool2d(x, *window, ceil_mode=True)
                continue
            cases = [("max_pool2d", (), largest)] + [
                ("avg_pool2d", (mode,), functional.avg_pool2d(tensor, *window, True, counts))
                for mode, counts in [("average", True), ("average_count_exclude_padding", False)]
            ]
            for op, mode, wanted in cases:
                with megarray.config_context(kernels=False):
                    found = getattr(megarray, op)(x, *window, *mode, ceil_mode=True)
                assert_matches(found, wanted.numpy(), atol=1e-14)
                assert_matches(found, getattr(reference, op)(x, *window, *mode, ceil_mode=True))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_named_paddings_are_pytorchs(torch, rng, padding):
    x, w = rng.normal(size=(2, 3, 9, 12)), rng.normal(size=(4, 3, 2, 4))
    wanted = torch.conv2d(*map(torch.from_numpy, (x, w)), padding=padding, dilation=(1, 3))
    found = megarray.conv2d(x, w, padding=padding.upper(), dilation=(1, 3))
    assert_matches(found, wanted.numpy(), atol=1e-13)


@pytest.mark.parametrize("padding", ["full", -1, (1, 1, 1, 1), ((1, 1), (0, -1)), ((1,), 1), None])
def test_a_bad_padding_is_told_the_forms(padding):
    with pytest.raises(ValueError, match=r"max_pool2d: padding .*\(top, bottom\).*'same'"):
        megarray.max_pool2d(np.ones((1, 1, 8, 8)), 3, 1, padding)


def test_images_in_the_other_format_are_told_so():
    x = np.ones((1, 32, 32, 3))
    for call in (
        lambda: megarray.max_pool2d(x, 4),
        lambda: megarray.conv2d(x, np.ones((8, 5, 5, 3))),
        lambda: megarray.conv2d(x, np.ones((8, 3, 5, 5))),
        lambda: megarray.conv2d(x, np.ones((3, 5, 5, 1)), groups=3),
    ):
        with pytest.raises(ValueError, match="if it is NHWC, pass format='NHWC'"):
            call()
    with pytest.raises(ValueError, match=r"if it is \(OC, IC, KH, KW\), transpose it"):
        megarray.conv2d(x, np.ones((8, 3, 5, 5)), format="NHWC")
    with pytest.raises(ValueError, match="has 32 x 3; use a smaller kernel"):
        megarray.max_pool2d(x, 40)


@pytest.mark.parametrize(
    ("border_mode", "theirs"),
    [("constant", "zeros"), ("replicate",) * 2, ("reflect_101", "reflect"), ("wrap", "circular")],
)
def test_modules_port_with_their_own_attributes(torch, rng, border_mode, theirs):
    for axes in 1, 2:
        kind, x = getattr(torch.nn, f"Conv{axes}d"), rng.normal(size=(2, 4, *[11] * axes))
        module = kind(4, 6, 3, 2, 3, 2, 2, padding_mode=theirs).double().requires_grad_(False)
        names = "weight", "bias", "stride", "padding", "dilation", "groups"
        arguments, x = [getattr(module, name) for name in names], torch.from_numpy(x)
        found = getattr(megarray, f"conv{axes}d")(x, *arguments, border_mode=border_mode)
        assert_matches(found.numpy(), module(x).numpy(), atol=1e-13)


def test_a_linear_layer_is_pytorchs(torch, rng):
    x, w, b, z = (rng.normal(size=shape) for shape in [(2, 9, 33), (20, 33), 20, (2, 9, 20)])
    functional = torch.nn.functional
    linear = functional.linear(*map(torch.from_numpy, (x, w, b))) + torch.from_numpy(z)
    found = megarray.matmul(x, w, transpose_b=True, bias=b, residual=z, nonlinear_mode="gelu")
    assert_matches(found, functional.gelu(linear).numpy(), atol=1e-13)


@pytest.mark.parametrize("types", [("float32",) * 2, ("quint8", "qint8")], ids="x".join)
@pytest.mark.parametrize("algorithm", ["tiny_gemm", "gemv_dot", "small_gemm", "gemv_axpy", "gemm"])
def test_each_product_adds_its_columns_bias(rng, algorithm, types):
    if algorithm == "tiny_gemm" and current_target().vector_bytes < 64:
        pytest.skip("it may lack masks here")
    m, k, n = {"tiny_gemm": (50, 3, 3), "gemv_axpy": (2, 20, 37)}.get(algorithm, (13, 20, 37))
    a, b = random(rng, (2, m, k), types[0]), random(rng, (2, k, n), types[1])
    addends = {"bias": random(rng, n, "float32"), "residual": random(rng, (2, m, n), "float32")}
    with forced("matmul", algorithm):
        Path().check("matmul", a, b, **addends, nonlinear_mode="relu6", out_dtype=np.dtype("f4"))


def test_a_bias_that_takes_a_product_beyond_int32_is_named(path):
    a, path.may_sync = np.full((40, 9), 127, "int8"), True
    bias = np.array([0] * 39 + [2**31 - 1], "int32")
    with pytest.raises(OverflowError, match="matmul: the bias"):
        path.call("matmul", a, a, transpose_b=True, bias=bias)
    with pytest.raises(OverflowError, match="conv1d: the bias"):
        path.call("conv1d", a[None, :1], a[:, None], bias)


@pytest.mark.parametrize("format", ["NCL", "NLC"])
def test_the_scales_of_signals_follow_their_channels(path, rng, format):
    qtype, axis = megarray.qint8([0.5, 0.25, 1, 2], axis=-3), format.index("C")
    x, w = random(rng, (2, 3, 3), "qint8"), random(rng, (4, 3, 3), qtype)
    found = path.check("conv1d", x, w, padding=1, format=format)
    assert found.qtype.axis == axis
    again = megarray.conv1d(x, megarray.prepack(w), found, padding=1, format=format)
    np.testing.assert_array_equal(again.values, 2 * found.values)


@pytest.fixture
def small_copies(monkeypatch):
    forget_calls()
    monkeypatch.setattr(bordered, "COPY_BYTES", 2000)
    monkeypatch.setattr(bordered, "GPU_TILE_FACTOR", 1)
    yield
    forget_calls()


@pytest.mark.paths("tuned", "generic", "strict", "cuda")
@pytest.mark.parametrize("border_mode", BORDERS)
def test_borders_in_frames_bands_and_batches(path, rng, small_copies, border_mode):
    """The images are large, lack an inside, are tiny, and are smaller than their padding."""
    layers = [(2, 19, 24, 2), (1, 3, 70, (3, 1)), (9, 4, 5, "same"), (1, 1, 2, ((7, 2), (0, 9)))]
    for (n, h, w, padding), format in itertools.product(layers, ["NCHW", "NHWC"]):
        shapes = [(n, 2, h, w), (3, 2, 3, 2)] if format == "NCHW" else [(n, h, w, 2), (3, 3, 2, 2)]
        x, weight = (random(rng, shape, "float32") for shape in shapes)
        options = {"stride": (1, 2), "dilation": (1, 3), "padding": padding, "format": format}
        shape = reference.conv2d(x, weight, **options).values.shape
        bias, residual = (random(rng, shape, "float32") for _ in range(2))
        path.check("conv2d", x, weight, bias, **options, residual=residual, border_mode=border_mode)


def test_zeros_that_a_border_replaces_cause_no_overflow(small_copies):
    x, w = np.full((1, 1, 60, 60), 127, "int8"), np.array([[[[127, -127, 0]]]], "int8")
    bias = np.array([2**31 - 1], "int32")
    found = megarray.conv2d(x, -w, bias, padding=(0, 1), border_mode="replicate")
    assert (found == bias).all()


def test_a_border_takes_no_copy_of_a_large_image():
    x, w = np.ones((1, 1024, 1024, 4), "float32"), np.ones((1, 3, 3, 4), "float32")
    options = {"padding": 1, "border_mode": "reflect", "format": "NHWC"}
    out = megarray.conv2d(x, w, **options)
    tracemalloc.start()
    megarray.conv2d(x, w, **options, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (out == 36).all() and peak < x.nbytes / 16
