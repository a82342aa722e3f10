"""The traced kernel of ``add``. Its arrays lie as a product's do, with ``b`` as the residual."""

from collections.abc import Callable
from typing import Generic, NamedTuple

from megarray.arrays import INT32, DType
from megarray.cpu.add.runtimes import RuntimeSum
from megarray.cpu.epilogue import FIRST_ARRAY, EpilogueSpec, Store, left_zero_point
from megarray.cpu.jit import Int, Lanes, Value, preload
from megarray.cpu.runtime import Call, program

UNROLL = 4
# Such a function takes a place, the first operand's levels from there on, and how many exist.
Put = Callable[[Value, Value, Value | None], None]


class AddParams(NamedTuple, Generic[Int]):
    size: Int
    span: Int


class AddVariant(NamedTuple):
    dtype: DType
    spec: EpilogueSpec


def _through_store(xp: Lanes, call: Call, spec: EpilogueSpec) -> Put:
    store, zero = Store(xp, call, spec), xp.astype(left_zero_point(xp, call), INT32)
    shared = store.channels(0)
    return lambda at, a, count: store(at, xp.astype(a, INT32) - zero, shared, count)


@program(AddParams[int])
def add_spans(xp: Lanes, call: Call, p: AddParams[Value], variant: AddVariant) -> None:
    p, spec, lanes = preload(p), variant.spec, xp.lanes(INT32)
    a, wide = call.array(FIRST_ARRAY, variant.dtype), UNROLL * lanes
    is_runtime = spec.epilogue.encoding.runtime is not None
    put = RuntimeSum(xp, call, spec.epilogue) if is_runtime else _through_store(xp, call, spec)
    with call.unit_ranges() as (first, end):
        start, stop = first * p.span, xp.minimum(end * p.span, p.size)
        whole = stop & -wide
        with xp.loop(start, whole, wide) as at:
            put(at, a.load(at, wide), None)
        with xp.loop(whole, stop, lanes) as at:
            put(at, a.load(at, lanes, count=stop - at), stop - at)
