"""`add`, and the calls whose results are ONNX Runtime's or LiteRT's.

The last are one family with few cases, because every case is a kernel to compile.
"""

from dataclasses import replace

import numpy as np

from megarray import QuantizedArray
from tests.reference.numbers import LEVELS
from tests.support.calls import products
from tests.support.calls.family import FAMILIES, Call, family
from tests.support.calls.warp import images

CLAMPS = ["identity", "relu", "relu6", ("clip", -1, 1)]


def pick(make, choices):
    return choices[make.rng.integers(len(choices))]


def drawn(make, name, **given):
    """Options of the family `name`: those that are given, and any others."""
    return {key: pick(make, own) for key, own in FAMILIES[name].options.items()} | given


def shifted(make, name, span, **options):
    """A type with an off-centre zero point, whether or not it is signed."""
    if name not in LEVELS or name == "qint32":
        return make.type(name, span, **options)
    _, lowest, highest = LEVELS[name]
    zero_point = int(lowest + (highest - lowest) * make.rng.uniform(0.2, 0.45))
    return make.type(name, span * make.rng.uniform(0.7, 1.4), zero_point=zero_point, **options)


def summed(make, types, nonlinear_mode, rounding):
    shape = (make.between(1, 2), make.extent(), make.extent())
    a, b = (make.array(shape, shifted(make, name, 5)) for name in types[:2])
    out_dtype = shifted(make, types[2], 8, rounding=rounding)
    return Call("add", [a, b], {"nonlinear_mode": nonlinear_mode, "out_dtype": out_dtype})


@family(
    types=[
        ("qint8", "quint8", "quint8"),
        ("quint4", "qint8", "qint4"),
        ("qint8", "qint32", "float32"),
    ],
    nonlinear_mode=["identity", "h_swish"],
)
def add(make, types, nonlinear_mode):
    nonlinear_mode = (
        pick(make, products.ACTIVATIONS) if nonlinear_mode != "identity" else "identity"
    )
    return summed(make, types, nonlinear_mode, pick(make, ["away", "even"]))


def with_zero_point(make, call):
    inp = call.args[0]
    zero_point = shifted(make, inp.qtype.name, 1).zero_point
    call.args[0] = QuantizedArray(inp.values, replace(inp.qtype, zero_point=zero_point))
    return call


def layer_options(make, rounding, kind):
    weight = (
        "quint8" if kind == "quint8" and (rounding == "litert" or make.between(0, 1)) else "qint8"
    )
    return {
        "types": (kind, weight),
        "per_channel": bool(make.between(0, 2)) and (weight == "qint8" or rounding != "litert"),
        "nonlinear_mode": pick(make, CLAMPS),
        "out_dtype": shifted(make, kind, 6, rounding=rounding),
    }


def conv2d(make, rounding, kind):
    options = drawn(make, "conv_quantized", **layer_options(make, rounding, kind))
    bias, *_ = map(options.pop, ("bias", "rounding", "float_bias", "residual"))
    call, shape = products.convolution(make, **options)
    call.kwargs["bias"] = bias and products.accumulator_bias(make, call, "flat", shape)
    return with_zero_point(make, call)


def matmul(make, rounding, kind):
    options = drawn(make, "matmul_quantized", **layer_options(make, rounding, kind))
    del options["rounding"]
    addends = pick(make, ["bias", "bias", "neither"])
    if options["shapes"] == "broadcast" and rounding == "litert":
        addends, options["shapes"] = (
            "neither",
            "broadcast" if kind == "qint8" else "batch_by_matrix",
        )
        options |= {"per_channel": False, "nonlinear_mode": "identity"}
    call = products.as_layer(make, products.product(make, **options), addends, None, None)
    return with_zero_point(make, call)


def avg_pool2d(make, rounding, kind):
    mode = "average_count_exclude_padding"
    mode = pick(make, [mode, "average"]) if rounding == "onnxruntime" else mode
    call = FAMILIES["pool"].build(make, **drawn(make, "pool", mode=mode, dtype=kind))
    call.args[0] = QuantizedArray(call.args[0].values, shifted(make, kind, 5, rounding=rounding))
    return call


def mean(make, rounding, kind):
    size = make.between(1, 9), make.between(1, 9)
    inp = images(make, 2, make.extent(), size, shifted(make, kind, 5, rounding=rounding), "NHWC")
    out_dtype = pick(make, [None, shifted(make, kind, 3, rounding=rounding)])
    return Call("reduce", [inp, "mean", pick(make, [(1, 2), -1, 1])], {"out_dtype": out_dtype})


def quantize(make, rounding, kind):
    x = make.array((make.extent(), make.extent()), pick(make, ["float32", "float64"]))
    x[np.abs(x) > 0.98] = np.nan if rounding == "onnxruntime" else 0
    return Call("quantize", [x, shifted(make, kind, 1.7, rounding=rounding)], {})


def runtime_add(make, rounding, kind):
    return summed(make, [kind] * 3, pick(make, CLAMPS), rounding)


BUILDERS = {
    **{build.__name__: build for build in (quantize, conv2d, matmul, avg_pool2d, mean)},
    "add": runtime_add,
}


@family(op=list(BUILDERS), rounding=["onnxruntime", "litert"], kind=["qint8", "quint8"])
def runtime(make, op, rounding, kind):
    return BUILDERS[op](make, rounding, kind)
