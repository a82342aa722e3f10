"""Single calls as the runtimes themselves compute them.

Images are NHWC, sizes are pairs, padding has four sides, and a weight of two axes is transposed.
"""

import numpy as np

from bench.peers import Graph
from bench.runtimes.networks import Layer, run
from tests.support.compare import stored

MICROSOFT = {"domain": "com.microsoft"}


def result_type(call):
    return call.kwargs.get("out_dtype") or call.kwargs.get("qtype") or call.args[0].qtype


def _onnx_node(graph, call):
    from bench.runtimes.onnx_models import TO_NCHW, window

    def numbers(qtype):
        parts = np.array(qtype.scale, "float32"), np.array(qtype.zero_point, qtype.dtype)
        return [*map(graph.value, parts)]

    def operand(x, axes=None, constant=False):
        values = x.values if axes is None else np.ascontiguousarray(x.values.transpose(axes))
        return [graph.value(values, constant=constant), *numbers(x.qtype)]

    (x, *others), options, out = call.args, call.kwargs, numbers(result_type(call))
    bias = graph.value(options["bias"].values) if options.get("bias") is not None else ""
    if call.op == "quantize":
        return graph.node("QuantizeLinear", graph.value(x, constant=False), *out)
    if call.op == "add":
        return graph.node("QLinearAdd", *operand(x), *operand(*others), *out, **MICROSOFT)
    if call.op == "matmul" and options["transpose_b"]:
        weight = operand(options["inp2"], constant=True)
        return graph.node("QGemm", *operand(x), *weight, bias, *out, transB=1, **MICROSOFT)
    if call.op == "matmul":
        return graph.node("QLinearMatMul", *operand(x), *operand(options["inp2"]), *out)
    inputs = operand(x, TO_NCHW)
    if call.op == "mean":
        return graph.node("QLinearGlobalAveragePool", *inputs, *out, **MICROSOFT)
    if call.op == "conv2d":
        inputs += [*operand(options["weight"], TO_NCHW, constant=True), *out, bias]
        shape = {"group": options["groups"], "dilations": options["dilation"], **window(options)}
        return graph.node("QLinearConv", *inputs, **shape)
    shape = {"kernel_shape": options["kernel_size"], "ceil_mode": int(options["ceil_mode"])}
    shape |= {"count_include_pad": int(options["mode"] == "average"), **window(options)}
    return graph.node("QLinearAveragePool", *inputs, *out, **shape, **MICROSOFT)


def onnxruntime(call):
    from bench.runtimes.onnx_models import TO_NHWC, session

    graph, qtype = Graph(), result_type(call)
    out = _onnx_node(graph, call)
    mode = call.kwargs.get("nonlinear_mode", "identity")
    if mode != "identity":  # It fuses none, so the result goes through floats.
        numbers = np.array(qtype.scale, "float32"), np.array(qtype.zero_point, qtype.dtype)
        numbers = [*map(graph.value, numbers)]
        ends = {"relu": (0, np.inf), "relu6": (0, 6)}.get(mode, mode[1:])
        ends = [graph.value(np.array(end, "float32")) for end in ends]
        real = graph.node("Clip", graph.node("DequantizeLinear", out, *numbers), *ends)
        graph.node("QuantizeLinear", real, *numbers)
    (levels,) = session(graph.model()).run(None, graph.inputs)
    if call.op == "mean":
        return levels[:, :, 0, 0]
    return levels.transpose(TO_NHWC) if call.op in ("conv2d", "avg_pool2d") else levels


def litert(call):
    import megarray
    from bench.runtimes import litert_models, litert_writer

    inputs = {f"input{i}": x for i, x in enumerate(call.args)}
    layers = [Layer("result", call.op, tuple(inputs), call.kwargs)]
    with megarray.config_context(kernels=False):  # This gives only the result's shape and type.
        model = litert_writer.write(layers, run(layers, inputs))
    return litert_models.invoke(litert_models.interpreter(model), [*map(stored, call.args)])


def computed(call):
    """The stored levels that the runtime of a call's result gives."""
    return {"onnxruntime": onnxruntime, "litert": litert}[result_type(call).rounding](call)
