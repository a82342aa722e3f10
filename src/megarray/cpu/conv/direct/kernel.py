"""The outer loops of direct convolution: tiles, their planes and rows, and strips of those."""

from megarray.cpu.common.sliding import tiles
from megarray.cpu.conv.direct.method import Method
from megarray.cpu.conv.direct.sources import Columns, InPlace, Staged, Tile
from megarray.cpu.conv.direct.sums import Blocked, Outputs, Streamed
from megarray.cpu.epilogue import Ending
from megarray.cpu.jit import Lanes
from megarray.cpu.runtime import Call, traced


def _convolve_tile(tile: Tile, source: InPlace | Staged, sums: Blocked | Streamed) -> None:
    xp, call, method = sums.xp, sums.call, sums.method
    planes, height, width = call.integers("out_planes out_height out_width")
    pixel, advance = call.integers("out_pixel advance")
    block = tile.rows if method.streamed else method.height
    with xp.loop(0, planes) as o, xp.loop(0, tile.rows, block) as row:
        lead = xp.variable(tile.group * planes + o)
        top = ((tile.number * planes + o) * height + tile.y) * width * pixel + row * sums.out_step
        with source.strips(tile, row) as strip:
            channel, column = lead.value + strip.group * planes, tile.x * pixel + strip.at
            first = top + strip.group * (planes * height * width) + column
            sums(strip, Outputs(channel, first, column, tile.rows - row))
            if method.channels_last:
                moved = xp.where(channel + advance < pixel, channel, channel - pixel) + advance
                lead.value = xp.where(strip.room > method.given(sums.lanes), moved, 0)


@traced
def convolve(xp: Lanes, call: Call, method: Method, ending: Ending) -> None:
    kind = Columns if method.streamed else InPlace if method.in_place else Staged
    source = kind(xp, call, method)
    sums = (Streamed if method.streamed else Blocked)(xp, call, method, ending)
    groups, dilation = call.integers("groups row_dilation")
    full_series, most_rows = call.integers("full_series series_rows")
    with tiles(xp, call, 5) as (image, stack, series, band, chunk):
        series_rows = most_rows - xp.index(series.start >= full_series)
        rows = xp.minimum(band.count, series_rows - band.start)
        number, y = image.start * groups + stack.start, series.start + band.start * dilation
        tile = Tile(stack.start, number, stack.count, y, chunk.start, rows, chunk.count)
        if isinstance(source, Staged):
            source.stage(tile)
        _convolve_tile(tile, source, sums)
