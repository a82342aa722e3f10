"""A channels-last tensor is read in place, and its result is channels last."""

import inspect

import numpy as np
import pytest

import megarray
from megarray.dispatch import backends
from megarray.dispatch.cache import forget_calls
from megarray.tensors.entries import ENTRIES
from tests.support.calls import CASES, case
from tests.support.compare import stored
from tests.support.paths import TorchPath

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def randn(*shape):
    return channels_last(torch.randn(shape, generator=torch.Generator().manual_seed(0)))


class ChannelsLastPath(TorchPath):
    def upload(self, array):
        return channels_last(super().upload(array))

    def context(self):
        return megarray.config_context(kernels=False)


def may_keep_layout(name):
    options = CASES[name][1]
    return name.startswith(
        ("conv", "pool", "resize", "filter", "quantize", "dequantize", "add")
    ) and (options.get("format", "NCHW") == "NCHW")


NAMES = [name for name in CASES if may_keep_layout(name) or "NCHW" in name]


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * bool(i % 8)) for i, x in enumerate(NAMES)],
)
def test_the_values_are_those_of_the_reference(name):
    case(name).check(ChannelsLastPath())


X, WEIGHT, OPTIONS = randn(2, 4, 6, 7), randn(4, 4, 3, 3), {"format": "NCHW"}
LEVELS = megarray.quantize(X, megarray.qint8(0.1))
CALLS = {
    "add": lambda: megarray.add(LEVELS, LEVELS, out_dtype=LEVELS.qtype),
    "avg_pool2d": lambda: megarray.avg_pool2d(X, 2),
    "conv2d": lambda: megarray.conv2d(X, megarray.prepack(WEIGHT), padding=1, residual=X),
    "conv2d_weight_grad": lambda: megarray.conv2d_weight_grad(X, X, 3, padding=1),
    "conv_transpose2d": lambda: megarray.conv_transpose2d(inp=X, weight=WEIGHT.numpy()),
    "dequantize": lambda: megarray.dequantize(LEVELS),
    "filter2d": lambda: megarray.filter2d(X, np.ones((3, 3)), **OPTIONS),
    "max_pool2d": lambda: megarray.max_pool2d(X, 2),
    "quantize": lambda: megarray.quantize(X, megarray.qint8([1, 2, 3, 4], axis=1)),
    "remap": lambda: megarray.remap(X, np.ones((2, 3, 3, 2)), **OPTIONS),
    "resize": lambda: megarray.resize(X, 3, **OPTIONS),
    "warp_affine": lambda: megarray.warp_affine(X, np.eye(2, 3), 3, None, None, "nchw"),
    "warp_perspective": lambda: megarray.warp_perspective(X, np.eye(3), 3, **OPTIONS),
}


@pytest.mark.parametrize("op", [op for op, entry in ENTRIES.items() if entry.images])
def test_the_kernel_gets_the_tensors_own_memory_as_nhwc(monkeypatch, op):
    def spying(*arguments):
        kernel = select(*arguments)
        return kernel._replace(write=lambda *given: (seen.extend(given), kernel.write(*given)))

    select, seen = backends.select, []
    monkeypatch.setattr(backends, "select", spying)
    forget_calls()
    with megarray.config_context(kernels=False):
        result = CALLS[op]()
    forget_calls()
    addresses = {x.ctypes.data for x in seen if isinstance(x, np.ndarray) and x.flags.c_contiguous}
    assert addresses & {X.data_ptr(), LEVELS.values.data_ptr()}
    assert stored(result).is_contiguous(memory_format=torch.channels_last)
    assert not stored(result).is_contiguous() and stored(result).data_ptr() in addresses
    assert set(ENTRIES[op].images) <= set(inspect.signature(getattr(megarray, op)).parameters)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_out_may_have_either_layout(layout):
    out = torch.empty(2, 4, 3, 3, memory_format=layout)
    assert megarray.max_pool2d(X, 2, out=out) is out
    assert torch.equal(out, torch.nn.functional.max_pool2d(X, 2))


def test_other_results_stay_contiguous():
    assert megarray.resize(X, 3, format="NCHW", out_format="NCHW").is_contiguous()
    assert megarray.max_pool2d(X, 2, format="NHWC").is_contiguous()
    assert megarray.max_pool2d(X.numpy(), 2).flags.c_contiguous


def test_an_error_names_the_shapes_as_they_were_given():
    with pytest.raises(ValueError, match=r"\(OC, 4, KH, KW\) for NCHW .* got \(4, 2, 3, 3\)"):
        megarray.conv2d(X, WEIGHT[:, :2])
