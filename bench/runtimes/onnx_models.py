"""Networks through ONNX Runtime's quantizer, and back from the QLinear operators that it runs."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import megarray
from bench.case import Array
from bench.peers import Graph
from bench.runtimes.networks import INPUT, Layer, bias_for, qtype_of

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def window(options: dict[str, Any]) -> dict[str, Any]:
    """A layer's stride and its padding, which has four sides, as ONNX spells them."""
    return {"strides": options["stride"], "pads": np.transpose(options["padding"]).ravel().tolist()}


def _float_node(graph: Graph, op: str, inputs: list[str], options: dict[str, Any]) -> str:
    if op == "conv2d":
        constants = map(graph.value, (options["weight"].transpose(TO_NCHW), options["bias"]))
        return graph.node("Conv", *inputs, *constants, group=options["groups"], **window(options))
    if op == "matmul":
        constants = map(graph.value, (options["inp2"], options["bias"]))
        return graph.node("Gemm", *inputs, *constants, transB=1)
    if op == "max_pool2d":
        size = options["kernel_size"]
        return graph.node("MaxPool", *inputs, kernel_shape=size, **window(options))
    if op == "mean":
        return graph.node("Flatten", graph.node("GlobalAveragePool", *inputs))
    return graph.node("Add", *inputs)


def _float_model(layers: Sequence[Layer], images: Array) -> Any:
    graph = Graph()
    names = {INPUT: graph.image(images, "NHWC")}
    for name, op, inputs, options in layers:
        out = _float_node(graph, op, [names[x] for x in inputs], options)
        if (activation := options.get("nonlinear_mode")) == "relu":
            out = graph.node("Relu", out)
        elif activation == "relu6":
            out = graph.node("Clip", out, *(graph.value(np.array(x, np.float32)) for x in (0, 6)))
        names[name] = out
    model = onnx.load_from_string(graph.model())
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    output = onnx.helper.make_tensor_value_info(out, onnx.TensorProto.FLOAT, ["batch", None])
    model.graph.output[0].CopyFrom(output)
    return model


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, images: Array) -> None:
        self._feeds = iter([{name: images}])

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def session(model: bytes, threads: int = 1, fused_to: Path | None = None) -> Any:
    """``fused_to`` gets the model after the fusions that do not depend on the processor."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    if fused_to:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(fused_to)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def quantized(layers: Sequence[Layer], images: Array) -> bytes:
    """The model with uint8 activations and int8 weights by channel, which is its fastest on x86."""
    model = _float_model(layers, images)
    samples = _Samples(model.graph.input[0].name, images)
    with tempfile.TemporaryDirectory() as folder:
        plain, fused = Path(folder, "plain.onnx"), Path(folder, "fused.onnx")
        logging.disable(logging.WARNING)
        try:
            quantization.quantize_static(
                model,
                plain,
                samples,
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
            )
        finally:
            logging.disable(logging.NOTSET)
        session(plain.read_bytes(), fused_to=fused)
        return fused.read_bytes()


def _qtype(scale: Array, zero_point: Array) -> megarray.QuantizedType:
    return qtype_of(scale, zero_point, 0, "onnxruntime")


def _call(kind: str, given: list[Any], attributes: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The operator and the options for a node whose constant inputs are ``given``."""
    pads = np.reshape(attributes.get("pads", [0] * 4), (2, 2)).T.tolist()
    geometry = {"stride": tuple(attributes.get("strides", (1, 1))), "format": "NHWC"}
    geometry["padding"] = tuple(map(tuple, pads))
    if kind == "QuantizeLinear":
        return "quantize", {"qtype": _qtype(*given[1:3])}
    if kind == "DequantizeLinear":
        return "dequantize", {}
    if kind == "MaxPool":
        return "max_pool2d", {"kernel_size": tuple(attributes["kernel_shape"]), **geometry}
    if kind == "QLinearGlobalAveragePool":
        return "mean", {"axis": (1, 2), "out_dtype": _qtype(*given[3:5])}
    if kind == "QLinearAdd":
        return "add", {"out_dtype": _qtype(*given[6:8])}
    types = _qtype(*given[1:3]), _qtype(*given[4:6])
    if kind == "QGemm" and attributes["transB"]:
        options = {"bias": bias_for(given[6], *types), "out_dtype": _qtype(*given[7:9])}
        weight = megarray.QuantizedArray(given[3], types[1])
        return "matmul", {"inp2": weight, "transpose_b": True, **options}
    if kind == "QLinearConv":
        options = {"bias": bias_for(given[8], *types), "out_dtype": _qtype(*given[6:8])}
        weight = megarray.QuantizedArray(given[3].transpose(TO_NHWC).copy(), types[1])
        return "conv2d", {"weight": weight, "groups": attributes["group"], **geometry, **options}
    raise NotImplementedError(kind)


def read(model: bytes) -> list[Layer]:
    """The layers of a fused model, each named after its tensor."""
    graph = onnx.load_from_string(model).graph
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    names, layers = {graph.input[0].name: INPUT}, []
    for node in graph.node:
        inputs, (name,) = tuple(names[x] for x in node.input if x in names), node.output
        if node.op_type in ("Transpose", "Flatten"):  # Our images stay NHWC, and a mean is flat.
            (names[name],) = inputs
            continue
        attributes = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        op, options = _call(node.op_type, [*map(constants.get, node.input)], attributes)
        names[name] = name
        layers.append(Layer(name, op, inputs, options))
    return layers


def results(model: bytes, layers: Sequence[Layer], images: Array) -> dict[str, Array]:
    """What ONNX Runtime gives for each of ``layers``, with images in NHWC."""
    opened, names = onnx.load_from_string(model), [layer.name for layer in layers]
    opened.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names[:-1]))
    found = session(opened.SerializeToString()).run(names, {opened.graph.input[0].name: images})
    is_nchw = [x.ndim == 4 and x.shape != images.shape for x in found]
    found = [x.transpose(TO_NHWC) if turns else x for x, turns in zip(found, is_nchw, strict=True)]
    return dict(zip(names, found, strict=True))
