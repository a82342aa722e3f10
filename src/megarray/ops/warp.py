"""``warp_affine``."""

import math
from functools import partial
from numbers import Number, Real
from typing import Any

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT64, REAL_DTYPES, Array, DType, numpy_dtype
from megarray.dispatch import Operator, Role, call, checked_output, on_host, shape_of
from megarray.formulas.rounding import encode
from megarray.interop import SEQUENCES
from megarray.layouts import LAYOUTS, PLAIN, relaid_images, reshaped_result
from megarray.plans.base import Requested, Spec
from megarray.plans.encoding import Encoding
from megarray.plans.warp import BORDERS, TAPS, Source, WarpPlan, mixed_images
from megarray.validation import checks

OP = "warp_affine"
INTERPOLATED = ("uint8", "int8", "uint16", "int16", "int32", "float16", "float32", "float64")


def _source(spec: Spec, format: str, listed: bool) -> tuple[Source, int]:
    """An image operand's sizes and its channel count."""
    axes = {2: "HW", 3: format[1:], 4: format}.get(len(spec.shape))
    if axes is None or (listed and "N" in axes):
        batch = "" if listed else f"({', '.join(format)}), "
        raise ValueError(
            f"{OP}: {'each image in ' if listed else ''}inp must have shape {batch}"
            f"({', '.join(format[1:])}) or (H, W), got {spec.shape}"
        )
    sizes = {"N": 1, "C": 1, **dict(zip(axes, spec.shape, strict=True))}
    if not sizes["H"] or not sizes["W"]:
        raise ValueError(f"{OP}: inp must have at least one pixel, got shape {spec.shape}")
    return Source(sizes["N"], sizes["H"], sizes["W"]), sizes["C"]


def _sources(images: tuple[Spec, ...], format: str, listed: bool) -> tuple[list[Source], int]:
    found = [_source(spec, format, listed) for spec in images]
    first, channels = images[0], found[0][1]
    for index, (spec, (_, own)) in enumerate(zip(images, found, strict=True)):
        if (spec.dtype, spec.scheme) != (first.dtype, first.scheme):
            raise mixed_images(first.element, index, spec.element)
        if own != channels:
            raise ValueError(
                f"{OP}: the images in inp must have one channel count, but image 0 has "
                f"{channels} and image {index} has {own}"
            )
    return [source for source, _ in found], channels


def _count(mat: Spec, indices: Spec | None, images: int, single: bool) -> int:
    """How many images come out."""
    if mat.shape[-2:] != (2, 3) or len(mat.shape) > 3:
        raise ValueError(f"{OP}: mat must have shape (2, 3) or (N, 2, 3), got {mat.shape}")
    checks.unquantized(OP, "mat", mat)
    matrices = math.prod(mat.shape[:-2])
    count = indices.shape[0] if indices else matrices if single else images
    if matrices not in (1, count):
        needed = f"mat_idx has {count} entries" if indices else f"inp has {count} images"
        raise ValueError(
            f"{OP}: mat has {matrices} matrices, but {needed}; give one matrix, one for each, "
            f"or a mat_idx that names each matrix's image"
        )
    return count


def _per_channel(name: str, value: Any, channels: int, kind: type = Real) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,)
    if len(values) not in (1, channels) or not all(isinstance(entry, kind) for entry in values):
        raise ValueError(
            f"{OP}: {name} must be a number, or one for each of the {channels} channels; "
            f"got {value!r}"
        )
    return values * channels if len(values) == 1 else values


def _as_element(value: Any, dtype: DType, encoding: Encoding) -> Any:
    """The element that stands for a border value in an image that is only copied."""
    if dtype.kind not in "iu":
        with np.errstate(over="ignore"):
            return dtype.type(value).item()
    if value % 1 == 0:  # A whole number stays exact, even past 2^53.
        return min(max(int(value), encoding.low), encoding.high)
    return encode(np, np.asarray([value], FLOAT64), encoding).item()


def _normalisation(mean: Any, std: Any, channels: int) -> tuple[Any, Any]:
    """Each channel's shift and gain, if there is a ``mean`` or a ``std``."""
    if mean is None and std is None:
        return None, None
    means = _per_channel("mean", 0 if mean is None else mean, channels)
    stds = _per_channel("std", 1 if std is None else std, channels)
    if not all(map(math.isfinite, means)):
        raise ValueError(f"{OP}: mean must be finite, got {mean!r}")
    if not all(math.isfinite(entry) and entry for entry in stds):
        raise ValueError(f"{OP}: std must be finite and not 0, got {std!r}")
    return tuple(map(float, means)), tuple(1 / entry for entry in stds)


def _is_own_type(out_dtype: Any, image: Spec) -> bool:
    if isinstance(out_dtype, Requested):
        return out_dtype.same_type
    return out_dtype is None or (not image.scheme and numpy_dtype(out_dtype) == image.dtype)


def _plan(
    listed: bool,
    out_shape: Any,
    border_mode: Any,
    border_val: Any,
    format: str,
    interp_mode: Any,
    mean: Any,
    std: Any,
    out_dtype: Any,
    out_format: str | None,
    mat: Spec,
    indices: Spec | None,
    *images: Spec,
) -> WarpPlan:
    interpolation = checks.option(OP, "interp_mode", interp_mode, TAPS)
    if border_mode is None:
        border_mode = "replicate" if border_val is None else "constant"
    border = checks.option(OP, "border_mode", border_mode, BORDERS)
    out_size = checks.pair(OP, "out_shape", out_shape, 0)
    sources, channels = _sources(images, format, listed)
    first = images[0]
    checks.per_tensor(OP, "inp", first)
    single = not listed and len(first.shape) < 4
    count = _count(mat, indices, sum(source.images for source in sources), single)

    has_statistics = mean is not None or std is not None
    out_type = FLOAT32 if has_statistics else first.element
    if out_dtype is not None:
        out_type = checks.result_type(OP, out_dtype)
    shift, gain = _normalisation(mean, std, channels)
    keeps_type = not has_statistics and _is_own_type(out_dtype, first)
    copies = interpolation == "nearest" and keeps_type
    converts = interpolation == "nearest" and first.dtype in REAL_DTYPES
    if not (copies or converts or first.dtype.name in INTERPOLATED):
        raise TypeError(
            f"{OP}: inp must be {', '.join(INTERPOLATED)} or quantized, got {first.dtype}; "
            f"interp_mode='nearest' copies it if the type is kept"
        )
    encoding = Encoding.of(out_type)._replace(scaled=False) if keeps_type else Encoding.of(out_type)

    kind = Number if first.dtype.kind == "c" else Real
    border_value = _per_channel(
        "border_val", 0 if border_val is None else border_val, channels, kind
    )
    if first.dtype.kind not in "fc" and not all(map(math.isfinite, border_value)):
        raise ValueError(f"{OP}: border_val must be finite for {first.dtype}, got {border_val!r}")

    sizes = {"N": count, "C": channels, "H": out_size[0], "W": out_size[1]}
    dropped = "N" if single and len(mat.shape) == 2 and not indices else ""
    dropped += "C" if all(len(spec.shape) == 2 for spec in images) and not out_format else ""
    return WarpPlan(
        out_shape=tuple(sizes[axis] for axis in out_format or format if axis not in dropped),
        out_type=out_type,
        dtype=first.dtype,
        sources=tuple(sources),
        channels=channels,
        count=count,
        out_size=out_size,
        shared_matrix=math.prod(mat.shape) == 6,
        format=format,
        out_format=out_format or format,
        interpolation=interpolation,
        border=border,
        border_value=tuple(
            _as_element(v, first.dtype, encoding) if copies else float(v) for v in border_value
        ),
        normalises=has_statistics or (first.scheme is not None and not keeps_type),
        shift=shift,
        gain=gain,
        encoding=encoding,
        copies=copies,
    )


WARP = Operator(
    OP,
    (
        Role("mat", small=True),
        Role("mat_idx", small=True, optional=True),
        Role("inp", repeated=True),
    ),
    _plan,
)


def _indices(mat_idx: Any, images: int) -> Array:
    indices = on_host(OP, "mat_idx", mat_idx)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError(
            f"{OP}: mat_idx must be a vector of integers, got {indices.dtype} of "
            f"shape {indices.shape}"
        )
    if indices.size and not 0 <= indices.min() <= indices.max() < images:
        raise ValueError(
            f"{OP}: mat_idx must be from 0 to {images - 1}, as inp has {images} images; "
            f"got {indices.min()} to {indices.max()}"
        )
    return indices.astype(INT64)


def _is_image_list(inp: Any) -> bool:
    """Whether ``inp`` lists images, and is not one array, even one written as nested numbers."""
    if not isinstance(inp, SEQUENCES):
        return False
    if not inp or hasattr(inp[0], "shape"):
        return True
    return not all(isinstance(entry, (*SEQUENCES, range, Number)) for entry in inp)


def warp_affine(
    inp: Array,
    mat: Array,
    out_shape: int | tuple[int, int],
    border_mode: str | None = None,
    border_val: Any = None,
    format: str = "NHWC",
    interp_mode: str = "linear",
    *,
    mat_idx: Any = None,
    mean: Any = None,
    std: Any = None,
    out_dtype: Any = None,
    out_format: str | None = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """Resample images through affine maps: crop, resize, rotate and normalise in one pass.

    ``inp`` is a batch in ``format``, one image (without the batch axis, or (H, W)), or a list of
    images of any sizes. ``mat`` is (2, 3) or (K, 2, 3) and maps **output to input**: output pixel
    (x, y) reads ``mat @ (x, y, 1)``, with pixel centres at integers. ``megarray.affine`` builds
    such matrices. ``out_shape`` is **(height, width)**. Output k reads image ``mat_idx[k]``, by
    default image k, or the one image given.

    ``interp_mode`` is "nearest", "linear", "cubic" or "lanczos4". ``border_mode`` is "replicate",
    "reflect", "reflect_101", "wrap" or "constant", which reads ``border_val`` (by default 0). The
    default mode is "constant" if ``border_val`` is given, and "replicate" if it is not.

    Each interpolated value becomes ``(value - mean) / std``, is converted once to ``out_dtype``
    (by default the input's type, or float32 with ``mean`` or ``std``) and is stored in
    ``out_format``. ``border_val``, ``mean`` and ``std`` are a number or one for each channel, in
    the input's stored units.

    >>> row = np.array([[0, 10, 20, 30]], np.uint8)
    >>> warp_affine(row, [[1, 0, 0.5], [0, 1, 0]], (1, 4))
    array([[ 5, 15, 25, 30]], dtype=uint8)
    """
    listed = type(inp) is not np.ndarray and _is_image_list(inp)
    if listed and not inp:
        raise ValueError(f"{OP}: inp must hold at least one image, got an empty list")
    packed = None
    is_plain = format in PLAIN and (out_format is None or out_format in PLAIN)
    if out is not None and (mat_idx is not None or not is_plain):  # ``call`` may see only copies.
        images = [("inp", x) for x in (inp if listed else [inp])]
        out = checked_output(OP, out, [("mat", mat), ("mat_idx", mat_idx), *images])
    if not is_plain:
        format = checks.option(OP, "format", format, LAYOUTS)
        if out_format is not None:
            out_format = checks.option(OP, "out_format", out_format, LAYOUTS)
        if (out_format or format) not in PLAIN:
            packed, out_format = out_format or format, "NHWC"
        if format not in PLAIN:
            plain = [
                relaid_images(OP, "inp", x, format, "NHWC", device)
                for x in (inp if listed else [inp])
            ]
            inp, format = plain if listed else plain[0], "NHWC"
    if mat_idx is not None:
        if listed:
            count = len(inp)
        else:
            count = shape[0] if len(shape := shape_of(OP, "inp", inp)) == 4 else 1
        mat_idx = _indices(mat_idx, count)
    options = (
        listed,
        out_shape,
        border_mode,
        border_val,
        format,
        interp_mode,
        mean,
        std,
        out_dtype,
        out_format,
    )
    operands = (mat, mat_idx, *inp) if listed else (mat, mat_idx, inp)
    if packed is None:
        return call(WARP, options, operands, out, device)
    shape = shape_of(OP, "inp", operands[-1])
    if packed == "NHWCD4" and len(shape) > 2 and shape[format.index("C") - 4] == 4:
        # Four channels lie alike in NHWC and NHWCD4.
        run = partial(call, WARP, options, operands, device=device)
        return reshaped_result(run, lambda plain: (*plain[:-2], 1, *plain[-2:]), out)
    plain = call(WARP, options, operands, None, device)
    return relaid_images(OP, "the result for out_format", plain, "NHWC", packed, device, out)
