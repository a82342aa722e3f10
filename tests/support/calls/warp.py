import numpy as np

from megarray import YUVImage
from tests.reference.layouts import PACK, from_nchw
from tests.reference.numbers import is_float
from tests.support.calls.family import Call, family
from tests.support.compare import map_values, stored

INTERPOLATIONS = ["nearest", "linear", "cubic", "lanczos4"]
BORDERS = ["replicate", "reflect", "reflect_101", "wrap", "constant"]
# Each border once and each interpolation at least once, as every pair is a kernel to compile.
MODES = list(zip(BORDERS, [*INTERPOLATIONS, "linear"], strict=True))
CODINGS = [("bt601", "full", "center"), ("bt709", "video", "left")]


def shift(x, y=0):
    return [[1, 0, x], [0, 1, y]]


def row_image(values, dtype, channels=1):
    """One NHWC image of one row, the same in every channel."""
    return np.repeat(np.array(values, dtype).reshape(1, 1, -1, 1), channels, axis=3)


def matrices(rng, count, size, out_shape):
    """Rotations, zooms and shears that roughly line up the centres of input and output."""
    angle = rng.uniform(-np.pi, np.pi, count)
    cos, sin = np.cos(angle), np.sin(angle)
    linear = np.moveaxis([[cos, -sin], [sin, cos]], -1, 0) * 2 ** rng.uniform(-1, 1, (count, 1, 2))
    centre = np.array(size[::-1]) * rng.uniform(0.2, 0.8, (count, 2))
    shift = centre - linear @ np.array(out_shape[::-1]) / 2
    return np.concatenate([linear, shift[..., None]], axis=-1)


def images(make, count, channels, size, dtype, format):
    planes = make.array((count, channels, *size), dtype)
    return map_values(lambda x: np.ascontiguousarray(from_nchw(x, format)), planes)


def yuv_image(make, batch, size, subsampling, coding):
    """Random planes. ``coding`` is a standard, a range and a siting."""
    halved = {444: (1, 1), 422: (1, 2), 420: (2, 2)}[subsampling]
    chroma = [-(-side // step) for side, step in zip(size, halved, strict=True)]
    planes = (make.array((*batch, *own), "uint8") for own in (size, chroma, chroma))
    standard, span, siting = coding
    return YUVImage(*planes, standard=standard, full_range=span == "full", siting=siting)


def typical_value(inp):
    """Half of the greatest value that such an image can hold."""
    values = stored(inp)
    return 0.5 if is_float(values.dtype) else float(values.max()) / 2 + 1


@family(
    dtype=["uint8", "int8", "uint16", "int16", "int32", "float16", "float32", "float64", "quint4"],
    interp_mode=INTERPOLATIONS,
    border_mode=BORDERS,
    format=["NHWC", "NCHW", "NHWCD4"],
    channels=[1, 2, 3, 4, 5],
    matrix=["each", "shared", "batch_of_one"],
)
def warp(make, dtype, format, channels, matrix, **options):
    count, channels = make.between(1, 3), channels * PACK.get(format, 1)
    size, out_shape = (make.extent(), 2 * make.extent()), (make.extent(), make.extent() + 16)
    inp = images(make, count, channels, size, dtype, format)
    mat = matrices(make.rng, count, size, out_shape).astype(make.rng.choice(["f4", "f8"]))
    mat = {"each": mat, "shared": mat[0], "batch_of_one": mat[:1]}[matrix]
    options.update(format=format, border_val=typical_value(inp) * 0.77)
    return Call("warp_affine", [inp, mat, out_shape], options)


@family(
    dtype=["uint8", "uint16", "float32", "quint8"],
    out_dtype=[None, "float32", "float16", "int16", "qint8"],
    source=["batch", "mat_idx", "one_image", "many_crops", "list"],
    formats=[
        ("NHWC", None),
        ("NHWC", "NCHW"),
        ("NCHW", "NHWC"),
        ("NHWC", "NCHW4"),
        ("NCHW", "NHWCD4"),
    ],
    normalise=["no", "per_channel", "mean", "std"],
    interp_mode=INTERPOLATIONS,
    border_mode=["constant", "replicate", "reflect_101"],
)
def crops(make, dtype, out_dtype, source, formats, normalise, **options):
    format, out_format = formats
    channels, count = PACK.get(out_format, 3), make.between(1, 4)
    size, out_shape = (make.extent(), make.extent()), (make.extent(), make.extent())
    mat = matrices(make.rng, count, size, out_shape)

    def one_image(size):
        return map_values(lambda x: x[0], images(make, 1, channels, size, dtype, format))

    if source in ("batch", "mat_idx"):
        inp = images(make, count if source == "batch" else 3, channels, size, dtype, format)
    elif source == "list":
        inp = [one_image((make.extent(), make.extent())) for _ in range(3)]
    else:
        inp = one_image(size)
    if source in ("mat_idx", "list"):
        options["mat_idx"] = make.rng.integers(0, 3, count)

    typical = typical_value(inp[0] if source == "list" else inp)
    border_val, mean, std = typical * make.rng.uniform(0.5, 1.5, (3, channels))
    options |= {
        "no": {},
        "per_channel": {"mean": mean.tolist(), "std": std},
        "mean": {"mean": float(mean[0])},
        "std": {"std": float(std[0])},
    }[normalise]
    span = 4 if "std" in options else 4 * typical
    options.update(format=format, out_format=out_format, border_val=tuple(border_val))
    options.update(out_dtype=make.type(out_dtype, span))
    return Call("warp_affine", [inp, mat[0] if source == "one_image" else mat, out_shape], options)


@family(
    subsampling=[420, 422, 444],
    coding=CODINGS,
    source=["one_image", "batch", "list"],
    modes=MODES,
    normalise=[False, True],
)
def warp_yuv(make, subsampling, coding, source, modes, normalise):
    count, out_shape = make.between(1, 3), (make.extent(), make.extent())
    sizes = [(make.extent() + 1, make.extent() + 1) for _ in range(3)]
    mat = matrices(make.rng, count, sizes[0], out_shape)
    options = {"border_mode": modes[0], "interp_mode": modes[1], "border_val": (114, 7, 250)}
    if source == "list":
        inp = [yuv_image(make, (), size, subsampling, coding) for size in sizes]
        options["mat_idx"] = make.rng.integers(0, 3, count)
    else:
        inp = yuv_image(make, (count,) * (source == "batch"), sizes[0], subsampling, coding)
    if normalise:
        options.update(mean=(124, 116, 104), std=58, out_format="NCHW")
    return Call("warp_affine", [inp, mat, out_shape], options)
