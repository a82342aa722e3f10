"""``im2col``, ``sliding_window`` and ``col2im``."""

from functools import partial
from typing import Any

from megarray.arrays import INT64, UINT64, Array
from megarray.dispatch import Operator, call
from megarray.plans.base import Spec
from megarray.plans.windows import FoldPlan, WindowsPlan
from megarray.tensors import torch_aware
from megarray.validation import checks

Pair = int | tuple[int, int]
Padding = int | str | tuple[Pair, Pair]


def _plan_windows(
    op: str, kernel_size: Any, padding: Any, stride: Any, dilation: Any, inp: Spec
) -> WindowsPlan:
    n, c, *size = checks.image_sizes(op, "inp", inp, "NCHW")
    checks.per_tensor(op, "inp", inp)
    rows, cols = checks.window_axes(op, tuple(size), kernel_size, stride, padding, dilation)
    shape: tuple[int, ...] = (n, c, rows.outputs, cols.outputs, rows.kernel, cols.kernel)
    if op == "im2col":
        shape = (n, c * rows.kernel * cols.kernel, rows.outputs * cols.outputs)
    return WindowsPlan(shape, inp.element, n, c, rows, cols, taps_first=op == "im2col")


def _plan_fold(
    output_size: Any, kernel_size: Any, padding: Any, stride: Any, dilation: Any, columns: Spec
) -> FoldPlan:
    op, dtype = "col2im", columns.dtype
    checks.unquantized(op, "cols", columns)
    size = checks.pair(op, "output_size", output_size, 0)
    rows, cols = checks.window_axes(op, size, kernel_size, stride, padding, dilation)
    taps, windows = rows.kernel * cols.kernel, rows.outputs * cols.outputs
    if len(columns.shape) != 3 or columns.shape[1] % taps or columns.shape[2] != windows:
        raise ValueError(
            f"{op}: cols must have shape (N, C * {taps}, {windows}) for output_size {size} and "
            f"this kernel, padding, stride and dilation; got {columns.shape}"
        )
    n, c = columns.shape[0], columns.shape[1] // taps
    out_dtype = {"i": INT64, "u": UINT64}.get(dtype.kind, dtype)
    return FoldPlan((n, c, *size), out_dtype, n, c, rows, cols, dtype)


IM2COL = Operator("im2col", ("inp",), partial(_plan_windows, "im2col"))
SLIDING_WINDOW = Operator("sliding_window", ("inp",), partial(_plan_windows, "sliding_window"))
COL2IM = Operator("col2im", ("cols",), _plan_fold)


@torch_aware(IM2COL)
def im2col(
    inp: Array,
    kernel_size: Pair,
    padding: Padding = 0,
    stride: Pair = 1,
    dilation: Pair = 1,
    *,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """Lay out each window of NCHW images as a column: (N, C * KH * KW, OH * OW).

    The type is kept. Padding is zero, or the zero point of a quantized input.

    >>> im2col(np.arange(6).reshape(1, 1, 2, 3), 2)[0].T
    array([[0, 1, 3, 4],
           [1, 2, 4, 5]])
    """
    return call(IM2COL, (kernel_size, padding, stride, dilation), (inp,), out, device)


@torch_aware(SLIDING_WINDOW)
def sliding_window(
    inp: Array,
    kernel_size: Pair,
    padding: Padding = 0,
    stride: Pair = 1,
    dilation: Pair = 1,
    *,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """Copy out each window of NCHW images: (N, C, OH, OW, KH, KW).

    The type is kept. Padding is zero, or the zero point of a quantized input.

    >>> sliding_window(np.zeros((1, 3, 8, 8)), 4, stride=2).shape
    (1, 3, 3, 3, 4, 4)
    """
    return call(SLIDING_WINDOW, (kernel_size, padding, stride, dilation), (inp,), out, device)


@torch_aware(COL2IM)
def col2im(
    cols: Array,
    output_size: Pair,
    kernel_size: Pair,
    padding: Padding = 0,
    stride: Pair = 1,
    dilation: Pair = 1,
    *,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """Add columns back into NCHW images of ``output_size``: the adjoint of ``im2col``.

    Floats keep their type. Integers are summed as int64 or uint64, as in ``sum``: a sum that
    does not fit is an ``OverflowError``.

    >>> col2im(np.ones((1, 4, 2)), (2, 3), 2)[0, 0]
    array([[1., 2., 1.],
           [1., 2., 1.]])
    """
    return call(COL2IM, (output_size, kernel_size, padding, stride, dilation), (cols,), out, device)
