"""No call gives a runtime's type by a step that the runtime lacks."""

import numpy as np
import pytest

import megarray
from megarray import QuantizedArray, qint4, qint8, qint32, quint8
from tests.support.paths import GenericPath

ORT, LITE = quint8(0.5, 3, rounding="onnxruntime"), qint8(0.5, -3, rounding="litert")
IDENTITY = np.eye(2, 3)


def levels(qtype, *shape):
    return QuantizedArray(np.ones(shape or (1, 2, 4, 4), qtype.dtype), qtype)


def conv(out, inp=None, weight=None, **options):
    weight = levels(weight or qint8(1), 2, 2, 1, 1)
    return megarray.conv2d(levels(inp or out), weight, out_dtype=out, **options)


def batched(out, weight=None, **options):
    operands = levels(out, 2, 2, 2), levels(weight or out, 2, 2, 2)
    return megarray.matmul(*operands, out_dtype=out, **options)


def add(out, b=None, **options):
    return megarray.add(levels(out), levels(b or out), out_dtype=out, **options)


IN_EITHER = {
    "conv2d: .*no float bias; give one qint32": lambda t: conv(t, bias=np.ones(2)),
    "conv2d: .*no bias of the result's shape": lambda t: conv(t, bias=levels(qint32(0.5))),
    r"conv2d: .*no fused residual; call add\(\)": lambda t: conv(t, residual=levels(t)),
    "conv2d: .*no fused h_swish; nonlinear_mode may be": lambda t: conv(
        t, nonlinear_mode="h_swish"
    ),
    "conv2d: .*from qint4 to .*give inp and the result one kind": lambda t: conv(t, qint4(1)),
    "conv2d: .*to qint4; ask for qint8": lambda t: conv(qint4(1, rounding=t.rounding)),
    "conv2d: .*to qint32": lambda t: conv(qint32(0.5, rounding=t.rounding), t),
    "add: .*no fused sigmoid": lambda t: add(t, nonlinear_mode="sigmoid"),
    "add: .*give b and the result one kind": lambda t: add(t, qint4(1)),
    "add: .*scales of a and b must be less than": lambda t: add(t, type_like(t, 1e31)),
    "quantize: .*to qint32": lambda t: megarray.quantize([1.0], qint32(1, rounding=t.rounding)),
    "mean: .*from float64 to": lambda t: megarray.mean(np.ones(3), out_dtype=t),
    "avg_pool2d: .*to qint4": lambda t: megarray.avg_pool2d(
        levels(qint4(1, rounding=t.rounding)), 2
    ),
    "reduce: this sum cannot": lambda t: megarray.reduce(levels(t), "sum", out_dtype=t),
    "reduce: this max cannot": lambda t: megarray.reduce(levels(qint8(1)), "max", out_dtype=t),
    "resize: .*pass a float out_dtype": lambda t: megarray.resize(levels(t), (3, 3)),
    "warp_affine: this result cannot": lambda t: megarray.warp_affine(levels(t), IDENTITY, (3, 3)),
    "warp_perspective: this result": lambda t: megarray.warp_perspective(levels(t), np.eye(3), 3),
    "remap: this result": lambda t: megarray.remap(
        np.ones((4, 4)), np.ones((2, 2, 2)), out_dtype=t
    ),
    "filter2d: this result cannot": lambda t: megarray.filter2d(levels(t), np.ones((3, 3))),
    "dct_channel_select: this result": lambda t: megarray.dct_channel_select(
        np.ones((1, 1, 8, 8)), out_dtype=t
    ),
    "conv_transpose2d: this result cannot": lambda t: megarray.conv_transpose2d(
        levels(t), levels(qint8(1), 2, 2, 1, 1), out_dtype=t
    ),
}
UNSIGNED = quint8(0.5, 3, rounding="litert")
IN_ONE = {
    "no product of qint8 and quint8; quantize the weight to qint8": lambda: conv(
        qint8(1, rounding="onnxruntime"), weight=quint8(1, 3)
    ),
    "factor must be a finite float32": lambda: conv(type_like(ORT, 1e-30), type_like(ORT, 1e30)),
    "no product of quint8 and qint8": lambda: conv(UNSIGNED),
    "no such weight with a zero point": lambda: conv(LITE, weight=qint8(1, 2)),
    "no quint8 weight with a scale for each": lambda: conv(
        UNSIGNED, weight=quint8([1, 2], 3, axis=0)
    ),
    "batch of weights; give inp2 two axes": lambda: batched(LITE, nonlinear_mode="relu"),
    "such product with a batch": lambda: batched(LITE, qint8([1, 2], axis=2)),
    "no such product with a batch": lambda: batched(UNSIGNED),
    "no average that counts padding": lambda: megarray.avg_pool2d(levels(LITE), 3, 1, 1, "average"),
    "rounding must be one of 'away', 'even', 'onnxruntime', 'litert'": lambda: qint8(
        1, rounding="x"
    ),
}


def type_like(qtype, scale):
    return getattr(megarray, qtype.name)(scale, qtype.zero_point, rounding=qtype.rounding)


@pytest.mark.parametrize("qtype", [ORT, LITE], ids=lambda qtype: qtype.rounding)
@pytest.mark.parametrize("message", IN_EITHER)
def test_a_step_that_neither_runtime_has(message, qtype):
    with pytest.raises(ValueError, match=f"^{message}"):
        IN_EITHER[message](qtype)


@pytest.mark.parametrize("message", IN_ONE)
def test_a_step_that_one_runtime_lacks(message):
    with pytest.raises(ValueError, match=message):
        IN_ONE[message]()


@pytest.mark.parametrize("qtype", [ORT, LITE], ids=lambda qtype: qtype.rounding)
def test_steps_that_only_move_levels_keep_the_type(rng, qtype):
    x, path = QuantizedArray(rng.integers(0, 99, (1, 4, 4, 4), qtype.dtype), qtype), GenericPath()
    for result in (
        path.check("max_pool2d", x, 2),
        path.check("relayout", x, "NCHW", "NHWC"),
        path.check("im2col", x, 2, 1),
        path.check("reduce", x, "max", 1),
        path.check("resize", x, (3, 5), "nearest"),
    ):
        assert result.qtype == qtype


@pytest.mark.parametrize("qtype", [ORT, LITE], ids=lambda qtype: qtype.rounding)
def test_a_runtimes_type_is_an_operand_like_any_other(qtype):
    path = GenericPath()
    path.check("resize", levels(qtype), (3, 5), out_dtype=np.dtype("float32"))
    path.check("conv2d", levels(qtype), levels(qtype, 2, 2, 1, 1), np.ones(2), out_dtype=qint4(1))
    path.check("reduce", levels(qtype), "sum")
