"""The roads that a case's call can take: other strides, tensors, ``out=`` and Dask."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Lacking, Peer, Setup
from megarray.cpu.common.results import FRESH_FROM

MAX_CHUNKS = 4


class Chunks:
    """A computed Dask array, which is joined only when it is checked."""

    def __init__(self, x: Any, threads: int = 1) -> None:
        scheduler = "threads" if threads > 1 else "synchronous"
        self._persisted = x.persist(scheduler=scheduler, num_workers=threads)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._persisted.compute()


def _values(x: Any) -> Array:
    return x.values if isinstance(x, megarray.QuantizedArray) else x


def _public_call(contest: Contest) -> partial[Any]:
    if not isinstance(contest.ours, partial):
        raise Lacking("its call does not return an array")
    return contest.ours


def _with_out(contest: Contest) -> Contest:
    """The peers still allocate, which costs them nothing while the C library reuses memory."""
    call = _public_call(contest)
    out = call()
    if _values(out).nbytes >= FRESH_FROM:
        raise Lacking("only the peers would pay for fresh memory")
    _values(out)[...] = 0
    return replace(contest, ours=partial(call, out=out))


def _through_dask(contest: Contest) -> Contest:
    """The first operand is a Dask array, and a batch is cut. Times hold building the graph.

    A peer runs under ``map_blocks``, with all its work in the task of the first chunk.
    """
    import dask.array as da

    call = _public_call(contest)
    given, *others = call.args
    if not isinstance(values := _values(given), np.ndarray):
        raise Lacking("its first operand is not one array")
    first = -(-len(values) // MAX_CHUNKS) if values.ndim > 3 else -1
    x = da.from_array(values, (first, *[-1] * (values.ndim - 1)), name=False).persist()
    operand = x if given is values else megarray.QuantizedArray(x, given.qtype)

    def ours() -> Chunks:
        return Chunks(_values(call.func(operand, *others, **call.keywords)))

    def mapped(run: Call) -> Any:
        results = []

        def task(block: Array, block_id: tuple[int, ...]) -> Array:
            results.extend([] if any(block_id) else [run()])
            return block

        # Dask would otherwise hash all of the peer's data to name its tasks.
        vars(task)["__dask_tokenize__"] = lambda: "peer"
        Chunks(x.map_blocks(task, meta=x._meta))
        return results[0]

    def peers() -> Iterator[Peer]:
        return (replace(peer, run=partial(mapped, peer.run)) for peer in contest.peers())

    return replace(contest, ours=ours, peers=peers)


WRAPPERS = {"out": _with_out, "dask": _through_dask}
ROADS = ("contiguous", "strided", "transposed", "torch", *WRAPPERS)


def on_road(case: Case, road: str) -> Case:
    def build(setup: Setup) -> Contest:
        if wrap := WRAPPERS.get(road):
            return wrap(case.build(setup))
        return case.build(replace(setup, inputs=road))

    return Case(f"{case.name} {road}", build)
