"""The loop nest of a filtered resize."""

from contextlib import nullcontext
from typing import Generic, NamedTuple

from megarray.arrays import FLOAT32, INT32, DType
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.params import record_at, word_count
from megarray.cpu.runtime import Call, program
from megarray.cpu.sample.separable.horizontal import (
    bundle_of,
    filter_columns,
    prepare_columns,
)
from megarray.cpu.sample.separable.output import (
    OutputVariant,
    Result,
    finished,
    place_of,
    word_type,
    write_columns,
)
from megarray.cpu.sample.separable.planes import MOST_CHUNKS, Runs, chunk_elements
from megarray.cpu.sample.separable.staging import readable
from megarray.cpu.sample.separable.survey import runs_word
from megarray.cpu.sample.separable.taps import Taps
from megarray.cpu.sample.separable.tiles import CONSTANTS, OUT, Tile, tiles
from megarray.cpu.sample.separable.vertical import (
    filter_rows,
    prepare_rows,
)
from megarray.cpu.sample.separable.weights import AxisMap, fill_table
from megarray.cpu.targets.packs import packed_words


class Buffers(NamedTuple, Generic[Int]):
    """A component's places in the scratch."""

    row_taps: Int
    sweep: Int
    column_taps: Int
    rings: Int


class Scratch(NamedTuple, Generic[Int]):
    components: tuple[Buffers[Int], Buffers[Int]]
    staging: Int
    columns: Int


class KernelParams(NamedTuple, Generic[Int]):
    result: Result[Int]
    scratch: Scratch[Int]
    # These are routines. Each component has one for its tables down, and one for those across.
    fill_tables: tuple[tuple[Int, Int], tuple[Int, Int]]
    prepare_rows: Int
    filter_rows: Int
    write_columns: Int


class KernelVariant(NamedTuple):
    channels: int
    group: int  # So many columns are summed together.
    planar: bool  # The result has a plane for each channel.
    dtype: DType
    has_gains: bool  # The vertical pass leaves sums that are to be multiplied by these.
    output: OutputVariant

    @property
    def packed(self) -> int:
        """How many elements share a word already when they leave the horizontal pass."""
        per_word = INT32.itemsize // self.output.encoding.dtype.itemsize
        run = self.group * (1 if self.planar else self.channels)
        is_run = self.planar or bundle_of(self.channels) == self.channels
        return per_word if is_run and run % per_word == 0 else 1


class Component:
    """An image, or its luma or chroma, on its way through both passes for one tile."""

    def __init__(
        self,
        xp: Lanes,
        call: Call,
        p: KernelParams[Value],
        variant: KernelVariant,
        tile: Tile,
        number: int,
    ) -> None:
        self._xp, self._p, self._rows = xp, p, tile.bottom - tile.top
        self._record = tile.record + runs_word(number)
        runs: Runs[Value] = record_at(Runs, self._record)
        self._runs, self._staging = runs, call.buffer(p.scratch.staging)
        buffers = map(call.buffer, p.scratch.components[number])
        self._table, self._sweep, columns, self._rings = buffers
        down, across = p.fill_tables[number]
        with xp.when(tile.is_new_panel):
            axis, size = tile.record + word_count(AxisMap), runs.image.width
            fill_table.call(
                xp, across, table=columns, record=axis, size=size, first=tile.left, stop=tile.right
            )
            prepare_columns(xp, runs, columns, tile.right - tile.left, self._rings)
        axis, size = tile.record, runs.image.height
        fill_table.call(
            xp, down, table=self._table, record=axis, size=size, first=tile.top, stop=tile.bottom
        )
        self._has_gains = variant.has_gains
        prepare_rows.call(xp, p.prepare_rows, table=self._table, sweep=self._sweep, rows=self._rows)
        self._block = xp.variable(columns)
        # Elements are counted in the run's direction. Going down, pixel 0 ends at element 0.
        self._step, self._lead = preload((runs.step, xp.where(runs.direction < 0, 0, runs.step)))
        first = Taps(xp, columns).lowest * self._step + self._lead - self._step
        self._done = xp.variable(first & -chunk_elements(xp.target))
        # Many chunks are taken at once up to here, where the panel or the memory ends.
        last_row = xp.index(Taps(xp, self._table).highest.load(self._rows - 1))
        low, high = readable(xp, runs, variant.dtype, last_row)
        end = Taps(xp, columns).last * self._step + self._lead + chunk_elements(xp.target) - 1
        self._limit = xp.minimum(end, xp.where(runs.direction < 0, -low, high))
        self._channel = self._rings.view(FLOAT32) + runs.first_channel * xp.lanes(FLOAT32)
        self._channel_step = runs.channel_step * xp.lanes(FLOAT32)

    def filter_down(self, last: Value) -> None:
        """Run the vertical pass as far as the ``last`` output of this block reads."""
        xp, runs = self._xp, self._runs
        chunk, most = chunk_elements(xp.target), MOST_CHUNKS
        wanted = xp.index(Taps(xp, self._block.value).highest.load(last)) * self._step + self._lead
        with xp.repeat(lambda: self._done.value < wanted):
            done = self._done.value
            chunks = xp.where((done + most * chunk <= self._limit) & (done >= 0), most, 1)
            self._done.value += chunks * chunk
            filter_rows.call(
                xp,
                self._p.filter_rows,
                record=self._record,
                table=self._table,
                sweep=self._sweep,
                rows=self._rows,
                element=xp.where(runs.direction < 0, -self._done.value, done),
                chunks=chunks,
                rings=self._rings,
                staging=self._staging,
            )

    def filter_across(
        self, first: Value, pixels: int, channel: Value, count: int
    ) -> list[list[Value]]:
        """``count`` channels from ``channel`` on, for ``pixels`` outputs of this block."""
        xp = self._xp
        channels = [self._channel + (channel + i) * self._channel_step for i in range(count)]
        sums = filter_columns(xp, Taps(xp, self._block.value), first, pixels, channels)
        if not self._has_gains:
            return sums
        gains = Taps(xp, self._table).gains.load(0, xp.lanes(FLOAT32))
        return [[x * gains for x in pixel] for pixel in sums]

    def leave_block(self) -> None:
        self._block.value = Taps(self._xp, self._block.value).following


def _filter_group(
    xp: Lanes,
    variant: KernelVariant,
    components: list[Component],
    x: Value,
    columns: Pointer,
    constants: Pointer,
) -> None:
    """Make the group of outputs that starts at ``x`` in a strip, as words for ``write_columns``."""
    lanes, channels, group, packed = (
        xp.lanes(FLOAT32),
        variant.channels,
        variant.group,
        variant.packed,
    )
    bundle, dtype, first = bundle_of(channels), variant.output.encoding.dtype, x % lanes
    counts = (1, 2) if variant.output.yuv else (bundle,)
    pixel_step, channel_step = (1, xp.lanes(dtype)) if variant.planar else (channels, 1)
    for component in components:
        component.filter_down(first + group - 1)
    bundles = xp.loop(0, channels) if bundle < channels else nullcontext(xp.index(0))
    with bundles as channel, xp.contracting():
        parts = [
            component.filter_across(first, group, channel, count)
            for component, count in zip(components, counts, strict=True)
        ]
        words: dict[int, Value] = {}
        for i in range(group):
            sums = [total for part in parts for total in part[i]]
            own = finished(xp, variant.output, sums, constants + 5 * channel)
            words |= {i * pixel_step + c * channel_step: word for c, word in enumerate(own)}
        at = columns.view(INT32) + (x * pixel_step + channel * channel_step) * (lanes // packed)
        for i in sorted(words)[::packed]:
            run = [words[i + j] for j in range(packed)]
            at.store(i // packed * lanes, packed_words(xp, run, word_type(dtype)))
    with xp.when(first + group == lanes):
        for component in components:
            component.leave_block()


@program(KernelParams[int], quick=True)
def resample(xp: Lanes, call: Call, p: KernelParams[Value], variant: KernelVariant) -> None:
    result, count = p.result, 2 if variant.output.yuv else 1
    strip = xp.lanes(variant.output.encoding.dtype)  # So many pixels are written at once.
    with tiles(xp, call, result, count) as tile:
        components = [Component(xp, call, p, variant, tile, i) for i in range(count)]
        columns, constants = call.buffer(p.scratch.columns), call.array(CONSTANTS, FLOAT32)
        with xp.loop(tile.left, tile.right, strip) as left:
            pixels = xp.minimum(tile.right - left, strip)
            with xp.loop(0, pixels, variant.group) as x:
                _filter_group(xp, variant, components, x, columns, constants)
            with xp.loop(0, result.planes) as plane:
                own = tile.number * result.planes + plane
                write_columns.call(
                    xp,
                    p.write_columns,
                    out=place_of(call.array(OUT, xp.uint8), result, own, tile.top, left),
                    pitch=result.width * result.pixel_bytes,
                    rows=tile.bottom - tile.top,
                    columns=columns + plane * (strip * xp.target.vector_bytes // variant.packed),
                    count=pixels * (1 if variant.planar else variant.channels),
                )
