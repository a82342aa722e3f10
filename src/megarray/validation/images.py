"""What the planners of resampling operators share: reading the images, and planning the store."""

import math
from numbers import Number, Real
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import (
    FLOAT32,
    FLOAT64,
    DType,
    cast,
    is_bfloat16,
    is_real,
    kind_of,
    numpy_dtype,
)
from megarray.formulas.rounding import encode
from megarray.plans.base import Requested, Spec
from megarray.plans.encoding import Encoding
from megarray.plans.resampling import YUV, ResamplingPlan, Source, mixed_images
from megarray.validation import checks, runtimes

INTERPOLATED = ("uint8", "int8", "uint16", "int16", "int32", *checks.FLOATS)

# This option says whether ``inp`` is a list, and has its ``YUV``, ``format`` and ``out_format``.
Layout = tuple[bool, Any, str, str | None]


class Inputs(NamedTuple):
    """The images of a call. ``first`` gives the type of all."""

    op: str
    first: Spec
    sources: tuple[Source, ...]
    channels: int
    yuv: YUV | None
    format: str
    out_format: str | None
    is_single: bool  # There is one image, which has no batch axis.
    has_channel_axis: bool

    @staticmethod
    def of(op: str, layout: Layout, specs: tuple[Spec, ...]) -> "Inputs":
        listed, yuv, format, out_format = layout
        first = specs[0]
        if yuv:
            if wrong := [x.element for x in specs if x.scheme or x.dtype != np.uint8]:
                raise TypeError(f"{op}: the planes of a YUVImage must be uint8, got {wrong[0]}")
            specs = tuple(_as_rgb(x, format) for x in specs[::3])
        found = [_source(op, spec, format, listed) for spec in specs]
        channels = found[0][1]
        for index, (spec, (_, own)) in enumerate(zip(specs, found, strict=True)):
            if (spec.dtype, spec.scheme) != (first.dtype, first.scheme):
                raise mixed_images(op, first.element, index, spec.element)
            if own != channels:
                raise ValueError(
                    f"{op}: the images in inp must have one channel count, but image 0 has "
                    f"{channels} and image {index} has {own}"
                )
        checks.per_tensor(op, "inp", first)
        return Inputs(
            *(op, first, tuple(source for source, _ in found), channels),
            *(YUV(*yuv) if yuv else None, format, out_format),
            is_single=not listed and len(specs[0].shape) < 4,
            has_channel_axis=any(len(spec.shape) > 2 for spec in specs),
        )

    @property
    def images(self) -> int:
        return sum(source.images for source in self.sources)

    def outputs(
        self, placements: int, indices: Spec | None, names: tuple[str, str, str, str]
    ) -> int:
        """How many images come out. ``names`` is like ("mat", "mat_idx", "matrix", "matrices")."""
        count = indices.shape[0] if indices else placements if self.is_single else self.images
        if placements not in (1, count):
            name, index_name, one, many = names
            needed = f"{index_name} has {count} entries" if indices else f"inp has {count} images"
            raise ValueError(
                f"{self.op}: {name} has {placements} {many}, but {needed}; give one {one}, one for "
                f"each, or a {index_name} that names each {one}'s image"
            )
        return count

    def plan(
        self,
        count: int | None,
        out_size: tuple[int, int],
        interpolation: str,
        border_val: Any,
        mean: Any,
        std: Any,
        out_dtype: Any,
        *,
        may_copy: bool = True,
    ) -> ResamplingPlan:
        """The common fields of a plan. A ``count`` of None is one output without a batch axis."""
        op, first, channels = self.op, self.first, self.channels
        has_statistics = mean is not None or std is not None
        out_type = FLOAT32 if has_statistics else first.element
        if out_dtype is not None:
            out_type = checks.result_type(op, out_dtype)
        shift, gain = _normalisation(op, mean, std, channels)
        keeps_type = not has_statistics and _is_own_type(out_dtype, first)
        copies = interpolation == "nearest" and keeps_type and may_copy and not self.yuv
        converts = interpolation == "nearest" and is_real(first.dtype) and may_copy
        if not (copies or converts or first.dtype.name in INTERPOLATED):
            remedy = "; interp_mode='nearest' copies it if the type is kept" if may_copy else ""
            raise TypeError(
                f"{op}: inp must be {', '.join(INTERPOLATED)} or quantized, "
                f"got {first.dtype}{remedy}"
            )
        if not copies:
            runtimes.refuse(op, out_type)
        encoding = Encoding.of(out_type)
        encoding = encoding._replace(scaled=False) if keeps_type else encoding
        border_value = _border_value(op, border_val, first.dtype, channels)

        out_format, outputs = self.out_format or self.format, 1 if count is None else count
        sizes = {"N": outputs, "C": channels, "H": out_size[0], "W": out_size[1]}
        dropped = "N" if count is None else ""
        dropped += "" if self.has_channel_axis or self.out_format else "C"
        return ResamplingPlan(
            out_shape=tuple(sizes[axis] for axis in out_format if axis not in dropped),
            out_type=out_type,
            dtype=first.dtype,
            channels=channels,
            yuv=self.yuv,
            count=outputs,
            out_size=out_size,
            format=self.format,
            out_format=out_format,
            interpolation=interpolation,
            border_value=tuple(
                _as_element(v, first.dtype, encoding) if copies else float(v) for v in border_value
            ),
            normalises=has_statistics or (first.scheme is not None and not keeps_type),
            shift=shift,
            gain=gain,
            encoding=encoding,
            copies=copies,
        )


def _as_rgb(luma: Spec, format: str) -> Spec:
    *batch, height, width = luma.shape
    image = (height, width, 3) if format == "NHWC" else (3, height, width)
    return luma._replace(shape=(*batch, *image))


def _source(op: str, spec: Spec, format: str, listed: bool) -> tuple[Source, int]:
    """An image operand's sizes and its channel count."""
    axes = {2: "HW", 3: format[1:], 4: format}.get(len(spec.shape))
    if axes is None or (listed and "N" in axes):
        batch = "" if listed else f"({', '.join(format)}), "
        raise ValueError(
            f"{op}: {'each image in ' if listed else ''}inp must have shape {batch}"
            f"({', '.join(format[1:])}) or (H, W), got {spec.shape}"
        )
    sizes = {"N": 1, "C": 1, **dict(zip(axes, spec.shape, strict=True))}
    if not sizes["H"] or not sizes["W"]:
        raise ValueError(f"{op}: inp must have at least one pixel, got shape {spec.shape}")
    return Source(sizes["N"], sizes["H"], sizes["W"]), sizes["C"]


def _per_channel(
    op: str, name: str, value: Any, channels: int, kind: type = Real
) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,)
    if len(values) not in (1, channels) or not all(isinstance(entry, kind) for entry in values):
        raise ValueError(
            f"{op}: {name} must be a number, or one for each of the {channels} channels; "
            f"got {value!r}"
        )
    return values * channels if len(values) == 1 else values


def _border_value(op: str, border_val: Any, dtype: DType, channels: int) -> tuple[Any, ...]:
    given, kind = 0 if border_val is None else border_val, Number if dtype.kind == "c" else Real
    values = _per_channel(op, "border_val", given, channels, kind)
    if kind_of(dtype) not in "fc" and not all(map(math.isfinite, values)):
        raise ValueError(f"{op}: border_val must be finite for {dtype}, got {border_val!r}")
    return values


def _as_element(value: Any, dtype: DType, encoding: Encoding) -> Any:
    """The element that stands for a border value in an image that is only copied."""
    if dtype.kind not in "iu":
        with np.errstate(over="ignore"):
            near = cast(np, np.asarray(value, FLOAT64), dtype) if is_bfloat16(dtype) else value
            return dtype.type(near).item()
    if value % 1 == 0:  # A whole number stays exact, even past 2^53.
        return min(max(int(value), encoding.low), encoding.high)
    return encode(np, np.asarray([value], FLOAT64), encoding).item()


def _normalisation(op: str, mean: Any, std: Any, channels: int) -> tuple[Any, Any]:
    """Each channel's shift and gain, if there is a ``mean`` or a ``std``."""
    if mean is None and std is None:
        return None, None
    means = _per_channel(op, "mean", 0 if mean is None else mean, channels)
    stds = _per_channel(op, "std", 1 if std is None else std, channels)
    if not all(map(math.isfinite, means)):
        raise ValueError(f"{op}: mean must be finite, got {mean!r}")
    if not all(math.isfinite(entry) and entry for entry in stds):
        raise ValueError(f"{op}: std must be finite and not 0, got {std!r}")
    return tuple(map(float, means)), tuple(1 / entry for entry in stds)


def _is_own_type(out_dtype: Any, image: Spec) -> bool:
    if isinstance(out_dtype, Requested):
        return out_dtype.same_type
    return out_dtype is None or (not image.scheme and numpy_dtype(out_dtype) == image.dtype)
