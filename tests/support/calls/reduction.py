import numpy as np

from megarray import QuantizedArray
from tests import reference
from tests.support.arrays import make_type
from tests.support.calls.family import Call, family

MODES = ["sum", "sum_sqr", "product", "mean", "min", "max"]
WHERE = {"axis": [None, 0, -1, (1, 2), (0, -2)], "keepdims": [False, True]}


def terms(make, dtype, mode):
    """Random values, whose product neither vanishes nor overflows a float if that is the mode."""
    shape = (make.extent(), make.between(1, 3), make.between(1, 5), 3 * make.extent())
    if mode != "product" or dtype == "bool":
        return make.array(shape, dtype)
    if dtype.startswith(("int", "uint")):
        return make.array(shape, dtype) | 1
    factors = make.rng.choice([-1, 1], shape) * np.exp(make.rng.uniform(-0.03, 0.03, shape))
    if not dtype.startswith("q"):
        return factors.astype(dtype)
    qtype = make_type(dtype, 1 / 64)
    return QuantizedArray(reference.quantize(factors, qtype).values, qtype)


@family(dtype=["float16", "float32", "float64"], mode=MODES, **WHERE)
def reduce_float(make, dtype, mode, **where):
    return Call("reduce", [terms(make, dtype, mode), mode], where)


@family(
    dtype=["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64"],
    mode=MODES,
    **WHERE,
)
def reduce_integer(make, dtype, mode, **where):
    return Call("reduce", [terms(make, dtype, mode), mode], where)


@family(dtype=["qint8", "quint8", "quint4"], mode=["sum", "mean", "min", "max"], **WHERE)
def reduce_quantized(make, dtype, mode, **where):
    return Call("reduce", [terms(make, dtype, mode), mode], where)


@family(
    types=[
        ("float16", "float32"),
        ("float32", "qint8"),
        ("int8", "int16"),
        ("uint8", "float32"),
        ("quint8", "float32"),
        ("qint8", "quint8"),
    ],
    mode=MODES,
    **WHERE,
)
def reduce_converting(make, types, mode, **where):
    inp = terms(make, types[0], mode)
    if mode == "product" and types == ("uint8", "float32"):
        inp = np.where(make.rng.random(inp.shape) < 4 / inp.size, inp, np.uint8(1))
    return Call(
        "reduce",
        [inp, mode],
        {"out_dtype": make.type(types[1], 2000 if mode == "sum_sqr" else 20), **where},
    )
