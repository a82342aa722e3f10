"""The traced side of ``Patches``: finding the words of a block's patches, and staging them."""

from typing import Generic, NamedTuple

from megarray.arrays import INT64
from megarray.cpu.epilogue import left_zero_point
from megarray.cpu.gemm.staging import stage
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call, Span


class Steps(NamedTuple, Generic[Int]):
    """So many places, ``step`` bytes apart."""

    size: Int
    step: Int


class StagedAxis(NamedTuple, Generic[Int]):
    """Window o covers ``span`` places from ``o * stride - before`` on, in an image of ``size``."""

    size: Int
    stride: Int
    before: Int
    span: Int


class StagingParams(NamedTuple, Generic[Int]):
    """An NHWC image is staged as one plane, whose rows hold all channels."""

    stage: Int  # This routine is 0 where the images are read in place.
    rows: StagedAxis[Int]  # Its span is that of one band.
    cols: StagedAxis[Int]
    bands: Int
    band_distance: Int  # Each band starts so many rows of the image below the last.
    band_stride: Int  # Each window starts so many rows of a band below the last.
    source_step: Int
    planes: Int
    group_planes: Int
    row_bytes: Int
    plane_bytes: Int
    band_bytes: Int


class BlockBuffers(NamedTuple, Generic[Int]):
    word_offsets: Int
    patch_offsets: Int
    staged: Int


class PatchParams(NamedTuple, Generic[Int]):
    """All offsets and steps are bytes of what the microkernel reads."""

    first_word: Int
    word_loops: tuple[Steps[Int], Steps[Int], Steps[Int]]
    image_step: Int
    row_step: Int
    col_step: Int
    group_step: Int
    image_bytes: Int  # This is the size of a stored image.
    out_cols: Int
    out_pixels: Int
    staging: StagingParams[Int]


class Blocks:
    """Keeps a thread's ``BlockBuffers`` in step with its tasks."""

    def __init__(
        self, xp: Lanes, call: Call, p: PatchParams[Value], buffers: BlockBuffers[Value]
    ) -> None:
        self._xp, self._call, self._p, self._buffers = xp, call, p, buffers
        self._last = xp.variable(-1)

    @property
    def word_offsets(self) -> Pointer:
        """Where each word of a patch is, in the order of the right operand's depth."""
        return self._call.buffer(self._buffers.word_offsets).view(INT64)

    @property
    def patch_offsets(self) -> Pointer:
        """Where the patch of each pixel of the block starts."""
        return self._call.buffer(self._buffers.patch_offsets).view(INT64)

    def first_pixel(self, block: list[Span], images_before: Value | int = 0) -> Value:
        """The number of a block's first output pixel, counted through all images."""
        p, (images, rows, cols) = self._p, block
        return (images_before + images.start) * p.out_pixels + rows.start * p.out_cols + cols.start

    def open(self, number: Value, source: Pointer, block: list[Span]) -> Pointer:
        """Where the block's patches are. A thread's next task usually has the same block."""
        xp, p, (images, rows, cols) = self._xp, self._p, block
        in_place = images.start * p.image_step + rows.start * p.row_step + cols.start * p.col_step
        left, is_new = xp.variable(source + in_place), number != self._last.value
        with xp.when(self._last.value < 0):
            self._list_words()
        with xp.when(is_new):
            self._list_patches(block)
        with xp.when(p.staging.stage != 0):
            left.value = self._call.buffer(self._buffers.staged)
            with xp.when(is_new):
                self._stage(left.value, source, block)
        self._last.value = number
        return left.value

    def _list_words(self) -> None:
        xp, (outer, middle, inner) = self._xp, self._p.word_loops
        out = xp.variable(self.word_offsets)
        with xp.loop(0, outer.size) as i, xp.loop(0, middle.size) as j:
            start = self._p.first_word + i * outer.step + j * middle.step
            write_steps(xp, out.value, start, inner.step, inner.size)
            out.value += inner.size

    def _list_patches(self, block: list[Span]) -> None:
        xp, p, (images, rows, cols) = self._xp, self._p, block
        out = xp.variable(self.patch_offsets)
        with xp.loop(0, images.count) as i, xp.loop(0, rows.count) as y:
            write_steps(xp, out.value, i * p.image_step + y * p.row_step, p.col_step, cols.count)
            out.value += cols.count

    def _stage(self, out: Pointer, source: Pointer, block: list[Span]) -> None:
        """Copy all that the patches of a block cover."""
        xp, p, (images, rows, cols) = self._xp, self._p.staging, block
        with xp.loop(0, images.count) as i, xp.loop(0, p.bands) as band:
            stage.call(
                xp,
                p.stage,
                out=out + (i * self._p.image_step + band * p.band_bytes),
                out_row=p.row_bytes,
                out_plane=p.plane_bytes,
                image=source + (images.start + i) * self._p.image_bytes,
                planes=p.planes,
                group_planes=p.group_planes,
                height=p.rows.size,
                width=p.cols.size,
                top=rows.start * p.rows.stride + band * p.band_distance - p.rows.before,
                step=p.source_step,
                left=cols.start * p.cols.stride - p.cols.before,
                rows=(rows.count - 1) * p.band_stride + p.rows.span,
                cols=(cols.count - 1) * p.cols.stride + p.cols.span,
                zero=left_zero_point(xp, self._call),
            )


def write_steps(
    xp: Lanes, out: Pointer, start: Value | int, step: Value | int, count: Value
) -> None:
    """Write ``count`` evenly spaced int64, and up to a register more."""
    lanes, step = xp.lanes(INT64), preload(xp.index(step))
    first = xp.arange(lanes, INT64) * step + start
    with xp.loop(0, count, lanes) as i:
        out.view(INT64).store(i, first + i * step)
