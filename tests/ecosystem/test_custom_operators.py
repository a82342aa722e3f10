"""Under `torch.compile` and `torch.export`, a call is one node that gives the eager result."""

import io
import subprocess
import sys

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, YUVImage, qint8, quint8
from megarray.tensors.entries import ENTRIES
from tests.support.calls import CASES, case, cases_of
from tests.support.compare import stored
from tests.support.paths import TorchPath

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

QUICK = cases_of(1)
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in CASES if name not in QUICK]


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def nodes_of(graph):
    return [node for node in graph.nodes if getattr(node.target, "namespace", "") == "megarray"]


def assert_same(found, expected):
    assert getattr(found, "qtype", None) == getattr(expected, "qtype", None)
    torch.testing.assert_close(
        stored(found), stored(expected), rtol=0, atol=0, equal_nan=True, check_stride=True
    )


def test_every_operator_is_registered():
    import megarray.torch

    names = [name for name in megarray.__all__ if hasattr(getattr(megarray, name), "__code__")]
    helpers = {"choose_qtype", "config_context", "prepack", "set_config", "show_config"}
    operators = {name for name in names if "qint" not in name and "quint" not in name}
    assert operators - helpers - {"to_device"} == set(ENTRIES)
    assert all(hasattr(torch.ops.megarray, name) for name in ENTRIES)


@pytest.mark.parametrize("name", [*QUICK, *SLOW])
def test_a_symbolic_trace_predicts_the_result_and_replays_the_call(name):
    call, tensors, types = case(name), [], []
    call.map_operands(lambda x: tensors.append(stored(TorchPath().put(x))) or x)

    def function(*given):
        values = iter(given)

        def traced(x):
            own = next(values)
            return megarray.quantized.typed(own, getattr(x, "qtype", None))

        op, args, kwargs, _ = call.map_operands(traced)
        result = getattr(megarray, op)(*args, **kwargs)
        types.append(getattr(result, "qtype", None))
        return stored(result)

    with megarray.config_context(kernels=False):
        expected = function(*tensors)
        graph = make_fx(function, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*tensors)
        assert_same(graph(*tensors), expected)
    (node,) = nodes_of(graph.graph)
    predicted = node.meta["val"]
    assert (predicted.shape, predicted.dtype) == (expected.shape, expected.dtype)
    assert types[0] == types[1]


WEIGHT, MEAN = randn(4, 3, 3, 3), torch.tensor([1.0, 2, 3])
PACKED = [megarray.prepack(WEIGHT.numpy()), megarray.prepack(WEIGHT + 1)]
LEVELS = megarray.quantize(WEIGHT, megarray.choose_qtype(WEIGHT, axis=0))


def network(x):
    x = megarray.resize(x, 12, format="NCHW", boxes=(1, 1, 9, 9), mean=MEAN, std=[1, 2, 3]) + 1
    x = x.contiguous(memory_format=torch.channels_last)
    y = megarray.conv2d(x, PACKED[0], padding="same") - megarray.conv2d(x, PACKED[1], padding=1)
    levels = megarray.conv2d(megarray.quantize(x, quint8(0.1, 99)), LEVELS, padding=1)
    return megarray.max_pool2d(y + megarray.dequantize(levels), 2)


def frames(x):
    planes = x.to(torch.uint8).unbind(1)
    return megarray.resize(YUVImage(*planes, standard="bt601", full_range=True), 4)


def boxes(x):
    corners = torch.tensor([0, 0, 3, 3.0]) + x[:, 0, 0, :1].abs()
    return megarray.resize(x, 4, format="NCHW", boxes=corners, box_idx=x[:, 0, 0, 0].long() * 0)


# Each takes an NCHW batch with three channels, of any size.
FUNCTIONS = {
    "network": network,
    "strided": lambda x: megarray.conv2d(x, WEIGHT, None, 2, "same", nonlinear_mode=("clip", 0, 1)),
    "transposed": lambda x: megarray.conv_transpose2d(x, WEIGHT[:3], stride=2),
    "ceil_mode": lambda x: megarray.max_pool2d(x, 3, 2, ceil_mode=True),
    "frames": frames,
    "boxes": boxes,
    "list": lambda x: megarray.resize([x[0], x[1, :, 1:]], 4, format="NCHW"),
    "matrix": lambda x: megarray.warp_affine(x, np.eye(2, 3), 7, None, 0.5, "NCHW"),
    "dtype": lambda x: megarray.reduce(x, "sum", (2, 3), out_dtype=np.float64),
    "matmul": lambda x: megarray.matmul(x.permute(0, 2, 3, 1), WEIGHT[0, 0]),
    "levels": lambda x: megarray.dequantize(QuantizedArray(x.to(torch.int8), qint8(0.5))),
    "out": lambda x: megarray.sum(x, 1, out=torch.empty_like(x[:, 0])),
}
NAMES = ["network", *(pytest.param(name, marks=pytest.mark.slow) for name in [*FUNCTIONS][1:])]
BATCHES = [(2, 3, 12, 14), (5, 3, 16, 18), (7, 3, 22, 30), (6, 3, 26, 24)]


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("name", NAMES)
def test_torch_compile_makes_one_graph_for_all_sizes(name):
    torch.compiler.reset()
    backend, function = CompileCounterWithBackend("aot_eager"), FUNCTIONS[name]
    compiled = torch.compile(function, fullgraph=True, backend=backend)
    with megarray.config_context(kernels=False):
        for shape in BATCHES:
            torch._dynamo.mark_dynamic(x := randn(*shape), (0, 2, 3))
            assert_same(compiled(x), function(x))
    assert backend.frame_count == 1


@pytest.mark.slow
def test_inductor_gets_the_strides_that_it_was_promised():
    x = randn(*BATCHES[0])
    torch.testing.assert_close(torch.compile(network, fullgraph=True)(x), network(x))


@pytest.mark.slow
def test_a_compiled_function_returns_quantized_arrays_and_keeps_weights_packed():
    weight = megarray.prepack(randn(3, 3, 3, 3))

    def function(x):
        return megarray.quantize(megarray.conv2d(x, weight), qint8(0.1))

    found = torch.compile(function, fullgraph=True, backend="aot_eager")(x := randn(*BATCHES[0]))
    assert weight.forms
    assert_same(found, function(x))


@pytest.mark.parametrize("name", NAMES)
def test_an_exported_program_is_saved_and_takes_any_size(name):
    function, sizes = FUNCTIONS[name], dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    program = torch.export.export(Module(function), (randn(*BATCHES[0]),), dynamic_shapes=[sizes])
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(file).module()
    with megarray.config_context(kernels=False):
        for shape in BATCHES:
            assert_same(loaded(x := randn(*shape)), function(x))


@pytest.mark.slow
def test_a_saved_program_runs_in_another_process(tmp_path):
    x = randn(*BATCHES[0])
    torch.export.save(torch.export.export(Module(network), (x,)), tmp_path / "program.pt2")
    torch.save((x, network(x)), tmp_path / "data.pt")
    script = (
        "import torch, megarray.torch; x, y = torch.load('data.pt'); "
        "torch.testing.assert_close(torch.export.load('program.pt2').module()(x), y)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_arguments_that_saved_programs_hold_keep_their_meaning():
    import megarray.torch  # noqa: F401

    text = (
        '{"inp1": ["quantized", ["tensor", 0], ["qtype", "[\\"quint8\\", 0.5, 1, null, '
        '\\"away\\"]"]], "inp2": ["prepacked", ["tensor", 1], ["qtype", "[\\"qint8\\", [2.0], [0], '
        '1, \\"even\\"]"], "_gone"], "bias": ["list", 0.25], "nonlinear_mode": ["tuple", "clip", '
        '-Infinity, 9], "out_dtype": "float32"}'
    )
    left, right = torch.tensor([[3], [99]], dtype=torch.uint8), torch.ones(1, 1, dtype=torch.int8)
    assert torch.ops.megarray.matmul([left, right], text).tolist() == [[2.25], [9]]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: megarray.conv2d(x, WEIGHT[:, :2]), ValueError, "conv2d: weight must have shape"),
        (lambda x: megarray.sum(x, torch.tensor(1)), TypeError, "a graph cannot hold"),
        (lambda x: megarray.sum(x, out=x), TypeError, "a graph cannot hold"),
        (lambda x: megarray.sum(x.requires_grad_()), ValueError, "sum: inp requires grad"),
    ],
)
def test_a_bad_call_is_refused_while_it_is_traced(function, error, message):
    with pytest.raises(error, match=message):
        make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(randn(*BATCHES[0]))
