"""``matmul``."""

from typing import Any

from megarray.arrays import Array, Shape
from megarray.dispatch import Operator, Role, as_operand, call, checked_output, shape_of
from megarray.dispatch.options import frozen
from megarray.layouts import permuted
from megarray.ops.conv import Nonlinearity
from megarray.plans.base import Spec
from megarray.plans.products import MatmulPlan
from megarray.tensors import torch_aware
from megarray.validation import checks
from megarray.validation.products import COMPUTE_MODES, activation_of, check_factors, product_fields

OP = "matmul"
PACKS = {"default": 1, "MK4": 4, "MK8": 8, "MK4_DOT": 4}


def _check_addends(shape: Shape, n: int, bias: Spec | None, residual: Spec | None) -> None:
    if bias is not None:
        lead = len(bias.shape) - 1
        if bias.shape != (*[1] * lead, n) or lead >= max(len(shape), 1):
            raise ValueError(
                f"{OP}: bias must have shape ({n},), one value for each column; got {bias.shape}. "
                f"An array of the result's shape, {shape}, goes in residual"
            )
    if residual is not None and residual.shape != shape:
        raise ValueError(
            f"{OP}: residual must have the result's shape, {shape}; got {residual.shape}"
        )


def _plan(
    transpose_a: Any,
    transpose_b: Any,
    compute_mode: Any,
    nonlinear_mode: Any,
    out_dtype: Any,
    a: Spec,
    b: Spec,
    bias: Spec | None = None,
    residual: Spec | None = None,
) -> MatmulPlan:
    checks.option(OP, "compute_mode", compute_mode, COMPUTE_MODES)
    activation = activation_of(OP, nonlinear_mode)
    check_factors(OP, ("inp1", "inp2"), a, b)
    for name, spec in ("inp1", a), ("inp2", b):
        if not spec.shape:
            raise ValueError(f"{OP}: {name} must have at least one axis, got a scalar")
    transpose_a = checks.flag(OP, "transpose_a", transpose_a) and len(a.shape) > 1
    transpose_b = checks.flag(OP, "transpose_b", transpose_b) and len(b.shape) > 1
    *a_batch, m, depth = a.shape if len(a.shape) > 1 else (1, *a.shape)
    *b_batch, b_depth, n = b.shape if len(b.shape) > 1 else (*b.shape, 1)
    m, depth = (depth, m) if transpose_a else (m, depth)
    b_depth, n = (n, b_depth) if transpose_b else (b_depth, n)
    if depth != b_depth:
        raise ValueError(
            f"{OP}: inp1 has {depth} columns and inp2 has {b_depth} rows, which must be equal; "
            f"got shapes {a.shape} and {b.shape}, transpose_a={transpose_a}, "
            f"transpose_b={transpose_b}"
        )
    axes = max(len(a_batch), len(b_batch))
    left, right = ((*[1] * (axes - len(own)), *own) for own in (a_batch, b_batch))
    # NumPy's own broadcasting would fix the sizes that PyTorch traces as symbols.
    if any(i != 1 and j != 1 and i != j for i, j in zip(left, right, strict=True)):
        raise ValueError(
            f"{OP}: the batch axes of inp1 and inp2 must broadcast, got {a.shape} and {b.shape}"
        )
    batch = tuple([j if i == 1 else i for i, j in zip(left, right, strict=True)])
    if b.scheme is not None and b.scheme.axis is not None:
        columns = len(b.shape) - (2 if transpose_b else 1)
        if len(b.shape) == 1 or b.scheme.axis % len(b.shape) != columns:
            raise ValueError(
                f"{OP}: inp2 must have one scale, or one for each column (axis {columns} of a "
                f"matrix); got axis={b.scheme.axis}"
            )
    shape = (*batch, *[m] * (len(a.shape) > 1), *[n] * (len(b.shape) > 1))
    _check_addends(shape, n, bias, residual)
    return MatmulPlan(
        out_shape=shape,
        **product_fields(
            OP, a, b, depth, out_dtype, len(shape) - 1, n, bias, False, residual, activation
        ),
        batch=batch,
        left_batch=left,
        right_batch=right,
        m=m,
        n=n,
        transpose_left=transpose_a,
        transpose_right=transpose_b,
    )


MATMUL = Operator(OP, ("inp1", Role("inp2", weight=True)), _plan)
# A bare product has an operator of its own, which spares small calls two operands.
ADDENDS = Role("bias", small=True, optional=True), Role("residual", optional=True)
LAYER = Operator(OP, (*MATMUL.roles, *ADDENDS), _plan)


def _packed(
    a: Array,
    b: Array,
    bias: Array,
    residual: Array,
    transpose_a: Any,
    transpose_b: Any,
    format: str,
    rest: Any,
    out: Array,
    device: Any,
) -> Array:
    """The MK formats, as a plain product between permutations."""
    transpose_a = checks.flag(OP, "transpose_a", frozen(OP, transpose_a))
    transpose_b = checks.flag(OP, "transpose_b", frozen(OP, transpose_b))
    out = checked_output(
        OP, out, [("inp1", a), ("inp2", b), ("bias", bias), ("residual", residual)]
    )
    a, b, p = as_operand(OP, "inp1", a), as_operand(OP, "inp2", b), PACKS[format]
    for name, x, inner in ("inp1", a, (p, p)), ("inp2", b, (p,)):
        if (shape := tuple(shape_of(OP, name, x)))[2:] != inner:
            raise ValueError(
                f"{OP}: {name} must have two axes and then {inner} for format {format}, "
                f"got shape {shape}"
            )
        checks.per_tensor(OP, name, x)
    m_outer, k_outer = (1, 0) if transpose_a else (0, 1)
    m_inner, k_inner = (2, 3) if format == "MK4_DOT" else (3, 2)
    m, n = a.shape[m_outer] * p, b.shape[0 if transpose_b else 1]
    a = permuted(a, (m_outer, m_inner, k_outer, k_inner), (m, a.shape[k_outer] * p))
    b = permuted(
        b, (1, 2, 0) if transpose_b else (0, 2, 1), (b.shape[1 if transpose_b else 0] * p, n)
    )
    if residual is not None:
        if (shape := tuple(shape_of(OP, "residual", residual))) != (m // p, n, p):
            raise ValueError(
                f"{OP}: residual must have the result's shape, {(m // p, n, p)}; got {shape}"
            )
        checks.per_tensor(OP, "residual", residual)
        residual = permuted(as_operand(OP, "residual", residual), (0, 2, 1), (m, n))
    options = False, False, *rest
    if bias is None and residual is None:
        plain = call(MATMUL, options, (a, b), None, device)
    else:
        plain = call(LAYER, options, (a, b, bias, residual), None, device)
    return permuted(plain, (0, 2, 1), (m // p, n, p), (m // p, p, n), out)


@torch_aware(LAYER)
def matmul(
    inp1: Array,
    inp2: Array,
    transpose_a: bool = False,
    transpose_b: bool = False,
    compute_mode: str = "default",
    *,
    bias: Array = None,
    residual: Array = None,
    nonlinear_mode: Nonlinearity = "identity",
    format: str = "default",
    out_dtype: Any = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The matrix product, with NumPy's batch broadcasting and 1-D operands.

    Floats are summed in float32 or wider. Integer products are exact: two 8-bit operands give
    int32 and wider ones int64. A result that does not fit is an ``OverflowError``; an integer
    ``out_dtype`` saturates instead, and a float one gets the true value. Two quantized operands
    give ``qint32`` at the product of their scales, or are rounded once to ``out_dtype``.
    ``inp2`` may be prepacked, and quantized per column. ``format`` may name MegEngine's packed
    layouts "MK4", "MK8" and "MK4_DOT".

    A whole linear layer is one call: ``f(inp1 @ inp2 + bias + residual)``. ``bias`` has one value
    for each column, ``residual`` the result's shape, and ``nonlinear_mode`` is as in ``conv2d``.

    >>> matmul(np.array([255, 255], np.uint8), np.array([127, 127], np.int8))
    array(64770, dtype=int32)
    """
    if format != "default" and (format := checks.option(OP, "format", format, PACKS)) != "default":
        rest = compute_mode, nonlinear_mode, out_dtype
        return _packed(
            inp1, inp2, bias, residual, transpose_a, transpose_b, format, rest, out, device
        )
    options = transpose_a, transpose_b, compute_mode, nonlinear_mode, out_dtype
    if bias is None and residual is None:
        return call(MATMUL, options, (inp1, inp2), out, device)
    return call(LAYER, options, (inp1, inp2, bias, residual), out, device)
