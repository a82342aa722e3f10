"""The example's ResNet-18, with random weights, against PyTorch and ONNX Runtime."""

import importlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import megarray
from bench.case import Array, Contest, Peer, Setup, Suite, Target, Work, case
from bench.peers import Graph, load_torch, window_attributes
from bench.suites.conv import WINOGRAD_SHARE
from bench.suites.conv_peers import TORCH_NAMES

# The examples are scripts and not a package, so type checkers know this module by another name.
example = importlib.import_module("examples.resnet")
# One 224 x 224 image takes so many operations, and so many of them in 3 x 3 layers at stride 1.
OPERATIONS, IN_WINOGRAD_LAYERS = 3_628_000_000, 3_006_000_000


def _torch_peers(setup: Setup, state: Mapping[str, Array], images: Array) -> Iterator[Peer]:
    torch = load_torch(setup)
    functional, onednn = torch.nn.functional, torch.ops.mkldnn
    head = torch.from_numpy(state["fc.weight"]), torch.from_numpy(state["fc.bias"])
    x = torch.from_numpy(images).permute(0, 3, 1, 2)

    def tensors(conv: Any) -> tuple[Any, Any]:
        return torch.from_numpy(conv.weight).permute(0, 3, 1, 2), torch.from_numpy(conv.bias)

    def eager(conv: Any) -> Any:
        weight, bias = tensors(conv)

        def run(x: Any, residual: Any = None) -> Any:
            out = functional.conv2d(x, weight, bias, conv.stride, conv.padding)
            out = out if residual is None else out.add_(residual)
            return out.relu_() if conv.activation == "relu" else out

        return run

    def fused(conv: Any) -> Any:
        """What torch.compile would call."""
        weight, bias = tensors(conv)
        geometry = ([conv.padding] * 2, [conv.stride] * 2, [1, 1], 1)
        activation = TORCH_NAMES[conv.activation]
        packed: list[Any] = []  # on the first call, which tells the shape

        def run(x: Any, residual: Any = None) -> Any:
            if not packed:
                packed.append(onednn._reorder_convolution_weight(weight, *geometry, x.shape))
            layer = (packed[0], bias, *geometry)
            if residual is None:
                return onednn._convolution_pointwise.default(x, *layer, activation, [], "")
            add: Any = ("add", 1.0, activation, [], "")
            return onednn._convolution_pointwise_.binary(residual, x, *layer, *add)

        return run

    def forward(convs: Mapping[str, Any]) -> Any:
        out = example.features(convs, x, lambda x: functional.max_pool2d(x, 3, 2, 1))
        return functional.linear(out.mean((2, 3)), *head)

    convs = dict(example.fold_batch_norm(state))
    yield Peer("torch", partial(forward, {name: eager(conv) for name, conv in convs.items()}))
    if torch.backends.mkldnn.is_available():
        yield Peer("torch fused", partial(forward, {name: fused(c) for name, c in convs.items()}))


def onnx_graph(state: Mapping[str, Array], images: Array) -> Graph:
    graph = Graph()

    def add(conv: Any, x: str, residual: str | None = None) -> str:
        weight = graph.value(conv.weight.transpose(0, 3, 1, 2))
        window = window_attributes(conv.weight.shape[1], conv.stride, conv.padding)
        out = graph.node("Conv", x, weight, graph.value(conv.bias), **window)
        out = graph.node("Add", out, residual) if residual else out
        return graph.node("Relu", out) if conv.activation == "relu" else out

    convs = {name: partial(add, conv) for name, conv in example.fold_batch_norm(state)}
    x = graph.image(images.transpose(0, 3, 1, 2).copy(), "NCHW")  # the layout it likes best
    out = example.features(convs, x, partial(graph.node, "MaxPool", **window_attributes(3, 2, 1)))
    pooled = graph.node("Flatten", graph.node("GlobalAveragePool", out))
    head = graph.value(state["fc.weight"]), graph.value(state["fc.bias"])
    graph.node("Gemm", pooled, *head, transB=1)
    return graph


@case
def resnet18(setup: Setup, dtype: str, *, batch: int) -> Contest:
    """In int8, the peer is our own float32 network."""
    state = example.random_state(setup.rng)
    images = setup.random((batch, 224, 224, 3), "float32", 2)
    in_float = partial(example.ResNet18(state), images)
    saved = 0 if dtype == "int8" else round(IN_WINOGRAD_LAYERS * (1 - WINOGRAD_SHARE))
    work = Work(operations=batch * (OPERATIONS - saved), arithmetic=dtype)
    if dtype == "int8":
        network = example.ResNet18(state, images)
        in_int8 = partial(network, megarray.quantize(images, network.input_type))
        return Contest(in_int8, lambda: [Peer("our float32", in_float)], work, 0.05)

    def peers() -> Iterator[Peer]:
        yield from onnx_graph(state, images).peers(setup)
        yield from _torch_peers(setup, state, images)

    return Contest(in_float, peers, work, 1e-4)


SUITES = {
    name: Suite([resnet18(dtype, batch=1)], [resnet18(dtype, batch=8)], [target])
    for name, dtype, target in [
        ("resnet", "float32", Target(1.4, 1.1)),
        ("resnet-int8", "int8", Target(2, 2)),
    ]
}
