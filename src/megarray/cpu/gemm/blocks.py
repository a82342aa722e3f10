"""The traced side of ``Patches``: finding the words of a block's patches, and staging them."""

from megarray.arrays import INT64
from megarray.cpu.gemm.numbers import Numbers, buffer
from megarray.cpu.gemm.staging import stage
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call
from megarray.cpu.runtime.boxes import Span


class Blocks:
    """Keeps the buffers "words", "patches" and "staged" in step with a thread's tasks."""

    def __init__(self, xp: Lanes, call: Call, position: int) -> None:
        self._xp, self._call, self._position = xp, call, position
        self._last = xp.variable(-1)

    def open(self, number: Value, matrix: Value, block: list[Span]) -> Pointer:
        """Where the block's patches are. A thread's next task usually has the same block."""
        xp, call, n, is_new = self._xp, self._call, Numbers(self._call), number != self._last.value
        source = call.array(self._position, xp.uint8) + matrix * n.image_bytes
        left = xp.variable(source + _block_in_place(n, block))
        with xp.when(self._last.value < 0):
            _list_words(xp, n, buffer(xp, call, "words"))
        with xp.when(is_new):
            _list_patches(xp, n, buffer(xp, call, "patches"), block)
        with xp.when(n.stage != 0):
            left.value = buffer(xp, call, "staged")
            with xp.when(is_new):
                _stage_block(xp, n, left.value, source, block)
        self._last.value = number
        return left.value


def _list_words(xp: Lanes, n: Numbers, offsets: Pointer) -> None:
    """Write where each word of a patch is, in the order of the right operand's depth."""
    out = xp.variable(offsets.view(INT64))
    with xp.loop(0, n.word_count0) as i, xp.loop(0, n.word_count1) as j:
        start, step = n.first_word + i * n.word_step0 + j * n.word_step1, n.word_step2
        write_steps(xp, out.value, start, step, n.word_count2)
        out.value += n.word_count2


def _list_patches(xp: Lanes, n: Numbers, offsets: Pointer, block: list[Span]) -> None:
    """Write where the patch of each pixel of a block starts."""
    images, rows, cols = block
    out = xp.variable(offsets.view(INT64))
    with xp.loop(0, images.count) as i, xp.loop(0, rows.count) as y:
        write_steps(xp, out.value, i * n.image_step + y * n.row_step, n.col_step, cols.count)
        out.value += cols.count


def write_steps(
    xp: Lanes, out: Pointer, start: Value | int, step: Value | int, count: Value
) -> None:
    """Write ``count`` evenly spaced int64, and up to a register more."""
    lanes = xp.lanes(INT64)
    first = xp.arange(lanes, INT64) * step + start
    with xp.loop(0, count, lanes) as i:
        out.view(INT64).store(i, first + i * step)


def _stage_block(xp: Lanes, n: Numbers, out: Pointer, source: Pointer, block: list[Span]) -> None:
    """Copy all that the patches of a block cover."""
    images, rows, cols = block
    with xp.loop(0, images.count) as i, xp.loop(0, n.bands) as band:
        stage(
            xp,
            n.stage,
            out=out + (i * n.image_step + band * n.staged_band),
            out_row=n.staged_row,
            out_plane=n.staged_plane,
            image=source + (images.start + i) * n.image_bytes,
            planes=n.planes,
            group_planes=n.group_planes,
            height=n.rows_size,
            width=n.cols_size,
            top=rows.start * n.rows_stride + band * n.rows_dilation - n.rows_padding,
            step=n.source_step,
            left=cols.start * n.cols_stride - n.cols_padding,
            rows=(rows.count - 1) * n.band_stride + n.band_span,
            cols=(cols.count - 1) * n.cols_stride + n.cols_span,
            zero=n.stored_zero,
        )


def _block_in_place(n: Numbers, block: list[Span]) -> Value:
    """The offset of a block's first patch in the images themselves."""
    images, rows, cols = block
    return images.start * n.image_step + rows.start * n.row_step + cols.start * n.col_step
