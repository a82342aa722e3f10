"""Networks through LiteRT's quantizer, and back from the model that it writes."""

import io
import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from typing import Any

import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

import megarray
from bench.case import Array
from bench.runtimes.litert_writer import FUSED, SIGNATURE, write
from bench.runtimes.networks import INPUT, Layer, bias_for, qtype_of


def _names(kind: type) -> dict[int, str]:
    return {number: name for name, number in vars(kind).items() if name.isupper()}


OPERATORS, DTYPES = _names(schema.BuiltinOperator), _names(schema.TensorType)
ACTIVATIONS = {getattr(schema.ActivationFunctionType, name): ours for ours, name in FUSED.items()}


def _float_results(layers: Sequence[Layer], images: Array) -> dict[str, Array]:
    """Arrays with the shapes of a float network's results."""
    found = {INPUT: images}
    for name, op, inputs, options in layers:
        with megarray.config_context(kernels=False):  # There is then nothing to compile.
            x = found[inputs[0]]
            found[name] = x if op == "add" else getattr(megarray, op)(x, **options)
    return found


def quantized(layers: Sequence[Layer], images: Array) -> bytes:
    """The model for one image at a time, with int8 activations and weights by channel."""
    from ai_edge_quantizer import Quantizer, recipe

    model = bytearray(write(layers, _float_results(layers, images[:1])))
    quantizer = Quantizer(model, recipe.static_wi8_ai8())
    samples = {SIGNATURE: [{INPUT: x[None]} for x in images]}
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
        ranges = quantizer.calibrate(samples, num_threads=1)
        return bytes(quantizer.quantize(ranges, enable_progress_report=False).quantized_model)


class _Reader:
    def __init__(self, model: bytes) -> None:
        self.model = schema.ModelT.InitFromPackedBuf(model)
        self.data, self.graph = model, self.model.subgraphs[0]

    def dtype(self, number: int) -> Any:
        return np.dtype(DTYPES[self.graph.tensors[number].type].lower())

    def qtype(self, number: int) -> megarray.QuantizedType:
        numbers = self.graph.tensors[number].quantization
        return qtype_of(numbers.scale, numbers.zeroPoint.astype(self.dtype(number)), 0, "litert")

    def constant(self, number: int) -> Array:
        tensor = self.graph.tensors[number]
        buffer = self.model.buffers[tensor.buffer]
        data = self.data[buffer.offset :][: buffer.size] if buffer.data is None else buffer.data
        return np.frombuffer(data, self.dtype(number)).reshape(tensor.shape)

    def call(self, kind: str, operator: Any, padding: Any) -> tuple[str, dict[str, Any]]:
        """The operator and its options, with the ``padding`` of any PAD before it."""
        own, (x, *rest) = operator.builtinOptions, operator.inputs
        options: dict[str, Any] = {"out_dtype": self.qtype(operator.outputs[0])}
        if kind == "MEAN":
            return "mean", options | {"axis": tuple(self.constant(*rest).tolist())}
        options["nonlinear_mode"] = ACTIVATIONS[own.fusedActivationFunction]
        if kind == "ADD":
            return "add", options
        levels, qtype = self.constant(rest[0]), self.qtype(rest[0])
        options["bias"] = bias_for(self.constant(rest[1]), self.qtype(x), qtype)
        if kind == "FULLY_CONNECTED":
            weight = megarray.QuantizedArray(levels, qtype)
            return "matmul", options | {"inp2": weight, "transpose_b": True}
        if kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            raise NotImplementedError(kind)
        levels = levels if kind == "CONV_2D" else levels.transpose(3, 1, 2, 0).copy()
        return "conv2d", options | {
            "weight": megarray.QuantizedArray(levels, qtype),
            "stride": (own.strideH, own.strideW),
            "padding": "same" if own.padding == schema.Padding.SAME else padding,
            "groups": int(self.graph.tensors[x].shape[3]) // levels.shape[3],
            "format": "NHWC",
        }


def read(model: bytes) -> list[Layer]:
    """The layers of an int8 model, each named by its tensor's number, from floats to floats."""
    reader = _Reader(model)
    (first,), paddings = reader.graph.inputs, {}
    names = {first: str(first)}
    layers = [Layer(str(first), "quantize", (INPUT,), {"qtype": reader.qtype(first)})]
    for operator in reader.graph.operators:
        kind = OPERATORS[reader.model.operatorCodes[operator.opcodeIndex].builtinCode]
        x, (out,) = operator.inputs[0], operator.outputs
        if kind == "PAD":
            paddings[out] = tuple(map(tuple, reader.constant(operator.inputs[1])[1:3].tolist()))
            names[out] = names[x]
            continue
        op, options = reader.call(kind, operator, paddings.get(x, 0))
        inputs = tuple(names[x] for x in operator.inputs if x in names)
        names[out] = str(out)
        layers.append(Layer(str(out), op, inputs, options))
    return [*layers, Layer("logits", "dequantize", (layers[-1].name,), {})]


def interpreter(model: bytes, threads: int | None = None) -> Any:
    """With ``threads`` it has the fastest kernels. Otherwise it has the reference ones, and keeps
    every tensor."""
    reference = {
        "experimental_op_resolver_type": litert.OpResolverType.BUILTIN_REF,
        "experimental_preserve_all_tensors": True,
    }
    options = {"num_threads": threads} if threads else reference
    opened = litert.Interpreter(model_content=model, **options)
    opened.allocate_tensors()
    return opened


def invoke(opened: Any, inputs: Sequence[Array]) -> Array:
    for details, x in zip(opened.get_input_details(), inputs, strict=True):
        opened.set_tensor(details["index"], x)
    opened.invoke()
    return opened.get_tensor(opened.get_output_details()[0]["index"])


def results(model: bytes, layers: Sequence[Layer], levels: Array) -> Mapping[str, Array]:
    """What the reference kernels give for each of ``layers`` that the model has."""
    invoke(opened := interpreter(model), [levels])
    return {name: opened.get_tensor(int(name)) for name, *_ in layers if name.isdigit()}
