"""Float or quantized layers as a LiteRT model."""

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import megarray
from bench.case import Array
from bench.runtimes.networks import Layer

SIGNATURE = "main"
FUSED = {"identity": "NONE", "relu": "RELU", "relu6": "RELU6", ("clip", -1, 1): "RELU_N1_TO_1"}


def _record(kind: str, **fields: Any) -> Any:
    record = getattr(schema, f"{kind}T")()
    vars(record).update(fields)
    return record


def _stored(x: Any) -> Array:
    return x.values if isinstance(x, megarray.QuantizedArray) else x


def _along(x: Any, axis: int, values: Array) -> Any:
    """Other ``values`` in the place of a weight, whose output channels lie along ``axis``."""
    if not isinstance(x, megarray.QuantizedArray):
        return values
    old = x.qtype
    new = (
        megarray.QuantizedType(old.name, old.scale, old.zero_point, axis, old.rounding)
        if old.axis is not None
        else old
    )
    return megarray.QuantizedArray(values, new)


class _Writer:
    def __init__(self, examples: Mapping[str, Array]) -> None:
        self.examples, self.numbers = examples, dict[str, int]()
        self.graph = _record("SubGraph", tensors=[], operators=[], name=SIGNATURE)
        self.model = _record(
            "Model",
            version=3,
            subgraphs=[self.graph],
            operatorCodes=[],
            buffers=[_record("Buffer")],
        )

    def tensor(self, like: Any, name: str = "", is_constant: bool = False) -> int:
        values, number = _stored(like), len(self.graph.tensors)
        kind = getattr(schema.TensorType, values.dtype.name.upper())
        tensor = _record("Tensor", shape=values.shape, type=kind, name=name or f"tensor{number}")
        if qtype := getattr(like, "qtype", None):
            tensor.quantization = _record(
                "QuantizationParameters",
                scale=np.ravel(qtype.scale).tolist(),
                zeroPoint=np.ravel(qtype.zero_point).tolist(),
                quantizedDimension=qtype.axis or 0,
            )
        if is_constant:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(_record("Buffer", data=np.frombuffer(values.tobytes(), "u1")))
        self.graph.tensors.append(tensor)
        return number

    def named(self, name: str) -> int:
        if name not in self.numbers:
            self.numbers[name] = self.tensor(self.examples[name], name)
        return self.numbers[name]

    def constant(self, x: Any) -> int:
        return -1 if x is None else self.tensor(x, is_constant=True)

    def operator(self, name: str, inputs: list[int], out: int, kind: str, **options: Any) -> None:
        code = getattr(schema.BuiltinOperator, name)
        operator = _record("Operator", inputs=inputs, outputs=[out])
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
        operator.builtinOptions = _record(f"{kind}Options", **options)
        self.graph.operators.append(operator)
        self.model.operatorCodes.append(
            _record("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        )

    def window(self, layer: Layer) -> tuple[int, dict[str, Any]]:
        """A layer's input and its options. A PAD comes first where "same" would not do."""
        (name,), (down, across) = layer.inputs, layer.options["stride"]
        x, padding, example = self.named(name), layer.options["padding"], self.examples[name]
        is_same = padding == "same" or (np.ptp(padding) == 0 and down == across == 1)
        is_same = is_same and (
            padding == "same" or example.shape[1:3] == self.examples[layer.name].shape[1:3]
        )
        if not is_same and np.any(padding):
            widths = np.array([(0, 0), *padding, (0, 0)], np.int32)
            padded = _along(example, 0, np.pad(_stored(example), widths))
            inputs, x = [x, self.constant(widths)], self.tensor(padded)
            self.operator("PAD", inputs, x, "Pad")
        mode = schema.Padding.SAME if is_same else schema.Padding.VALID
        return x, {"padding": mode, "strideH": down, "strideW": across}

    def conv(self, layer: Layer, fused: dict[str, int]) -> None:
        (x, options), weight = self.window(layer), layer.options["weight"]
        down, across = layer.options.get("dilation", (1, 1))
        options |= fused | {"dilationHFactor": down, "dilationWFactor": across}
        name, kind = "CONV_2D", "Conv2D"
        if (groups := layer.options["groups"]) > 1 and weight.shape[3] == 1:
            name, kind = "DEPTHWISE_CONV_2D", "DepthwiseConv2D"
            options["depthMultiplier"] = weight.shape[0] // groups
            weight = _along(weight, 3, _stored(weight).transpose(3, 1, 2, 0))
        inputs = [x, self.constant(weight), self.constant(layer.options["bias"])]
        self.operator(name, inputs, self.named(layer.name), kind, **options)

    def layer(self, layer: Layer) -> None:
        options, inputs = layer.options, [*map(self.named, layer.inputs)]
        activation = FUSED[options.get("nonlinear_mode", "identity")]
        fused = {"fusedActivationFunction": getattr(schema.ActivationFunctionType, activation)}
        out = self.named(layer.name)
        if layer.op == "conv2d":
            self.conv(layer, fused)
        elif layer.op == "add":
            self.operator("ADD", inputs, out, "Add", **fused)
        elif layer.op == "quantize":
            self.operator("QUANTIZE", inputs, out, "Quantize")
        elif layer.op == "mean":
            axes = self.constant(np.array(options["axis"], np.int32))
            self.operator("MEAN", [*inputs, axes], out, "Reducer")
        elif layer.op == "avg_pool2d":
            (x, window), (height, width) = self.window(layer), options["kernel_size"]
            window |= {"filterHeight": height, "filterWidth": width}
            self.operator("AVERAGE_POOL_2D", [x], out, "Pool2D", **window)
        elif layer.op == "matmul" and options["inp2"].ndim > 2:
            inputs.append(self.constant(options["inp2"]))
            self.operator("BATCH_MATMUL", inputs, out, "BatchMatMul", adjY=options["transpose_b"])
        elif layer.op == "matmul" and options["transpose_b"]:
            inputs += map(self.constant, (options["inp2"], options.get("bias")))
            self.operator("FULLY_CONNECTED", inputs, out, "FullyConnected", **fused)
        else:
            raise NotImplementedError(layer.op)


def write(layers: Sequence[Layer], examples: Mapping[str, Array]) -> bytes:
    """``examples`` gives each input and result an array of its shape and type."""
    writer = _Writer(examples)
    for layer in layers:
        writer.layer(layer)
    made = {layer.name for layer in layers}
    ends = [name for name in writer.numbers if name not in made], [layers[-1].name]
    writer.graph.inputs, writer.graph.outputs = ([*map(writer.named, own)] for own in ends)
    inputs, outputs = (
        [_record("TensorMap", name=x, tensorIndex=writer.named(x)) for x in own] for own in ends
    )
    signature = _record("SignatureDef", inputs=inputs, outputs=outputs, signatureKey=SIGNATURE)
    writer.model.signatureDefs = [signature]
    builder = flatbuffers.Builder()
    builder.Finish(writer.model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
