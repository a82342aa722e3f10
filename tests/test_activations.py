"""The nonlinearities: their accuracy, their limits, and their parameters."""

import numpy as np
import pytest

import megarray
from tests.reference.products import activated
from tests.support.calls.products import ACTIVATIONS
from tests.support.paths import GenericPath, Path

EXACT = ["relu6", "h_sigmoid", ("leaky_relu", 0.1), ("clip", -0.7, 1.3), ("clip", 1, np.inf)]


def through(path, values, mode):
    """`values` after a layer that only activates."""
    layer = values.reshape(1, 1, 1, -1), np.ones((1, 1, 1, 1), values.dtype)
    return path.call("conv2d", *layer, nonlinear_mode=mode).ravel()


@pytest.mark.paths("tuned", "generic", "strict", "cuda")
@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-6), ("float64", 1e-15)])
@pytest.mark.parametrize("mode", ACTIVATIONS[2:], ids=str)
def test_each_is_near_its_true_value(path, dtype, bound, mode):
    far = np.geomspace(1e-30, 1e37, 2000)
    x = np.concatenate([np.linspace(-24, 24, 20001), far, -far, [np.nan, np.inf]]).astype(dtype)
    x = x if mode == "h_swish" else np.append(x, x.dtype.type(-np.inf))
    with np.errstate(all="ignore"):
        wanted = activated(x.astype("float64"), mode)
    found, finite = through(path, x, mode), np.isfinite(wanted)
    np.testing.assert_array_equal(found[~finite], wanted[~finite])
    assert (abs(found[finite] - wanted[finite]) <= bound * np.fmax(abs(wanted[finite]), 1)).all()


@pytest.mark.paths("tuned", "generic")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_values_keep_their_digits_and_large_ones_settle(path, dtype):
    x = np.array([0, 1e-20, -1e-9, -500, 500], dtype)
    for mode, slope, ends in ("tanh", 1, [-1, 1]), ("silu", 0.5, [0, 500]), ("gelu", 0.5, [0, 500]):
        found = through(path, x, mode)
        np.testing.assert_allclose(found[:3], slope * x[:3], rtol=2e-6)
        np.testing.assert_allclose(found[3:], ends, rtol=0, atol=1e-100)


def test_the_reference_is_pytorchs():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    x = torch.linspace(-9, 9, 721, dtype=torch.float64)
    names = {"h_swish": "hardswish", "h_sigmoid": "hardsigmoid", "clip": "hardtanh"}
    for mode in ACTIVATIONS[1:]:
        name, *parameters = [mode] if isinstance(mode, str) else mode
        wanted = getattr(torch.nn.functional, names.get(name, name))(x, *parameters)
        np.testing.assert_allclose(through(GenericPath(), x.numpy(), mode), wanted, atol=1e-14)


@pytest.mark.paths("tuned", "cuda")
@pytest.mark.parametrize("rounding", ["away", "even"])
@pytest.mark.parametrize(
    "mode", [*EXACT, ("clip", -0.375, 0.625), ("clip", 99, 1e300), ("leaky_relu", -1e38)], ids=str
)
def test_quantized_results_have_the_same_bits(path, mode, rounding):
    levels = np.arange(-128, 128, dtype="int8").reshape(1, 1, 16, 16)
    x = megarray.QuantizedArray(levels, megarray.qint8(0.125))
    w = megarray.QuantizedArray(np.ones((1, 1, 1, 1), "int8"), megarray.qint8(1))
    for scale in 0.25, 0.013:
        out_dtype = megarray.quint8(scale, 100, rounding=rounding)
        found, wanted = (
            own.call("conv2d", x, w, nonlinear_mode=mode, out_dtype=out_dtype).values
            for own in (path, GenericPath())
        )
        np.testing.assert_array_equal(found, wanted)


def test_new_parameters_need_no_new_code(monkeypatch):
    from megarray.cpu.jit.lanes import Lanes

    x = np.linspace(-9, 9, 50, dtype="float32")
    for mode in "relu6", ("leaky_relu", 0.5):
        through(Path(), x, mode)
    monkeypatch.setattr(Lanes, "__init__", lambda *_: pytest.fail("a kernel was traced"))
    for mode in ("clip", -1.5, 2.25), ["LEAKY_RELU", np.float32(0.25)]:
        np.testing.assert_array_equal(through(Path(), x, mode), activated(x, mode))


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        *[(x, "one of .*'gelu'.*low, high") for x in ("leaky_relu", ("relu", 1), ("clip", 0), ())],
        (("clip", "0", 6), "one of"),
        (("clip", 2, 1), "low <= high"),
        (("clip", np.nan, 1), "low <= high"),
        (("leaky_relu", np.inf), "finite slope"),
    ],
)
def test_a_bad_mode_is_told_the_forms(mode, message):
    with pytest.raises(ValueError, match=f"conv2d: nonlinear_mode must .*{message}"):
        through(Path(), np.ones(1), mode)
