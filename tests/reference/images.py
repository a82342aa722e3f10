"""What the resampling operators share: reading `inp`, and storing their results."""

from typing import NamedTuple

import numpy as np

from tests.reference.layouts import from_nchw, to_nchw
from tests.reference.numbers import EPS32, convert, epsilon, read_type, unwrap, within
from tests.reference.windows import without_axes

# Y = Kr R + Kg G + Kb B, from ITU-R BT.601 and BT.709.
LUMA = {"bt601": (0.299, 0.587, 0.114), "bt709": (0.2126, 0.7152, 0.0722)}
YUV_GAIN = 4  # the conversion to RGB magnifies errors by less than this


class Planes(NamedTuple):
    """One picture in YUV. Each plane is (1, H, W) in float64."""

    y: np.ndarray
    u: np.ndarray
    v: np.ndarray
    given: object

    @property
    def shape(self):
        return (3, *self.y.shape[1:])

    def chroma_grid(self, axis):
        """Where the middle of the first chroma sample lies between pixel edges, and their pitch."""
        if self.u.shape[axis] == self.y.shape[axis]:
            return 0.5, 1
        return 0.5 if axis == 2 and self.given.siting == "left" else 1, 2

    def rgb(self, y, u, v):
        """Undo the standard's encoding of resampled (1, H, W) planes."""
        luma = np.array(LUMA[self.given.standard])
        blue, red = (np.eye(3)[2] - luma) / (1 - luma[2]), (np.eye(3)[0] - luma) / (1 - luma[0])
        black, spans = (0, [255, 255]) if self.given.full_range else (16, [219, 224])
        encoding = np.array([luma * spans[0], blue * spans[1] / 2, red * spans[1] / 2]) / 255
        planes = np.concatenate([y - black, u - 128, v - 128])
        return np.clip(np.tensordot(np.linalg.inv(encoding), planes, 1), 0, 255)


class Inputs(NamedTuple):
    images: list  # each is (C, H, W), or `Planes`
    channels: int
    dtype: np.dtype
    quant: object
    batched: bool
    has_channel_axis: bool
    is_yuv: bool = False

    @property
    def stored(self):
        """The type that a value in stored units is rounded to."""
        unit = {"scale": np.ones(()), "zero_point": np.int64(0)}
        return self.quant._replace(**unit) if self.quant else self.dtype

    def per_channel(self, v):
        return np.broadcast_to(np.asarray(v, "float64"), self.channels)[:, None, None]

    def fill(self, border_val, copies):
        fill = self.per_channel(border_val)
        return convert(fill, self.stored) if copies else fill

    def largest(self, fill):
        """The greatest finite magnitude that sums meet."""
        arrays = [fill, 255 * YUV_GAIN] if self.is_yuv else [fill, *self.images]
        return max(np.abs(np.nan_to_num(np.float64(v), posinf=0, neginf=0)).max() for v in arrays)

    def arranger(self, one_image, format, out_format):
        """A function that takes (K, C, H, W) to the result's shape."""

        def arrange(x):
            if not self.has_channel_axis and out_format is None:
                return x[0, 0] if one_image else x[:, 0]
            x = from_nchw(x, (out_format or format).upper())
            return x[0] if one_image else x

        return arrange

    def finish(self, real, error, largest, arrange, mean, std, out_dtype):
        """Expect (K, C, H, W) values in stored units, within `error`, normalised and converted."""
        quant, normalised = self.quant, mean is not None or std is not None
        if normalised:
            shift = self.per_channel(0 if mean is None else mean)
            divisor = self.per_channel(1 if std is None else std)
            real = (real - shift) / divisor
            error = (error + 4 * EPS32 * (largest + np.abs(shift))) / np.abs(divisor)
        elif quant and out_dtype is not None:
            real = (real - quant.zero_point) * quant.scale
            error = (error + 4 * epsilon(self.dtype) * (largest + quant.zero_point)) * quant.scale
        real, error = arrange(real), arrange(np.broadcast_to(error, real.shape))
        if out_dtype is not None or normalised:
            target = read_type("float32" if out_dtype is None else out_dtype, real.ndim)
            return within(real, error, target)
        return within(real, error, self.stored)._replace(quant=quant)


def read_images(inp, format):
    if isinstance(inp, list | tuple):
        read = [read_images(image, format) for image in inp]
        return read[0]._replace(
            images=[x.images[0] for x in read],
            batched=True,
            has_channel_axis=any(x.has_channel_axis for x in read),
        )
    if hasattr(inp, "siting"):
        planes = [np.asarray(x, "float64") for x in (inp.y, inp.u, inp.v)]
        batches = (x.reshape(-1, 1, *x.shape[-2:]) for x in planes)
        images = [Planes(*own, inp) for own in zip(*batches, strict=True)]
        return Inputs(images, 3, np.dtype("uint8"), None, planes[0].ndim == 3, True, True)
    x, quant = unwrap(inp)
    batched = x.ndim > 3
    images = x[None, None] if x.ndim == 2 else to_nchw(x if batched else x[None], format.upper())
    return Inputs(list(images), images.shape[1], x.dtype, without_axes(quant), batched, x.ndim > 2)
