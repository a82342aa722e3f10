"""conv2d and matmul: sums of products, and the steps from the sum to the result."""

import math

import numpy as np

from tests.reference import runtimes
from tests.reference.layouts import (
    from_nchw,
    pack_product,
    to_nchw,
    unpack_matrices,
    unpack_weight,
)
from tests.reference.numbers import (
    EPS32,
    Quant,
    epsilon,
    exactly,
    fit,
    fit_qint32,
    is_float,
    promoted_type,
    read_type,
    real_values,
    rnd,
    saturate,
    unwrap,
    within,
)
from tests.reference.windows import sides, windows

ACTIVATIONS = {
    "identity": lambda v: v,
    "relu": lambda v: np.maximum(v, 0),
    "sigmoid": lambda v: 1 / (1 + np.exp(-v)),
    "h_swish": lambda v: v * np.clip(v + 3, 0, 6) / 6,
    "h_sigmoid": lambda v: np.clip(v + 3, 0, 6) / 6,
    "relu6": lambda v: np.clip(v, 0, 6),
    "clip": np.clip,
    "leaky_relu": lambda v, slope: np.where(v < 0, v * slope, v),
    "silu": lambda v: np.maximum(v, -1e9) / (1 + np.exp(-v)),
    "gelu": lambda v: np.maximum(v, -1e9) * np.vectorize(math.erfc, "d")(-v / 2**0.5) / 2,
    "tanh": np.tanh,
}
NUMPY_BORDERS = {
    "replicate": "edge",
    "reflect": "symmetric",
    "reflect_101": "reflect",
    "wrap": "wrap",
}
STEEPEST_SLOPE = 1.5  # of h_swish, at 3
WINDOW_ERROR = 2e-5  # of a float32 sum, relative to the norms of its filter and its window


def activated(values, nonlinear_mode):
    name, *parameters = [nonlinear_mode] if isinstance(nonlinear_mode, str) else nonlinear_mode
    return ACTIVATIONS[name.lower()](values, *parameters)


def largest(values):
    return max(-int(values.min(initial=0)), int(values.max(initial=0)))


def widen(a, b):
    """Return both operands as float64, or as integers less their zero points.

    Those are Python's wherever a sum of their products might pass int64.
    """
    operands = (x, _), (y, _) = unwrap(a), unwrap(b)
    if is_float(x.dtype) or is_float(y.dtype):
        return x.astype("float64"), y.astype("float64")
    if max(largest(x), 1) * max(largest(y), 1) * max(y.size, 1) >= 2**62:
        return x.astype(object), y.astype(object)
    return [v.astype("int64") - (quant.zero_point if quant else 0) for v, quant in operands]


def scale_product(a, b):
    """The float32 product of two scales, with one entry for each scale of `b`."""
    scales = unwrap(a)[1].scale.ravel() * unwrap(b)[1].scale.ravel()
    return scales.astype("float32").astype("float64")


def integer_result(acc, a, b, out_dtype):
    if out_dtype is None:
        narrow = unwrap(a)[0].itemsize == unwrap(b)[0].itemsize == 1
        return exactly(fit(acc, "int32" if narrow else "int64"))
    target = np.dtype(out_dtype)
    if is_float(target):
        real = acc.astype("float64")
        return within(real, epsilon(target) * np.abs(real), target)
    return exactly(saturate(acc.astype(object), target))


def real_result(terms, error, eps, activation, target):
    """Add up `terms`, the first of which is off by `error`, then activate and convert."""
    error = error + 2 * eps * sum(np.abs(term) for term in terms)
    result = activated(sum(terms), activation)
    if activation not in ("identity", "relu"):
        error = STEEPEST_SLOPE * error + 4 * eps * (1 + np.abs(result))
    return within(result, error, target)


def layer_result(
    acc, error, inp, weight, per_channel, bias, residual, activation, out_dtype, kernel="conv"
):
    """The steps after sums that are off by `error`. `per_channel` lines a vector up with them."""
    activation = activation.lower() if isinstance(activation, str) else activation
    addends = [term for term in (bias, residual) if term is not None]
    if is_float(acc.dtype):
        promoted = promoted_type(unwrap(inp)[0], unwrap(weight)[0])
        terms = [acc, *(per_channel(real_values(term)) for term in addends)]
        target = np.dtype(promoted if out_dtype is None else out_dtype)
        return real_result(terms, error, epsilon(promoted), activation, target)
    if unwrap(inp)[1] is None:
        total = acc + sum(per_channel(unwrap(term)[0].astype(object)) for term in addends)
        total = np.asarray(activated(total, activation), object if addends else acc.dtype)
        return integer_result(total, inp, weight, out_dtype)

    scale = per_channel(scale_product(inp, weight))
    if hasattr(bias, "qtype"):
        acc = acc + per_channel(unwrap(addends.pop(0))[0])
    if runtimes.is_runtime(out_dtype):
        scales = unwrap(inp)[1].scale.item(), per_channel(unwrap(weight)[1].scale.ravel())
        return runtimes.product(acc, *scales, read_type(out_dtype, acc.ndim), activation, kernel)
    if out_dtype is None and not addends and activation in ("identity", "relu"):
        return fit_qint32(activated(acc, activation), scale)
    target = Quant("qint32", scale) if out_dtype is None else read_type(out_dtype, acc.ndim)
    terms = [acc * scale, *(per_channel(real_values(term)) for term in addends)]
    if out_dtype is None:
        fit(np.nan_to_num(rnd(activated(sum(terms), activation) / scale)), "int32")
    return real_result(terms, 0, EPS32, activation, target)


@np.errstate(invalid="ignore", over="ignore")
def matmul(
    inp1,
    inp2,
    transpose_a=False,
    transpose_b=False,
    compute_mode="default",
    *,
    bias=None,
    residual=None,
    nonlinear_mode="identity",
    format="default",
    out_dtype=None,
):
    a, b = widen(inp1, inp2)
    format = format.upper()
    if format == "DEFAULT":
        a = a.mT if transpose_a and a.ndim > 1 else a
        b = b.mT if transpose_b and b.ndim > 1 else b
    else:
        a, b = unpack_matrices(a, b, format, transpose_a, transpose_b)

    def product(a, b):
        return np.asarray(a @ b, a.dtype) if format == "DEFAULT" else pack_product(a @ b, format)

    def per_channel(v):
        if v.size == 1 or v.shape == acc.shape:
            return v.reshape(()) if v.size == 1 else v
        return v.reshape(-1) if format == "DEFAULT" else v.reshape(-1, 1)

    acc, error = product(a, b), 0
    if is_float(a.dtype):
        promoted = promoted_type(unwrap(inp1)[0], unwrap(inp2)[0])
        error = (4 + a.shape[-1] ** 0.5) * epsilon(promoted) * product(np.abs(a), np.abs(b))
        if bias is None and residual is None and nonlinear_mode == "identity":
            return within(acc, error, np.dtype(promoted if out_dtype is None else out_dtype))
    ending = bias, residual, nonlinear_mode, out_dtype
    kernel = "batch_matmul" if b.ndim > 2 else "fully_connected"
    return layer_result(acc, error, inp1, inp2, per_channel, *ending, kernel)


@np.errstate(invalid="ignore", over="ignore")
def conv2d(
    inp,
    weight,
    bias=None,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    conv_mode="cross_correlation",
    compute_mode="default",
    *,
    border_mode="constant",
    nonlinear_mode="identity",
    residual=None,
    format="NCHW",
    out_dtype=None,
):
    format = format.upper()
    x, w = widen(inp, weight)
    x = to_nchw(x, format)
    w = unpack_weight(w, format, groups, x.shape[1])
    if conv_mode.lower() == "convolution":
        w = w[..., ::-1, ::-1]
    if border_mode.lower() != "constant":
        widths = sides(x.shape[2:], w.shape[3:], padding, stride, dilation)
        x, padding = np.pad(x, [(0, 0), (0, 0), *widths], NUMPY_BORDERS[border_mode.lower()]), 0

    def correlate(x, w):
        patches = windows(x, w.shape[3:], padding, stride, dilation)
        n, _, oh, ow, kh, kw = patches.shape
        grouped = patches.reshape(n, groups, w.shape[2], oh, ow, kh, kw)
        sums = np.einsum("ngcyxij,gocij->ngoyx", grouped, w)
        return from_nchw(sums.reshape(n, groups * w.shape[1], oh, ow), format)

    def norm_products():
        """Each output's filter norm times its window norm. `hypot` cannot overflow on the way."""
        n, _, *size = x.shape
        pixels = np.hypot.reduce(x.reshape(n, groups, w.shape[2], *size), axis=2)
        patches = windows(pixels, w.shape[3:], padding, stride, dilation)
        filters = np.hypot.reduce(w, axis=(2, 3, 4))
        both = np.hypot.reduce(patches, axis=(4, 5))[:, :, None] * filters[..., None, None]
        return from_nchw(both.reshape(n, groups * w.shape[1], *both.shape[3:]), format)

    def per_channel(v):
        if v.size == 1:
            return v.reshape(())
        return from_nchw(v.reshape(1, -1, 1, 1), format) if v.ndim == 1 else v

    acc, error = correlate(x, w), 0
    if is_float(x.dtype):
        eps = epsilon(promoted_type(unwrap(inp)[0], unwrap(weight)[0]))
        peak = np.nan_to_num(correlate(np.abs(x), np.abs(w)), posinf=0).max(initial=0)
        error = np.fmin(WINDOW_ERROR * eps / EPS32 * norm_products(), 64 * eps * peak)
    ending = bias, residual, nonlinear_mode, out_dtype
    return layer_result(acc, error, inp, weight, per_channel, *ending)


def conv1d(inp, weight, bias=None, stride=1, padding=0, dilation=1, *, format="NCL", **options):
    """The layer on images of one column, where megarray has one row."""
    axis = format.upper().index("L") + 1

    def as_images(x):
        return x[(*[slice(None)] * axis, None)] if x is not None and len(x.shape) == 3 else x

    options["residual"] = as_images(options.get("residual"))
    options["format"] = {2: "NHWC", 3: "NCHW"}[axis]
    geometry = (stride, 1), padding if isinstance(padding, str) else (padding, 0), (dilation, 1)
    result = conv2d(*map(as_images, (inp, weight, bias)), *geometry, **options)
    if quant := result.quant:
        scale, zero = (x.squeeze(axis) if np.ndim(x) == 4 else x for x in quant[1:3])
        result = result._replace(quant=quant._replace(scale=scale, zero_point=zero))
    return result.map(lambda x: x.squeeze(axis))


@np.errstate(invalid="ignore", over="ignore")
def add(a, b, *, nonlinear_mode="identity", out_dtype):
    target = read_type(out_dtype, a.ndim)
    if runtimes.is_runtime(target):
        return runtimes.add(*unwrap(a), *unwrap(b), target, nonlinear_mode)
    return real_result([real_values(a), real_values(b)], 0, EPS32, nonlinear_mode, target)
