import numpy as np

from megarray import QuantizedArray
from tests import reference
from tests.support.arrays import make_type, narrowed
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


def may_overflow(inp, mode):
    """Whether the type of a few thousand integers lets their default result overflow."""
    return inp.dtype != bool and inp.itemsize >= {"sum": 8, "sum_sqr": 4, "product": 1}.get(mode, 9)


@family(dtype=["float16", "float32", "float64"], mode=MODES, **WHERE)
def reduce_float(make, dtype, mode, **where):
    return Call("reduce", [terms(make, dtype, mode), mode], where)


@family(
    dtype=["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64"],
    mode=MODES,
    **WHERE,
)
def reduce_integer(make, dtype, mode, **where):
    inp = terms(make, dtype, mode)
    if mode == "product" and dtype != "bool":  # signs, and a few factors that fit together
        signs = (np.where(inp < 0, -1, 1)).astype(dtype)
        inp = np.where(
            make.rng.permutation(inp.size).reshape(inp.shape) < 10, narrowed(inp, 6), signs
        )
    elif mode in ("sum", "sum_sqr"):
        inp = narrowed(inp, 48 if mode == "sum" else 24)
    return Call("reduce", [inp, mode], where, may_overflow(inp, mode))


@family(types=[("int64", "uint32"), ("float32", "int64")], mode=MODES)
def reduce_past_its_range(make, types, mode):
    (dtype, out_dtype), axis = types, (1, 2)
    inp = terms(make, dtype, mode)
    inp = inp * np.float32(1e19) if dtype == "float32" and mode != "product" else inp
    return Call("reduce", [inp, mode, axis], {"out_dtype": np.dtype(out_dtype)}, dtype != "float32")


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
