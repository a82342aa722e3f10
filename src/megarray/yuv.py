"""``YUVImage``: the planes of a video frame or a JPEG, which resampling operators read as RGB."""

from typing import Any

import numpy as np

from megarray.arrays import Array, Shape
from megarray.dispatch import as_operand
from megarray.formulas.yuv import LUMA_SHARES, SITINGS
from megarray.interop import adapter_of
from megarray.interop.pytorch import is_tensor
from megarray.plans.resampling import YUV
from megarray.sizes import ceil_div
from megarray.validation import checks

OP = "YUVImage"


class YUVImage:
    """A picture in Y'CbCr, which ``resize`` and the warps take in place of an RGB image.

    The planes are uint8 arrays of shape (H, W), or (N, H, W) for a batch, and are not copied.
    ``u`` and ``v`` are as large as ``y``, or halved (rounding up) across or both ways. ``standard``
    is "bt601" or "bt709". ``full_range`` is True for levels from 0 to 255, as in JPEG, and False
    for 16 to 235, as in most video. A subsampled chroma value lies between its two rows.
    ``siting`` puts it on the "left" one of its two columns, as in video, or at their "center", as
    in JPEG.

    >>> y, u, v = (np.full((1, 1), level, np.uint8) for level in (60, 100, 170))
    >>> warp_affine(YUVImage(y, u, v, standard="bt601", full_range=True), np.eye(2, 3), 1)
    array([[[119,  40,  10]]], dtype=uint8)
    """

    __slots__ = ("_coding", "_planes", "_shapes")

    def __init__(
        self, y: Array, u: Array, v: Array, *, standard: str, full_range: bool, siting: str = "left"
    ) -> None:
        self._planes = _plane(OP, "y", y), _plane(OP, "u", u), _plane(OP, "v", v)
        self._shapes = tuple([tuple(plane.shape) for plane in self._planes])
        if full_range is None:
            raise TypeError(f"{OP}: full_range must be True or False, got None")
        self._coding = YUV(
            checks.option(OP, "standard", standard, LUMA_SHARES),
            checks.flag(OP, "full_range", _item(full_range)),
            checks.option(OP, "siting", siting, SITINGS),
            _halved(*self._shapes),
        )

    @classmethod
    def from_nv12(
        cls, frame: Array, *, standard: str, full_range: bool, siting: str = "left"
    ) -> "YUVImage":
        """View a (H * 3 / 2, W) frame, or a batch of them, with u and v interleaved below y."""
        y, chroma = _split(f"{OP}.from_nv12", frame)
        u, v = chroma[..., 0::2], chroma[..., 1::2]
        return cls(y, u, v, standard=standard, full_range=full_range, siting=siting)

    @classmethod
    def from_i420(
        cls, frame: Array, *, standard: str, full_range: bool, siting: str = "left"
    ) -> "YUVImage":
        """View a (H * 3 / 2, W) frame, or a batch of them, that holds all y, all u, then all v."""
        y, chroma = _split(f"{OP}.from_i420", frame)
        *batch, height, width = y.shape
        both = adapter_of(chroma).reshape(chroma, (*batch, 2, height // 2, width // 2))
        u, v = both[..., 0, :, :], both[..., 1, :, :]
        return cls(y, u, v, standard=standard, full_range=full_range, siting=siting)

    y = property(lambda self: self._planes[0])
    u = property(lambda self: self._planes[1])
    v = property(lambda self: self._planes[2])
    standard = property(lambda self: self._coding.standard)
    full_range = property(lambda self: self._coding.full_range)
    siting = property(lambda self: self._coding.siting)

    @property
    def shape(self) -> Shape:
        """The shape of the RGB picture, in NHWC."""
        return (*self._shapes[0], 3)

    def __repr__(self) -> str:
        return (
            f"{OP}(y={self._shapes[0]}, u and v={self._shapes[1]}, standard={self.standard!r}, "
            f"full_range={self.full_range}, siting={self.siting!r})"
        )


def planes_of(op: str, images: Any) -> tuple[YUV, list[Array]]:
    """The coding that all of ``images`` share, and their planes in one list."""
    planes: list[Array] = []
    for index, image in enumerate(images):
        if not isinstance(image, YUVImage):
            raise TypeError(
                f"{op}: the images in inp must all be YUVImage or none, but image {index} is "
                f"a {type(image).__name__}"
            )
        y, u, v = image._planes
        if (y.shape, u.shape, v.shape) != image._shapes:
            raise ValueError(f"{op}: a plane of inp was reshaped in place; make the YUVImage anew")
        planes += y, u, v
    coding = images[0]._coding
    if any(image._coding != coding for image in images):
        coding = _common_coding(op, images)
    return coding, planes


def _common_coding(op: str, images: Any) -> YUV:
    """A plane of one row or column fits more than one subsampling."""
    coding = max(image._coding for image in images)
    for index, image in enumerate(images):
        luma, chroma, _ = image._shapes
        if image._coding[:3] != coding[:3] or chroma != _chroma_shape(luma, coding.halved):
            other = next(i for i, x in enumerate(images) if x._coding == coding)
            raise ValueError(
                f"{op}: the images in inp must have one standard, range, siting and subsampling, "
                f"but image {other} is {images[other]} and image {index} is {image}"
            )
    return coding


def _item(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _plane(op: str, name: str, x: Any) -> Array:
    if type(x) is not np.ndarray and not is_tensor(x):  # The call checks a tensor, or traces it.
        x = as_operand(op, name, x)
    dtype = getattr(x, "qtype", None) or getattr(x, "dtype", None)
    if dtype is None or hasattr(x, "qtype") or str(dtype).rpartition(".")[2] != "uint8":
        raise TypeError(f"{op}: {name} must be a uint8 array, got {dtype}")
    return x


def _chroma_shape(luma: Shape, halved: tuple[bool, bool]) -> Shape:
    *batch, height, width = luma
    return (*batch, ceil_div(height, 1 + halved[0]), ceil_div(width, 1 + halved[1]))


def _halved(luma: Shape, u: Shape, v: Shape) -> tuple[bool, bool]:
    if len(luma) not in (2, 3) or 0 in luma[-2:]:
        raise ValueError(
            f"{OP}: y must have shape (H, W) or (N, H, W) and at least one pixel, got {luma}"
        )
    choices = (False, False), (False, True), (True, True)
    for halved in choices:
        if u == v == _chroma_shape(luma, halved):
            return halved
    shapes = " or ".join(map(str, dict.fromkeys(_chroma_shape(luma, x) for x in choices)))
    raise ValueError(f"{OP}: for y of shape {luma}, u and v must both be {shapes}; got {u} and {v}")


def _split(op: str, frame: Any) -> tuple[Array, Array]:
    """The rows of luma, and those of chroma."""
    frame = _plane(op, "frame", frame)
    shape = tuple(frame.shape)
    if len(shape) not in (2, 3) or shape[-2] % 3 or shape[-1] % 2 or 0 in shape[-2:]:
        raise ValueError(
            f"{op}: frame must have shape (H * 3 / 2, W) or (N, H * 3 / 2, W) with H and W even, "
            f"got {shape}; for other sizes pass the planes to YUVImage()"
        )
    height = shape[-2] // 3 * 2
    return frame[..., :height, :], frame[..., height:, :]
