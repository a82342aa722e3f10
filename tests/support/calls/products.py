import numpy as np

from megarray import QuantizedArray, qint32
from tests import reference
from tests.reference.layouts import MATRIX_PACK, PACK, from_nchw, pack_weight
from tests.reference.products import scale_product
from tests.reference.windows import windows
from tests.support.arrays import narrowed
from tests.support.calls.family import Call, family
from tests.support.calls.warp import images
from tests.support.calls.windows import image_size
from tests.support.compare import map_values

CONVOLUTION = {
    "format": ["NCHW", "NHWC", "NCHW4", "NCHW44", "NCHW88"],
    "grouping": ["dense", "few_channels", "grouped", "depthwise"],
    "kernel_size": [1, 3, (2, 5)],
    "stride": [1, 2, (1, 3)],
    "padding": [0, 1, (3, 2), "same", ((0, 2), (1, 0))],
    "dilation": [1, (2, 1)],
    "border_mode": ["constant", "replicate", "constant", "reflect", "reflect_101", "wrap"],
    "conv_mode": ["cross_correlation", "convolution"],
    "bias": [None, "flat", "per_channel", "full"],
    "residual": [False, True],
}
ACTIVATIONS = [
    "identity",
    "relu",
    "sigmoid",
    "h_swish",
    "relu6",
    "silu",
    "gelu",
    "tanh",
    "h_sigmoid",
]
ACTIVATIONS += [("leaky_relu", 0.1), ("clip", -0.7, 1.3)]


def filter_counts(make, grouping, format):
    """Return groups, and output and input channels per group, that `format` can hold."""
    pack = PACK.get(format, 1)
    if grouping == "depthwise" and format not in ("NCHW4", "NCHW32"):
        return -(-make.extent() // pack) * pack, 1, 1
    groups = make.between(2, 3) if grouping in ("grouped", "depthwise") else 1
    outputs, inputs = (make.extent() if grouping == "dense" else make.between(1, 4) for _ in "oi")
    return groups, -(-outputs // pack) * pack, -(-inputs // pack) * pack


def convolution(make, types, format, grouping, kernel_size, per_channel=False, **options):
    """Return a call without bias and residual, whose results are near 1, and its NCHW shape."""
    groups, outputs, inputs = filter_counts(make, grouping, format)
    size = image_size(make, kernel_size, options["dilation"])
    count = make.between(1, 2)
    inp = images(make, count, groups * inputs, size, make.type(types[0], 2), format)
    patches = windows(
        np.empty((0, 0, *size)),
        kernel_size,
        *(options[k] for k in ("padding", "stride", "dilation")),
    )
    shape = (groups, outputs, inputs, *patches.shape[4:])
    span = 6 / np.prod(shape[2:]) ** 0.5
    weight = make.array(shape, make.type(types[1], span))
    weight = map_values(lambda w: np.ascontiguousarray(pack_weight(w, format)), weight)
    if format not in PACK and (per_channel or make.between(0, 1)):
        weight = map_values(lambda w: w.reshape(-1, *w.shape[-3:]), weight)
        if per_channel:
            qtype = make.type_per_channel(types[1], span, groups * outputs, axis=0)
            weight = QuantizedArray(weight.values, qtype)
    options.update(groups=groups, format=format)
    return Call("conv2d", [inp, weight], options), (count, groups * outputs, *patches.shape[2:4])


def addend(make, kind, shape, dtype, format):
    """A bias or a residual for a result of NCHW `shape`."""
    if kind == "flat":
        return make.array(shape[1], dtype)
    planes = make.array(shape if kind == "full" else (1, shape[1], 1, 1), dtype)
    return map_values(lambda x: np.ascontiguousarray(from_nchw(x, format)), planes)


def with_addends(make, call, shape, bias, residual, dtype):
    format = call.kwargs["format"]
    call.kwargs["bias"] = bias and addend(make, bias, shape, dtype, format)
    call.kwargs["residual"] = addend(make, "full", shape, dtype, format) if residual else None
    return call


@family(
    types=[
        ("float32", "float32", None),
        ("float16", "float16", None),
        ("float64", "float64", None),
        ("float16", "float32", "float16"),
        ("int8", "float64", None),
    ],
    nonlinear_mode=ACTIVATIONS,
    **CONVOLUTION,
)
def conv_float(make, types, bias, residual, **options):
    call, shape = convolution(make, types, out_dtype=make.type(types[2], 1), **options)
    return with_addends(make, call, shape, bias, residual, types[1])


@family(
    types=[
        ("int8", "int8", None),
        ("uint8", "int8", "int16"),
        ("uint8", "uint8", "float32"),
        ("int16", "int16", None),
        ("int32", "int32", "uint64"),
    ],
    nonlinear_mode=ACTIVATIONS[:2],
    **CONVOLUTION | {"format": ["NCHW", "NHWC", "NCHW32"]},
)
def conv_integer(make, types, bias, residual, **options):
    call, shape = convolution(make, types, out_dtype=make.type(types[2], 1), **options)
    is_wide = types[0] == "int32"
    call = with_addends(make, call, shape, bias, residual, "int64" if is_wide else "int16")
    return call._replace(may_sync=is_wide)


def accumulator_bias(make, call, kind, shape):
    """A qint32 bias in the scale of the call's sums."""
    format, scale = call.kwargs["format"], scale_product(*call.args)
    values = (addend(make, kind, shape, "float64", format) / scale.max()).astype("int32")
    if call.args[1].qtype.axis is None:
        return QuantizedArray(values, qint32(scale.item()))
    return QuantizedArray(values, qint32(scale, axis=0 if kind == "flat" else format.index("C")))


@family(
    types=[("quint8", "qint8"), ("qint8", "qint8"), ("quint8", "quint8"), ("quint4", "qint4")],
    out_dtype=[None, "quint8", "qint8", "quint4", "float32"],
    rounding=["away", "even"],
    per_channel=[False, True],
    float_bias=[False, True],
    nonlinear_mode=ACTIVATIONS,
    **CONVOLUTION | {"format": ["NHWC", "NCHW", "NCHW4", "NCHW44"]},
)
def conv_quantized(make, out_dtype, rounding, float_bias, bias, residual, **options):
    out_dtype = make.type(out_dtype, 6, rounding=rounding)
    call, shape = convolution(make, out_dtype=out_dtype, **options)
    if bias and float_bias:
        call.kwargs["bias"] = addend(make, bias, shape, "float32", options["format"])
    elif bias:
        call.kwargs["bias"] = accumulator_bias(make, call, bias, shape)
    if residual:
        qtype = make.type(options["types"][0], 3)
        call.kwargs["residual"] = addend(make, "full", shape, qtype, options["format"])
    stays_small = not (bias or residual) and options["nonlinear_mode"] in ACTIVATIONS[:2]
    return call._replace(may_sync=out_dtype is None and not stays_small)


@family(
    types=[("float32", "float32", None), ("int8", "uint8", None), ("quint8", "qint8", "qint8")],
    format=["NCL", "NLC"],
    window=[(3, 1, (2, 0), 1), (4, 2, "same", 2), (5, 3, 1, 1)],
    groups=[1, 3],
    border_mode=["constant", "reflect"],
    bias=[None, "flat", "full"],
)
def conv_signals(make, types, format, window, groups, border_mode, bias):
    (kernel, *geometry), inputs, outputs = window, make.between(1, 5), groups * make.between(1, 5)

    def array(dtype, *shape):
        return make.array((shape[0], *(shape[1:] if format == "NCL" else shape[:0:-1])), dtype)

    inp = array(make.type(types[0], 2), 2, groups * inputs, 4 + 3 * make.extent())
    weight = array(make.type(types[1], 2), outputs, inputs, kernel)
    options = dict(zip(("stride", "padding", "dilation"), geometry, strict=True))
    call = Call("conv1d", [inp, weight], options | {"groups": groups, "format": format})
    shape = reference.conv1d(inp, weight, **call.kwargs).values.shape
    dtype = "int16" if types[0] == "int8" else "float32"
    call.kwargs["bias"] = bias and make.array(outputs if bias == "flat" else shape, dtype)
    call.kwargs.update(border_mode=border_mode, nonlinear_mode="relu")
    call.kwargs.update(residual=make.array(shape, dtype), out_dtype=make.type(types[2], 6))
    return call


SHAPES = {
    "matrices": ("mk", "kn"),
    "row": ("k", "kn"),
    "column": ("mk", "k"),
    "dot": ("k", "k"),
    "batch_by_matrix": ("3mk", "kn"),
    "broadcast": ("21mk", "3kn"),
}
TRANSPOSES = {"transpose_a": [False, True], "transpose_b": [False, True]}


def product(make, types, shapes, per_channel=False, **options):
    sizes = {
        "m": make.extent(),
        "k": make.extent() * make.extent() // 3 + 1,
        "n": 3 * make.extent(),
    }
    spans = (2, 6 / sizes["k"] ** 0.5)
    operands = []
    for axes, name, span, key in zip(SHAPES[shapes], types, spans, TRANSPOSES, strict=False):
        axes = axes[:-2] + axes[-2:][::-1] if options[key] else axes
        dtype = make.type(name, span)
        if per_channel and "n" in axes:
            dtype = make.type_per_channel(name, span, sizes["n"], axes.index("n"))
        operands.append(make.array([int(sizes.get(axis, axis)) for axis in axes], dtype))
    return Call("matmul", operands, options)


@family(
    types=[
        ("float32", "float32", None),
        ("float16", "float16", None),
        ("float64", "float32", None),
        ("float16", "float16", "float32"),
        ("int16", "float32", None),
    ],
    shapes=list(SHAPES),
    **TRANSPOSES,
)
def matmul_float(make, types, **options):
    return product(make, types, out_dtype=make.type(types[2], 1), **options)


@family(
    types=[
        ("int8", "int8", None),
        ("uint8", "int8", "int16"),
        ("int8", "uint8", "float32"),
        ("uint8", "uint8", None),
        ("int16", "int16", None),
        ("uint16", "int8", "int32"),
        ("int32", "uint32", None),
        ("int64", "int64", None),
        ("int32", "uint32", "int64"),
        ("uint64", "int64", "float64"),
    ],
    shapes=["matrices", "row", "column", "broadcast"],
    **TRANSPOSES,
)
def matmul_integer(make, types, **options):
    call = product(make, types, out_dtype=make.type(types[2], 1), **options)
    call = call._replace(may_sync=np.dtype(types[0]).itemsize > 2)
    return call if types[2] else call.map_operands(narrowed)


@family(
    types=[("quint8", "qint8"), ("qint8", "quint8"), ("quint8", "quint8"), ("qint4", "quint4")],
    out_dtype=[None, "quint8", "qint4", "qint32", "float32"],
    rounding=["away", "even"],
    per_channel=[False, True],
    shapes=["matrices", "row", "column", "broadcast"],
    **TRANSPOSES,
)
def matmul_quantized(make, out_dtype, rounding, **options):
    return product(make, out_dtype=make.type(out_dtype, 6, rounding=rounding), **options)


def as_layer(make, call, addends, bias_type, residual_type):
    """`call` with the `addends` that are named. A `bias_type` of None is that of the sums."""
    shape = reference.matmul(*call.args, **call.kwargs).values.shape
    columns = shape[1] if "format" in call.kwargs else shape[-1] if call.args[1].ndim > 1 else 1
    if "bias" in addends and bias_type:
        call.kwargs["bias"] = make.array(columns, bias_type)
    elif "bias" in addends:
        scale = scale_product(*call.args)
        qtype = qint32(scale.item()) if scale.size == 1 else qint32(scale, axis=0)
        levels = (make.array(columns, "float64") / scale.max()).astype("int32")
        call.kwargs["bias"] = QuantizedArray(levels, qtype)
    if "residual" in addends:
        call.kwargs["residual"] = make.array(shape, residual_type)
    return call


ADDENDS = ["bias", "residual", "bias_residual", "neither"]


@family(
    dtype=["float32", "float16", "float64", "int8", "int64"],
    nonlinear_mode=["identity", "relu", "gelu", ("leaky_relu", 0.1)],
    addends=ADDENDS,
    shapes=list(SHAPES),
    **TRANSPOSES,
)
def matmul_layer(make, dtype, addends, nonlinear_mode, **options):
    is_float, is_wide = "float" in dtype, dtype == "int64"
    mode = nonlinear_mode if is_float or nonlinear_mode == "identity" else "relu"
    call = product(make, (dtype, dtype), nonlinear_mode=mode, **options).map_operands(narrowed)
    call = as_layer(make, call, addends, *[dtype if is_float else "int16"] * 2)
    return call._replace(may_sync=is_wide)


@family(
    out_dtype=[None, "quint8", "qint4", "float32"],
    nonlinear_mode=["identity", "relu", "relu6", "silu"],
    addends=ADDENDS,
    bias_type=[None, "float32"],
    per_channel=[False, True],
    shapes=["matrices", "row", "column", "broadcast"],
    **TRANSPOSES,
)
def matmul_quantized_layer(make, out_dtype, addends, bias_type, **options):
    call = product(make, ("quint8", "qint8"), out_dtype=make.type(out_dtype, 6), **options)
    call = as_layer(make, call, addends, bias_type, make.type("quint8", 3))
    return call._replace(may_sync=out_dtype is None)


@family(
    format=list(MATRIX_PACK), dtype=["float32", "int8", "quint8"], layer=[False, True], **TRANSPOSES
)
def matmul_packed(make, dtype, layer, **options):
    p = MATRIX_PACK[options["format"]]
    m, k, n = make.between(1, 4), make.between(1, 5), make.extent()
    a = make.array((k, m, p, p) if options["transpose_a"] else (m, k, p, p), dtype)
    b = make.array((n, k, p) if options["transpose_b"] else (k, n, p), dtype)
    call = Call("matmul", [a, b], options)
    is_layer = layer and dtype != "quint8"
    return as_layer(make, call, "bias_residual", dtype, dtype) if is_layer else call
