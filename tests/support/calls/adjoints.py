import numpy as np

from megarray import QuantizedArray
from tests.reference.adjoints import result_size, swapped_weight
from tests.reference.layouts import from_nchw
from tests.reference.windows import pair, windows
from tests.support.calls.family import Call, family
from tests.support.calls.products import accumulator_bias, addend, filter_counts, with_addends
from tests.support.calls.warp import images
from tests.support.calls.windows import image_size

WINDOW = {
    "format": ["NCHW", "NHWC"],
    "grouping": ["dense", "few_channels", "grouped", "depthwise"],
    "kernel_size": [1, 3, (2, 5), 4],
    "stride": [1, 2, (4, 3)],
    "padding": [0, 1, ((0, 2), (3, 1)), "same"],
    "dilation": [1, (2, 3)],
}
LAYER = {"bias": [None, "flat", "full"], "residual": [False, True], "has_extra": [False, True]}


def transposed(make, types, format, grouping, kernel_size, has_extra, per_channel=False, **options):
    """Return a call without bias and residual, whose results are near 1, and its NCHW shape."""
    groups, outputs, inputs = filter_counts(make, grouping, format)
    kernel, stride, padding = pair(kernel_size), options["stride"], options["padding"]
    extra = [has_extra * (s - 1) for s in pair(stride)]
    size = [make.extent() // 2 + 1, make.extent()]
    while min(out := result_size(size, kernel, stride, padding, extra, options["dilation"])) < 1:
        size = [n + 1 for n in size]
    if padding == "same" and has_extra:
        out = options["output_size"] = [n - less for n, less in zip(out, extra, strict=True)]
    elif padding != "same":
        options["output_padding"] = extra
    count, span = make.between(1, 2), 6 / (inputs * np.prod(kernel)) ** 0.5
    inp = images(make, count, groups * inputs, size, make.type(types[0], 2), format)
    shape = from_nchw(np.empty((groups * inputs, outputs, *kernel)), format).shape
    if not per_channel and make.between(0, 1):
        shape = (groups, inputs, *shape[1:])
    weight = make.array(shape, make.type(types[1], span))
    if per_channel:
        axis = 0 if grouping == "depthwise" else format.index("C")
        qtype = make.type_per_channel(types[1], span, shape[axis], axis=axis)
        weight = QuantizedArray(weight.values, qtype)
    options.update(groups=groups, format=format)
    return Call("conv_transpose2d", [inp, weight], options), (count, groups * outputs, *out)


@family(
    types=[
        ("float32", "float32", None),
        ("float16", "float16", None),
        ("float64", "float32", None),
        ("uint8", "int8", None),
        ("int16", "int16", "float32"),
    ],
    nonlinear_mode=["identity", "relu"],
    **WINDOW,
    **LAYER,
)
def conv_transposed(make, types, bias, residual, **options):
    call, shape = transposed(make, types, out_dtype=make.type(types[2], 1), **options)
    return with_addends(make, call, shape, bias, residual, types[1])


@family(
    types=[("quint8", "qint8"), ("qint8", "quint8"), ("quint4", "qint4")],
    out_dtype=[None, "quint8", "float32"],
    per_channel=[False, True],
    float_bias=[False, True],
    nonlinear_mode=["identity", "relu", "h_swish", ("clip", -0.7, 1.3)],
    **WINDOW,
    **LAYER,
)
def conv_quantized_transposed(make, out_dtype, float_bias, bias, residual, **options):
    call, shape = transposed(make, out_dtype=make.type(out_dtype, 6), **options)
    format, (inp, weight) = options["format"], call.args
    if bias and float_bias:
        call.kwargs["bias"] = addend(make, bias, shape, "float32", format)
    elif bias:
        forward = call._replace(args=[inp, swapped_weight(weight, format, call.kwargs["groups"])])
        call.kwargs["bias"] = accumulator_bias(make, forward, bias, shape)
    if residual:
        qtype = make.type(options["types"][0], 3)
        call.kwargs["residual"] = addend(make, "full", shape, qtype, format)
    is_float_work = bias or residual or options["nonlinear_mode"] not in ("identity", "relu")
    return call._replace(may_sync=out_dtype is None and bool(is_float_work))


@family(
    types=[
        ("float32", "float32", None),
        ("float16", "float16", "float32"),
        ("float64", "float64", None),
        ("uint8", "float32", None),
    ],
    **WINDOW,
)
def weight_grad(make, types, format, grouping, **options):
    groups, outputs, inputs = filter_counts(make, grouping, format)
    size = image_size(make, options["kernel_size"], options["dilation"])
    out = windows(np.empty((0, 0, *size)), **options).shape[2:4]
    count = make.between(1, 3)
    inp = images(make, count, groups * inputs, size, np.dtype(types[0]), format)
    grad = images(make, count, groups * outputs, out, np.dtype(types[1]), format)
    options.update(groups=groups, format=format, out_dtype=make.type(types[2], 1))
    return Call("conv2d_weight_grad", [inp, grad], options)
