"""The blocks and buffers of Winograd's kernel."""

from megarray.arrays import FLOAT32
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.conv.winograd.filters import ARITHMETIC, SIZE, Filters
from megarray.cpu.conv.winograd.guard import measure_tiles
from megarray.cpu.conv.winograd.kernel import Routines, TileAxis, WinogradBuffers, WinogradParams
from megarray.cpu.conv.winograd.transforms import transform_inputs, transform_outputs
from megarray.cpu.gemm.microkernel import MAX_MR, WHOLE_TILES
from megarray.cpu.gemm.packing import transposer
from megarray.cpu.gemm.patches import cut_pixels
from megarray.cpu.gemm.staging import StageVariant, stage
from megarray.cpu.gemm.writing import write_params
from megarray.cpu.runtime import lay_out
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.products import ConvPlan
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div, even_part, round_up

LONGEST_SEGMENT = 8  # So many tiles of NHWC stay in the first-level cache.
REDONE_PIXELS = 48


def _tile_axis(axis: WindowAxis, tile: int, redone: int) -> TileAxis[int]:
    tiles, blocks = ceil_div(axis.outputs, tile), ceil_div(axis.outputs, redone)
    return TileAxis(axis.size, axis.before, axis.outputs, tiles, redone, blocks)


def _block_tiles(tiles: int, across: int, each_bytes: int, parts: int) -> int:
    """The tiles of a block: whole rows of ``across`` if those fit, and else an even number."""
    most = min(7 * current_tuning().caches.l2 // 16 // each_bytes, tiles // parts)
    most = max(most, WHOLE_TILES)
    return even_part(tiles, most, across if across <= most else 2)


def lay_out_tiles(
    plan: ConvPlan, tile: int, filters: Filters, threads: int
) -> tuple[WinogradParams[int], int]:
    """The kernel's parameters, and its bytes of scratch."""
    # What is redone lies within one image, so that no other image's bits depend on it.
    _, *redone = cut_pixels((1, plan.rows.outputs, plan.cols.outputs), REDONE_PIXELS)
    rows, cols = _tile_axis(plan.rows, tile, redone[0]), _tile_axis(plan.cols, tile, redone[1])
    target, panels, planar = current_target(), filters.params.panels, plan.format == "NCHW"
    tiles, points = plan.batch * rows.tiles * cols.tiles, (tile + 2) ** 2
    tile_bytes = round_up(plan.in_channels * SIZE, target.vector_bytes)
    parts = ceil_div(4 * threads - 3, panels.panels)
    each_bytes = points * (tile_bytes + panels.pitch)
    block = _block_tiles(tiles, cols.tiles if planar else 2, each_bytes, parts)
    segment = min(cols.tiles, block if planar else LONGEST_SEGMENT)
    pixel = tile_bytes if planar else plan.in_channels * SIZE
    row = odd_lines((segment * tile + 2) * pixel)
    staged = (tile + 2) * row + target.lanes(FLOAT32) * pixel  # Transposing writes whole squares.
    input_point, sum_point = (
        odd_lines(block * tile_bytes),
        odd_lines((block + MAX_MR) * panels.pitch),
    )
    sizes = WinogradBuffers(
        row_offsets=8 * block,
        word_offsets=8 * filters.params.kc,
        allowances=SIZE * block,
        pixels=max(staged, segment * tile**2 * panels.pitch),
        inputs=points * input_point,
        sums=points * sum_point,
        taps=filters.tap_bytes,
        filters=filters.params.chunk_bytes,
    )
    (buffers, scratch), dtype = lay_out(sizes), plan.left.dtype
    return WinogradParams(
        tile=tile,
        tiles=tiles,
        block_tiles=block,
        segment_tiles=segment,
        rows=rows,
        cols=cols,
        itemsize=dtype.itemsize,
        image_bytes=plan.in_channels * rows.size * cols.size * dtype.itemsize,
        staged_pixel_bytes=pixel,
        staged_row_bytes=row,
        tile_bytes=tile_bytes,
        input_point_bytes=input_point,
        sum_point_bytes=sum_point,
        filters=filters.params,
        out=write_params(FLOAT32, plan.out_channels, rows.outputs * cols.outputs, planar),
        routines=Routines(
            stage=transposer(dtype)
            if planar
            else stage.address(StageVariant(ARITHMETIC, dtype, 1)),
            measure_tiles=measure_tiles.address(tile),
            transform_inputs=transform_inputs.address(tile),
            transform_outputs=transform_outputs.address(tile),
        ),
        buffers=buffers,
        is_packed=0,
    ), scratch
