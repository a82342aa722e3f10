"""The outer loops of direct convolution: tiles, their planes and rows, and strips of those."""

from megarray.cpu.conv.direct.params import DirectParams
from megarray.cpu.conv.direct.sources import ColumnSource, InPlaceSource, OutTile, Staged
from megarray.cpu.conv.direct.sums import Blocked, Outputs, Streamed
from megarray.cpu.conv.direct.variant import DirectVariant
from megarray.cpu.epilogue import EpilogueSpec
from megarray.cpu.jit import Lanes, Value, preload
from megarray.cpu.runtime import Call, program


def _convolve_tile(tile: OutTile, source: InPlaceSource | Staged, sums: Blocked | Streamed) -> None:
    xp, p, variant = sums.xp, sums.p, sums.variant
    planes, height, width = preload(
        (p.sizes.out_planes, p.image.rows.outputs, p.image.cols.outputs)
    )
    pixel, advance = preload((p.sizes.out_pixel, p.advance))
    block = tile.rows if variant.streamed else variant.height
    with xp.loop(0, planes) as o, xp.loop(0, tile.rows, block) as row:
        lead = xp.variable(tile.group * planes + o)
        top = ((tile.number * planes + o) * height + tile.y) * width * pixel + row * sums.out_step
        with source.strips(tile, row) as strip:
            channel, column = lead.value + strip.group * planes, tile.x * pixel + strip.at
            first = top + strip.group * (planes * height * width) + column
            sums(strip, Outputs(channel, first, column, tile.rows - row))
            if variant.channels_last:
                moved = xp.where(channel + advance < pixel, channel, channel - pixel) + advance
                lead.value = xp.where(strip.room > variant.given(sums.lanes), moved, 0)


@program(DirectParams[int])
def convolve(
    xp: Lanes, call: Call, p: DirectParams[Value], variant: DirectVariant, spec: EpilogueSpec
) -> None:
    kind = ColumnSource if variant.streamed else InPlaceSource if variant.in_place else Staged
    source = kind(xp, call, p, variant)
    sums = (Streamed if variant.streamed else Blocked)(xp, call, p, variant, spec)
    groups, dilation = preload((p.sizes.groups, p.image.rows.dilation))
    full_series, most_rows = preload((p.full_series, p.sizes.series_rows))
    with call.boxes(5) as (image, stack, series, band, chunk):
        series_rows = most_rows - xp.index(series.start >= full_series)
        rows = xp.minimum(band.count, series_rows - band.start)
        number, y = image.start * groups + stack.start, series.start + band.start * dilation
        tile = OutTile(stack.start, number, stack.count, y, chunk.start, rows, chunk.count)
        if isinstance(source, Staged):
            source.stage(tile)
        _convolve_tile(tile, source, sums)
