import numpy as np

from tests.reference.layouts import PACK
from tests.reference.numbers import LEVELS
from tests.support.calls.family import Call, family
from tests.support.calls.warp import images

FORMATS = ["NCHW", "NHWC", *PACK]


def tensor_type(make, name, axis, **options):
    """Return a shape, and a quantized type for it that covers about -1 .. 1."""
    shape = (make.between(1, 3), make.extent(), make.extent())
    if axis is None:
        return shape, make.type(name, 1.7, **options)
    return shape, make.type_per_channel(name, 1.7, shape[axis], axis, **options)


@family(
    qtype=list(LEVELS),
    dtype=["float16", "float32", "float64"],
    axis=[None, 1, -1],
    rounding=["away", "even"],
)
def quantize(make, qtype, dtype, axis, rounding):
    shape, qtype = tensor_type(make, qtype, axis, rounding=rounding)
    return Call("quantize", [make.array(shape, dtype), qtype], {}, qtype.name == "qint32")


@family(qtype=list(LEVELS), axis=[None, 0, -1])
def dequantize(make, qtype, axis):
    return Call("dequantize", [make.array(*tensor_type(make, qtype, axis))], {})


@family(source=FORMATS, target=FORMATS, dtype=["float32", "quint8", "int16"])
def relayout(make, source, target, dtype):
    pack = max(PACK.get(source, 1), PACK.get(target, 1))
    channels, size = make.between(1, 3) * pack, (make.between(1, 5), make.extent())
    return Call("relayout", [images(make, 2, channels, size, dtype, source), source, target], {})


def masks(make, channels, block_size, multiple=1, repeats=True):
    """A random selection of coefficients, in any order, that may leave out a channel."""
    coefficients = block_size**2
    counts = make.rng.integers(0, min(coefficients, 12), channels, endpoint=True)
    counts[-1] = max(counts[-1], 1)
    counts[-1] += -counts.sum() % multiple
    values = [make.rng.choice(coefficients, count, replace=repeats) for count in counts]
    return [np.cumsum([0, *counts]).astype("int32"), np.concatenate(values).astype("int32")]


@family(
    dtype=["uint8", "float32", "float64"],
    block_size=[8, 4, 1, 3],
    masked=[False, True],
    format=["NCHW", "NCHW4"],
    out_dtype=[None, "qint8", "quint8"],
)
def dct(make, dtype, block_size, masked, format, out_dtype):
    pack = PACK.get(format, 1)
    channels = make.between(1, 3) * (1 if masked or block_size % 2 == 0 else pack)
    size = (make.between(1, 3) * block_size, make.extent() * block_size)
    inp = make.array((make.between(1, 2), channels, *size), dtype)
    selection = masks(make, channels, block_size, pack) if masked else [None, None]
    out_dtype = make.type(out_dtype, 400 if dtype == "uint8" else 3)
    options = {"format": format, "out_dtype": out_dtype}
    return Call("dct_channel_select", [inp, *selection, block_size], options)


@family(dtype=["float32", "float64"], block_size=[8, 4, 3], masked=[False, True])
def idct(make, dtype, block_size, masked):
    channels = make.between(1, 3)
    selection = masks(make, channels, block_size, repeats=False) if masked else [None, None]
    count = len(selection[1]) if masked else channels * block_size**2
    coefficients = make.array((2, count, make.between(1, 3), make.extent()), dtype)
    return Call("idct_channel_select", [coefficients, *selection, block_size], {})
