"""Staging planes whose rows are so short that starting each one would be most of the work."""

from megarray.cpu.gemm.arithmetic import converted
from megarray.cpu.gemm.staging import StageVariant, stage
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.routines import Routine
from megarray.cpu.targets import current_target

MAX_VECTORS = 4


@Routine
def stage_strips(
    xp: Lanes,
    variant: StageVariant,
    *,
    out: Pointer,
    out_row: Value,
    out_plane: Value,
    image: Pointer,
    planes: Value,
    group_planes: Value,
    height: Value,
    width: Value,
    top: Value,
    step: Value,
    left: Value,
    rows: Value,
    cols: Value,
    zero: Value,
) -> None:
    """``stage``, a strip of one register at a time. The last goes first, as it overruns rows."""
    arithmetic, dtype, _ = variant
    lanes, stored_zero = xp.lanes(arithmetic.left), xp.astype(zero, dtype)
    fill, last = xp.splat(stored_zero, lanes), (cols - 1) // lanes * lanes
    with xp.loop(0, planes) as plane, xp.loop(0, cols, lanes) as back:
        x = left + last - back
        inside = opaque(xp.lanes_between(-x, width - x, lanes))
        source = xp.variable(image.view(dtype) + ((plane * height + top) * width + x))
        line = xp.variable((out + plane * out_plane).view(arithmetic.left) + (last - back))
        with xp.loop(top, top + rows * step, step) as y:
            stored = xp.variable(fill)
            with xp.when(y.view(xp.uint64) < height.view(xp.uint64), likely=True):
                source.value.prefetch(height * width)
                stored.value = source.value.load_where(inside, fill)
            line.value.store(0, converted(xp, stored.value, arithmetic.left, stored_zero))
            source.value, line.value = source.value + step * width, line.value.skip(out_row)


def planar_stage(variant: StageVariant, cols: int) -> int:
    """The quickest routine that stages rows of at most so many ``cols``."""
    target = current_target()
    is_narrow = cols <= MAX_VECTORS * target.lanes(variant.arithmetic.left)
    suits = variant.together == 1 and target.masks(variant.dtype.itemsize)
    return (stage_strips if is_narrow and suits else stage).address(variant)
