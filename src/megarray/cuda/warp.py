"""``warp_affine``: one launch for any batch, list or set of crops."""

import math

import numpy as np

from megarray.arrays import FLOAT64, INT32, INT64, Array
from megarray.cuda.arguments import Policy, bits, by_value, divisor, encoder, narrow, struct
from megarray.cuda.launch import Launch, where_it_fits
from megarray.cuda.memory import Table, dense, on_device, records
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.warp import WarpPlan
from megarray.sizes import ceil_div

TILE = 32
TILE_THREADS = 64
MAX_SIDE = 2**29
INLINE_MATRICES = 32


def _group(plan: WarpPlan) -> int:
    """How many channels a thread makes. They lie side by side in the input."""
    sizes = (4, 3, 2, 1) if plan.format == "NHWC" else (1,)
    return next(size for size in sizes if plan.channels % size == 0)


def _encoder(plan: WarpPlan, qparams: QParams) -> Policy:
    if plan.copies:
        return Policy(instance("Verbatim", bits(plan.dtype)), struct(unused=0))
    return encoder(plan.encoding, plan.compute_dtype, qparams.out_scale, qparams.out_zero_point)


def _kernel_name(plan: WarpPlan) -> str:
    group = _group(plan)
    packed_in = plan.format == "NCHW" or group == plan.channels
    packed_out = plan.out_format == "NHWC"
    if group * plan.out_dtype.itemsize == 3:  # Four such pixels are stored as three words.
        packed_out = packed_out and group == plan.channels and plan.out_size[1] % 4 == 0
    element = bits(plan.dtype) if plan.copies else plan.dtype
    sampling = element, plan.taps, f"Border::{plan.border}", group, packed_in
    return instance("warp", *sampling, packed_out, plan.normalises, _encoder(plan, QParams()).name)


def _launch(plan: WarpPlan) -> Launch:
    (height, width), channels, first = plan.out_size, plan.channels, plan.sources[0]
    for _, *size in (*plan.sources, (1, height, width)):
        narrow(max(size), MAX_SIDE)
        narrow(math.prod(size) * channels)
    grid = (channels // _group(plan), ceil_div(width, TILE), ceil_div(height, TILE))
    interleaved = plan.out_format == "NHWC"
    shape = struct(
        first=struct(start=np.int64(0), height=first.height, width=first.width),
        image_step=np.int64(channels * first.height * first.width * (first.images > 1)),
        groups=divisor(grid[0]),
        tiles_across=divisor(grid[1]),
        tiles_down=divisor(grid[2]),
        out_height=height,
        out_width=width,
        out_pixel_step=channels if interleaved else 1,
        out_channel_step=1 if interleaved else height * width,
        channels=channels,
        planar=plan.format == "NCHW",
        shared_matrix=plan.shared_matrix,
    )
    threads = plan.count * math.prod(grid) * TILE_THREADS
    return Launch("warp.cu", _kernel_name(plan), threads, shape, block=TILE_THREADS)


def _matrix_arguments(matrices: Array) -> tuple[Array, Array]:
    """The matrices on the device, or else in a struct that goes with the launch."""
    inline, uploaded = np.zeros((INLINE_MATRICES, 2, 3)), None
    if not isinstance(matrices, np.ndarray):
        uploaded = dense(matrices, FLOAT64)
    elif matrices.size > inline.size:
        uploaded = on_device(matrices.astype(FLOAT64))
    else:
        inline[: matrices.size // 6] = matrices
    return uploaded, by_value(inline)


def _image_table(plan: WarpPlan, sizes: Array, indices: Array, sources: list[Array]) -> Array:
    """Each output's ``Image``. A list has one image in each source."""
    if len(sources) > 1:
        starts = np.array([x.data.ptr for x in sources], INT64) - sources[0].data.ptr
        images = records(start=starts // plan.dtype.itemsize, height=sizes[0], width=sizes[1])
        return on_device(images if indices is None else images[indices])
    count, height, width = plan.sources[0]
    if indices is None or count == 1:
        return None
    starts = indices * (plan.channels * height * width)
    return on_device(records(start=starts, height=sizes[0], width=sizes[1]))


class WarpLaunch:
    def __init__(self, plan: WarpPlan) -> None:
        self._plan, self._launch = plan, _launch(plan)
        self._sizes = np.array([source[1:] for source in plan.sources], INT32).T

    def _numbers(self, qparams: QParams) -> tuple[Table, Array]:
        """Each channel's ``WarpChannel``, and the encoder."""
        plan = self._plan
        shift, gain = plan.normalisation(qparams) if plan.normalises else (0, 1)
        columns = {"fill": plan.border_value, "shift": shift, "gain": gain}
        dtype = plan.dtype if plan.copies else plan.compute_dtype
        with np.errstate(over="ignore"):
            channels = records(**{name: np.asarray(x, dtype) for name, x in columns.items()})
        return Table(channels), by_value(_encoder(plan, qparams).value)

    def write(
        self, out: Array, qparams: QParams, matrices: Array, indices: Array, *operands: Array
    ) -> None:
        sources, (channels, encode) = list(map(dense, operands)), qparams.derived(self._numbers)
        images = _image_table(self._plan, self._sizes, indices, sources)
        self._launch(sources[0], out, images, *_matrix_arguments(matrices), channels(), encode)


@where_it_fits
def prepare(plan: WarpPlan) -> Kernel | None:
    if plan.yuv or plan.antialias or plan.coordinates != "affine":
        return None
    return Kernel("cuda.warp", WarpLaunch(plan).write)
