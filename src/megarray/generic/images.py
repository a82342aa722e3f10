"""What resampling operators share in the array API: reading images, and storing results.

Tiles have axes (image, channel, row, column), which keeps inner loops long.
"""

from collections.abc import Sequence

import array_api_compat

from megarray.arrays import Array, namespace, reshaped_view
from megarray.formulas.interpolation import normalised
from megarray.formulas.rounding import encode
from megarray.generic.tiling import Constant, Tile
from megarray.plans.qparams import QParams
from megarray.plans.resampling import ResamplingPlan


def counting(like: Array, cut: slice) -> Array:
    xp = namespace(like)
    return xp.arange(cut.start, cut.stop, dtype=xp.int64, device=array_api_compat.device(like))


class Reader:
    """One array of a source, whatever axes it lacks. Nothing is copied but what is asked for."""

    def __init__(self, plan: ResamplingPlan, array: Array) -> None:
        xp, shape = namespace(array), tuple(array.shape)
        self._interleaved = plan.format == "NHWC" and len(shape) > 2 and not plan.yuv
        if plan.yuv and len(shape) == 3:
            shape = (shape[0], 1, *shape[1:])
        self._array = xp.reshape(array, (1,) * (4 - len(shape)) + shape)
        self.planes = self._array  # Its axes are those of a tile.
        if self._interleaved:
            self.planes = xp.permute_dims(self._array, (0, 3, 1, 2))
        self.images, self.channels, self.height, self.width = self.planes.shape
        self._is_dense = getattr(getattr(self._array, "flags", None), "c_contiguous", True)
        self._flat: Array = None

    def __call__(self, n: Array, c: Array, y: Array, x: Array) -> Array:
        """Gather by broadcast indices."""
        if not self._is_dense:
            return self.planes[n, c, y, x]
        xp, channels, height, width = namespace(n), self.channels, self.height, self.width
        if self._flat is None:
            self._flat = xp.reshape(self._array, (-1,))
        if self._interleaved:
            index = ((n * height + y) * width + x) * channels + c
        else:
            index = (n * channels + c) * (height * width) + (y * width + x)
        return xp.reshape(xp.take(self._flat, xp.reshape(index, (-1,))), index.shape)


def readers(plan: ResamplingPlan, arrays: Sequence[Array], source: int) -> list[Reader]:
    """The one array of a source, or its y, u and v."""
    return [Reader(plan, x) for x in arrays[source * plan.planes : (source + 1) * plan.planes]]


class Store:
    """Normalises and encodes the values of tiles, and writes them in the result's format."""

    def __init__(self, plan: ResamplingPlan) -> None:
        self._plan, self._per_channel = plan, (1, plan.channels, 1, 1)
        dtype = plan.dtype if plan.copies else plan.compute_dtype
        self._fills = Constant(plan.border_value, dtype, self._per_channel)

    def _normalisation(self, qparams: QParams) -> tuple[Constant, ...]:
        plan = self._plan
        return tuple(
            Constant(x, plan.compute_dtype, self._per_channel) for x in plan.normalisation(qparams)
        )

    def fill(self, like: Array, channels: slice) -> Array:
        """The border value, as a tile of one pixel that is still to be stored."""
        return self._fills.beside(like)[:, channels, ...]

    def write(self, out: Array, qparams: QParams, tile: Tile, value: Array) -> None:
        """``value`` broadcasts to ``tile``."""
        xp, plan, (k, c, y, x) = namespace(out), self._plan, tile
        if plan.normalises:
            shift, gain = (t.beside(out)[:, c, ...] for t in qparams.derived(self._normalisation))
            value = normalised(value, shift, gain)
        if not plan.copies:
            value = encode(xp, value, plan.encoding, qparams.out_scale, qparams.out_zero_point)
        out = reshaped_view(out, plan.out_batch_shape)
        if plan.out_format == "NCHW":
            out[k, c, y, x] = value
        else:
            out[k, y, x, c] = xp.permute_dims(value, (0, 2, 3, 1))
