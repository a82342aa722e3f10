"""``dct_channel_select`` and its inverse."""

from itertools import pairwise
from typing import Any

from megarray.arrays import FLOAT32, FLOAT64, Array, is_float
from megarray.dispatch import Operator, call, checked_output, shape_of
from megarray.layouts import relaid
from megarray.ops.quantization import dequantize
from megarray.plans.base import Spec
from megarray.plans.dct import DctPlan, InverseDctPlan
from megarray.quantized import QScheme, QuantizedArray
from megarray.tensors import torch_aware
from megarray.validation import checks, runtimes

PACKS = {"NCHW": 1, "NCHW4": 4}
MAX_BLOCK = 4096

Selection = tuple[tuple[int, ...], ...] | None


def _block(op: str, block_size: Any) -> int:
    block = checks.integer(op, "block_size", block_size, 1)
    if block > MAX_BLOCK:
        raise ValueError(f"{op}: block_size must be at most {MAX_BLOCK}, got {block}")
    return block


def _selection(op: str, offsets: Any, numbers: Any, block: int, channels: int | None) -> Selection:
    """Each image channel's coefficient numbers, or None for no mask."""
    if (offsets, numbers) in ((None, None), ((), ())):
        return None
    for name, mask in ("mask_offset", offsets), ("mask_val", numbers):
        if not isinstance(mask, tuple) or not all(isinstance(entry, int) for entry in mask):
            raise ValueError(
                f"{op}: {name} must be a vector of integers (give both masks or neither), "
                f"got {mask!r}"
            )
    if channels is not None and len(offsets) != channels + 1:
        raise ValueError(
            f"{op}: mask_offset must have {channels + 1} entries for {channels} channels, "
            f"got {len(offsets)}"
        )
    if offsets[:1] != (0,) or offsets[-1] != len(numbers) or list(offsets) != sorted(offsets):
        raise ValueError(
            f"{op}: mask_offset must start at 0, never fall, and end at len(mask_val) = "
            f"{len(numbers)}; got {list(offsets)}"
        )
    if not all(0 <= number < block**2 for number in numbers):
        raise ValueError(
            f"{op}: mask_val must be from 0 to {block**2 - 1} for block_size={block}, "
            f"got {min(numbers)} to {max(numbers)}"
        )
    return tuple(numbers[start:stop] for start, stop in pairwise(offsets))


def _is_bool(dtype: Any) -> bool:
    return dtype.kind == "b" if hasattr(dtype, "kind") else str(dtype).endswith(".bool")


def _refuse_switches(op: str, mask_val: Any) -> None:
    """Refuse booleans, which the planner cannot: the plan cache takes them for 0 and 1."""
    first = mask_val[0] if isinstance(mask_val, (list, tuple)) and mask_val else mask_val
    if type(first) is bool or (hasattr(first, "dtype") and _is_bool(first.dtype)):
        raise ValueError(
            f"{op}: mask_val must list coefficient numbers, got booleans; pass np.flatnonzero of it"
        )


def _plan(
    offsets: Any, numbers: Any, block_size: Any, format: Any, out_dtype: Any, inp: Spec
) -> DctPlan:
    op = "dct_channel_select"
    n, channels, height, width = checks.image_sizes(op, "inp", inp, "NCHW")
    if inp.scheme is not None or inp.dtype.name not in ("uint8", *checks.FLOATS):
        raise TypeError(f"{op}: inp must be uint8, {checks.FLOAT_NAMES}, got {inp.element}")
    block, pack = _block(op, block_size), PACKS[checks.option(op, "format", format, PACKS)]
    if height % block or width % block:
        raise ValueError(
            f"{op}: inp has shape {inp.shape}, but H and W must be multiples of block_size="
            f"{block}; pad the image to {height + -height % block} x {width + -width % block}"
        )
    selection = _selection(op, offsets, numbers, block, channels)
    outputs = channels * block**2 if selection is None else len(numbers)
    if outputs % pack:
        raise ValueError(
            f"{op}: format NCHW4 needs a multiple of 4 coefficients, got {outputs}; "
            f"change mask_val or use NCHW"
        )
    out = FLOAT64 if inp.dtype == FLOAT64 else FLOAT32
    out_type = out if out_dtype is None else checks.result_type(op, out_dtype)
    if not isinstance(out_type, QScheme) and not is_float(out_type):
        raise TypeError(f"{op}: out_dtype must be a float or quantized type, got {out_type}")
    runtimes.refuse(op, out_type)
    grid = (height // block, width // block)
    shape = (n, outputs // pack, *grid, *[pack] * (pack > 1))
    return DctPlan(shape, out_type, inp.dtype, n, channels, *grid, block, selection, pack)


def _plan_inverse(offsets: Any, numbers: Any, block_size: Any, inp: Spec) -> InverseDctPlan:
    op = "idct_channel_select"
    n, given, rows, cols = checks.image_sizes(op, "coefficients", inp, "NCHW")
    checks.numeric(op, "coefficients", inp)
    block = _block(op, block_size)
    selection = _selection(op, offsets, numbers, block, None)
    if given % block**2 if selection is None else given != len(numbers):
        wanted = (
            f"a multiple of {block**2}" if selection is None else f"len(mask_val) = {len(numbers)}"
        )
        raise ValueError(f"{op}: coefficients must have {wanted} channels, got {given}")
    channels = given // block**2 if selection is None else len(selection)
    shape, out = (
        (n, channels, rows * block, cols * block),
        FLOAT64 if inp.dtype == FLOAT64 else FLOAT32,
    )
    return InverseDctPlan(shape, out, inp.dtype, n, channels, rows, cols, block, selection)


DCT = Operator("dct_channel_select", ("inp",), _plan)
IDCT = Operator("idct_channel_select", ("coefficients",), _plan_inverse)


@torch_aware(DCT)
def dct_channel_select(
    inp: Array,
    mask_offset: Any = None,
    mask_val: Any = None,
    block_size: int = 8,
    *,
    format: str = "NCHW",
    out_dtype: Any = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The orthonormal DCT-II of each block of NCHW images, with coefficients as channels.

    ``inp`` is uint8 or float; no level shift is applied. With b = ``block_size``, the result is
    float32 (N, C*b*b, H/b, W/b), and coefficient ``u*b + v`` has vertical frequency u. With a mask,
    image channel c gives only ``mask_val[mask_offset[c]:mask_offset[c + 1]]``, in that order.
    ``format="NCHW4"`` and a quantized ``out_dtype`` are applied in the same pass.

    >>> dct_channel_select(np.ones((1, 1, 8, 16), np.uint8), [0, 1], [0]).round(4)
    array([[[[8., 8.]]]], dtype=float32)
    """
    if mask_val is not None:
        _refuse_switches(DCT.name, mask_val)
    return call(DCT, (mask_offset, mask_val, block_size, format, out_dtype), (inp,), out, device)


@torch_aware(IDCT)
def idct_channel_select(
    coefficients: Array,
    mask_offset: Any = None,
    mask_val: Any = None,
    block_size: int = 8,
    *,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The float NCHW images behind the result of ``dct_channel_select``, given the same mask.

    Coefficients that the mask leaves out count as 0. If the mask repeats a coefficient, its first
    occurrence is used. Quantized and NCHW4 coefficients are accepted.

    >>> idct_channel_select(np.full((1, 1, 1, 1), 2.0), [0, 1], [0], block_size=2)[0, 0].round(6)
    array([[1., 1.],
           [1., 1.]])
    """
    if mask_val is not None:
        _refuse_switches(IDCT.name, mask_val)
    out = checked_output(IDCT.name, out, [("coefficients", coefficients)])
    if isinstance(coefficients, QuantizedArray):
        coefficients = dequantize(coefficients, device=device)
    if len(shape_of(IDCT.name, "coefficients", coefficients)) == 5:
        coefficients = relaid(IDCT.name, "coefficients", coefficients, "NCHW4", "NCHW", device)
    return call(IDCT, (mask_offset, mask_val, block_size), (coefficients,), out, device)
