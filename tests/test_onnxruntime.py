"""With ties to even, quantized results are those of ONNX Runtime."""

import numpy as np
import pytest

from megarray import QuantizedArray, qint8, qint32, quint8
from tests import reference
from tests.reference.products import scale_product
from tests.support.arrays import random
from tests.support.compare import assert_matches

onnx = pytest.importorskip("onnx", reason="onnx is not installed")
onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime is not installed")

GEOMETRY = {"stride": (2, 1), "padding": (1, 2), "groups": 2}
ONNX_GEOMETRY = {"strides": [2, 1], "pads": [1, 2, 1, 2], "group": 2}


def run_onnx(op, inputs, **attributes):
    """Run a graph of one node, whose inputs after the first are constants."""
    # A node of constants alone is folded before ``x64quantprecision`` can rewrite its weights.
    x, *others = inputs
    fed = onnx.helper.make_tensor_value_info(
        "x", onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
    )
    constants = [onnx.numpy_helper.from_array(own, f"input{i}") for i, own in enumerate(others)]
    node = onnx.helper.make_node(op, ["x", *(c.name for c in constants)], ["output"], **attributes)
    output = onnx.helper.make_empty_tensor_value_info("output")
    graph = onnx.helper.make_graph([node], op, [fed], [output], constants)
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 21)]
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # or AVX2 sums saturate
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


def zero_point(qtype):
    return np.array(qtype.zero_point, "uint8" if qtype.name == "quint8" else "int8")


def parameters(qtype):
    return [np.array(qtype.scale, "float32"), zero_point(qtype)]


def convolution_operands(rng, inp_type, weight_type):
    return random(rng, (2, 8, 30, 30), inp_type), random(rng, (6, 4, 3, 3), weight_type)


def run_qlinear_conv(path, rng, inp_type, weight_type, out_type):
    """Return our levels, ONNX Runtime's, and the range that round-off allows."""
    inp, weight = convolution_operands(rng, inp_type, weight_type)
    scales = np.broadcast_to(scale_product(inp, weight), 6)
    bias = rng.integers(-9999, 9999, 6, "int32")
    bias_type = qint32(scales[0]) if weight_type.axis is None else qint32(scales, axis=0)
    args, options = (
        [inp, weight, QuantizedArray(bias, bias_type)],
        {"out_dtype": out_type, **GEOMETRY},
    )
    inputs = [inp.values, *parameters(inp_type), weight.values, *parameters(weight_type)]
    theirs = run_onnx("QLinearConv", [*inputs, *parameters(out_type), bias], **ONNX_GEOMETRY)
    ours = path.check("conv2d", *args, **options).values
    return ours, theirs, reference.conv2d(*args, **options)._replace(quant=None)


@pytest.mark.parametrize(
    "qtype",
    [
        qint8(0.1, rounding="even"),
        quint8(0.1, 101, rounding="even"),
        quint8([0.1, 0.5, 0.013], [0, 101, 255], axis=0, rounding="even"),
    ],
    ids=str,
)
def test_quantize_matches_quantize_linear(path, qtype):
    half_steps = np.tile(np.arange(-600, 600) / 2, (3, 1))
    x = (half_steps * np.reshape(qtype.scale, (-1, 1))).astype("float32")
    expected = run_onnx("QuantizeLinear", [x, *parameters(qtype)], axis=0)
    assert_matches(path.call("quantize", x, qtype).values, expected)


@pytest.mark.parametrize("weight_type", [qint8(1), quint8(1, 77)], ids=str)
def test_conv2d_matches_conv_integer(path, rng, weight_type):
    inp, weight = convolution_operands(rng, quint8(1, 101), weight_type)
    inputs = [inp.values, weight.values, zero_point(inp.qtype), zero_point(weight_type)]
    expected = run_onnx("ConvInteger", inputs, **ONNX_GEOMETRY)
    assert_matches(path.call("conv2d", inp, weight, **GEOMETRY).values, expected)


@pytest.mark.parametrize(
    "second", [qint8(1), quint8(1, 77), quint8([1] * 20, range(0, 200, 10), axis=1)], ids=str
)
def test_matmul_matches_matmul_integer(path, rng, second):
    a, b = random(rng, (2, 9, 70), quint8(1, 101)), random(rng, (70, 20), second)
    inputs = [a.values, b.values, zero_point(a.qtype), zero_point(second)]
    assert_matches(path.call("matmul", a, b).values, run_onnx("MatMulInteger", inputs))


def test_conv2d_matches_qlinear_conv_at_exact_ties(path, rng):
    weight_type = qint8(2.0 ** np.array([-4, -4, -3, -2, -1, 0]), axis=0)
    out_type = quint8(8, 127, rounding="even")
    ours, theirs, _ = run_qlinear_conv(path, rng, quint8(0.25, 101), weight_type, out_type)
    assert_matches(ours, theirs)


@pytest.mark.parametrize(
    "weight_type", [qint8(0.003), qint8(np.linspace(0.001, 0.006, 6), axis=0)], ids=str
)
def test_conv2d_differs_from_qlinear_conv_only_within_round_off_of_a_tie(path, rng, weight_type):
    out_type = quint8(0.03, 127, rounding="even")
    ours, theirs, allowed = run_qlinear_conv(path, rng, quint8(0.02, 101), weight_type, out_type)
    assert_matches(theirs, allowed)
    assert np.mean(ours != theirs) < 1e-3
