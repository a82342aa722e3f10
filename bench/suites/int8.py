"""Results with the bits of ONNX Runtime and LiteRT: whole networks, and ``add``."""

import importlib
import warnings
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import megarray
from bench import AVX2_ONLY
from bench.case import Array, Case, Contest, Lacking, Peer, Setup, Suite, Target, Work, case
from bench.draw import Draw
from bench.peers import Graph, load_torch
from bench.runtimes import networks
from bench.suites.windows import Shape

READERS = {"onnxruntime": "onnx_models", "litert": "litert_models"}
OPERATIONS = {"mobilenet_v2": 602_000_000, "resnet18": 3_628_000_000}  # for one image


def _models(runtime: str) -> Any:
    try:
        return importlib.import_module(f"bench.runtimes.{READERS[runtime]}")
    except ModuleNotFoundError as error:
        raise Lacking(f"{error.name} is not installed") from None


@cache
def _quantized(runtime: str, network: str) -> bytes:
    try:
        return _models(runtime).quantized(getattr(networks, network)(), networks.photos()[:3])
    except OSError as error:
        raise Lacking(f"no pretrained {network}: {error}") from None


def _onnx_peer(setup: Setup, network: str, images: Array, tolerance: float | None) -> Peer:
    if AVX2_ONLY:
        raise Lacking("ONNX Runtime cannot be held to AVX2")
    session = _models("onnxruntime").session(_quantized("onnxruntime", network), setup.threads)
    feed = {session.get_inputs()[0].name: images}
    return Peer("onnxruntime", lambda: session.run(None, feed)[0], tolerance=tolerance)


@case
def model(
    setup: Setup, network: str, runtime: str, *, batch: int = 1, rival: str = "onnxruntime"
) -> Contest:
    """From float images to float logits. ONNX Runtime always runs its own quantizer's model."""
    models, data = _models(runtime), _quantized(runtime, network)
    layers, images = models.read(data), networks.photos()[[0, 2, 3, 4] * batch][:batch]
    ours = partial(networks.Network(layers), images)
    work = Work(operations=batch * OPERATIONS[network], arithmetic="int8")
    if runtime == "onnxruntime":  # Where its sums wrap, a few of its levels differ.
        return Contest(ours, lambda: [_onnx_peer(setup, network, images, None)], work, 0.02)
    levels = megarray.quantize(images, **layers[0].options).values

    def by_reference_kernels() -> Array:
        opened, qtype = models.interpreter(data), layers[-2].options["out_dtype"]
        logits = np.concatenate([models.invoke(opened, [x[None]]) for x in levels])
        return megarray.dequantize(megarray.QuantizedArray(logits, qtype))

    def peers() -> Iterator[Peer]:
        if rival == "onnxruntime":
            yield _onnx_peer(setup, network, images, None)
        else:  # It starts from levels and ends with them, and rounds in a way of its own.
            opened = models.interpreter(data, setup.threads)
            yield Peer("litert xnnpack", partial(models.invoke, opened, [levels]))

    return Contest(ours, peers, work, expected=by_reference_kernels)


@case
def add(
    setup: Setup, shape: Shape, kind: str, rounding: str, *, activation: str = "identity"
) -> Contest:
    middle = 128 * (kind == "quint8")
    a_type, b_type, out_type = (
        getattr(megarray, kind)(scale, middle + zero, rounding=rounding)
        for scale, zero in [(0.0213, -9), (0.0347, 5), (0.0431, -128 * (activation == "relu"))]
    )
    a, b = (setup.store(setup.random(shape, a_type.dtype.name)) for _ in "ab")
    operands = [megarray.QuantizedArray(setup.give(x), t) for x, t in [(a, a_type), (b, b_type)]]
    ours = partial(megarray.add, *operands, nonlinear_mode=activation, out_dtype=out_type)

    def peers() -> Iterator[Peer]:
        graph, torch = Graph(), load_torch(setup)

        def numbers(qtype: Any) -> Iterator[str]:
            yield graph.value(np.array(qtype.scale, np.float32))
            yield graph.value(np.array(qtype.zero_point, qtype.dtype))

        first, second = (graph.value(x, constant=False) for x in (a, b))
        inputs = first, *numbers(a_type), second, *numbers(b_type), *numbers(out_type)
        graph.node("QLinearAdd", *inputs, domain="com.microsoft")
        yield from graph.peers(setup)
        with warnings.catch_warnings(action="ignore"):  # Its quantized tensors are deprecated.
            tensors = [
                torch._make_per_tensor_quantized_tensor(torch.from_numpy(x), t.scale, t.zero_point)
                for x, t in [(a, a_type), (b, b_type)]
            ]
        run = partial(torch.ops.quantized.add, *tensors, out_type.scale, out_type.zero_point)
        yield Peer("torch", run, lambda result: result.int_repr().numpy())

    return Contest(ours, peers, Work(2 * a.size, a.size), tolerance=0.01)


NETWORKS = [
    ("mobilenet_v2", "onnxruntime"),
    ("mobilenet_v2", "litert"),
    ("resnet18", "onnxruntime"),
]
ROUNDINGS = ("onnxruntime", "litert", "away")


def draw_case(draw: Draw) -> Case:
    channels = draw.between(1, 512)
    shape = (*draw.images(draw.elements(3e6) / channels), channels)
    kind, activation = draw.pick("qint8", "quint8"), draw.pick("identity", "relu")
    return add(shape, kind, draw.pick(*ROUNDINGS, "even"), activation=activation)


SINGLES, BATCHES = ([model(*names, batch=batch) for names in NETWORKS] for batch in (1, 8))
SUITES = {
    "int8-models": Suite(
        SINGLES,
        [*BATCHES, model("mobilenet_v2", "litert", rival="xnnpack")],
        [Target(1.0, 1.0, "against ONNX Runtime", [*SINGLES, *BATCHES])],
    ),
    "add": Suite(
        [
            add(shape, kind, rounding)
            for shape in [(1, 7, 7, 160), (1, 56, 56, 64)]
            for kind, rounding in zip(("quint8", "qint8", "quint8"), ROUNDINGS, strict=True)
        ],
        [add((32, 56, 56, 64), "quint8", rounding, activation="relu") for rounding in ROUNDINGS],
        [Target(1.0, 1.0)],
    ),
}
