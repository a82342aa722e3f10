"""What the operators' graphs are made of."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import delayed
from dask.utils import parse_bytes

from megarray.arrays import Array, DType, cast, namespace
from megarray.plans.base import Plan
from megarray.prepacked import Prepacked
from megarray.quantized import QuantizedType

# Runs a plan on a worker: ``runner(plan, *operands)``.
Runner = Callable[..., Array]
Cuts = tuple[int, ...]  # the sizes of the chunks along one axis
Labels = Sequence[Hashable]
# An operand with a label for each of its axes, or with None if each task gets it as it is.
Labelled = tuple[Any, Labels | None]


def is_lazy(x: Any) -> bool:
    return isinstance(x, da.Array)


def without_empty_chunks(x: Any) -> Any:
    if is_lazy(x) and x.size and any(0 in cuts for cuts in x.chunks):
        return x.rechunk(tuple(tuple(filter(None, cuts)) for cuts in x.chunks))
    return x


def chunked(x: Array, chunks: Any) -> da.Array:
    """A Dask array with these chunks, from one or from a copy of a NumPy array."""
    return x.rechunk(chunks) if is_lazy(x) else da.from_array(x, chunks)


def shared(x: Any) -> Labelled:
    """An operand that every task needs whole. It enters the graph once."""
    if x is None:
        return None, None
    if isinstance(x, Prepacked):
        return delayed(x, traverse=False), None
    x = chunked(x, -1)
    return x, [(x.name, axis) for axis in range(x.ndim)]


def positions(cuts: Cuts, label: Hashable) -> Labelled:
    """An operand that tells each task where it is along an axis: see ``span``."""
    return da.arange(sum(cuts), chunks=(cuts,)), [label]


def span(numbers: Array) -> slice:
    """The range that a chunk of ``positions`` stands for."""
    return slice(int(numbers[0]), int(numbers[-1]) + 1)


def part(numbers: Any, cut: slice) -> Any:
    """The scales or zero points of some channels. One for all stays as it is."""
    return numbers[cut] if isinstance(numbers, tuple) else numbers


def qtype_part(qtype: QuantizedType, cut: slice) -> QuantizedType:
    return replace(qtype, scale=part(qtype.scale, cut), zero_point=part(qtype.zero_point, cut))


def bounded(cuts: Cuts, bytes_each: float, like: Sequence[Any]) -> Cuts:
    """Split ``cuts`` where a chunk would outgrow both Dask's chunk size and those of ``like``."""
    sizes = [math.prod(x.chunksize) * x.itemsize for x in like if is_lazy(x)]
    limit = max(parse_bytes(dask.config.get("array.chunk-size")), *sizes, 0)
    step = max(1, int(limit // bytes_each))
    return tuple(min(step, cut - start) for cut in cuts for start in range(0, cut, step))


def _index(labels: Iterable[Hashable] | None) -> tuple[str, ...] | None:
    """Labels as Dask takes them, which sorts them."""
    return None if labels is None else tuple(map(str, labels))


def _bare(block: Any) -> Any:
    """Dask nests a chunk in one list for each axis that the result lacks."""
    return _bare(block[0]) if isinstance(block, list) else block


@dataclass(frozen=True)
class _Task:
    function: Callable[..., Array]
    fixed: tuple[Any, ...]

    def __call__(self, *blocks: Any) -> Array:
        with np.errstate(all="ignore"):  # NaN and overflow are results, as in the kernels
            return self.function(*self.fixed, *map(_bare, blocks))


class Graph(NamedTuple):
    """The maker of one call's layers. ``like`` is an array of the kind that its chunks are."""

    op: str
    run: Runner
    like: Array

    def meta(self, ndim: int, dtype: DType) -> Array:
        return da.utils.meta_from_array(cast(namespace(self.like), self.like, dtype), ndim)

    def layer(
        self,
        function: Callable[..., Array],
        plan: Plan,
        cuts: dict[Hashable, Cuts],
        operands: Sequence[Labelled],
    ) -> da.Array:
        """An array whose chunks are ``function(run, plan, *chunks of operands)``.

        ``cuts`` has the label and chunks of each axis of the result. Operands must be cut alike
        along axes of one label, or not at all, and be whole along those that the result lacks.
        """
        known = {label for _, labels in operands for label in labels or ()}
        return da.blockwise(
            _Task(function, (self.run, plan)),
            _index(cuts),
            *(entry for x, labels in operands for entry in (x, _index(labels))),
            token=self.op,
            new_axes={str(label): own for label, own in cuts.items() if label not in known},
            adjust_chunks={str(label): own for label, own in cuts.items()},
            align_arrays=False,
            meta=self.meta(len(cuts), plan.out_dtype),
        )

    def whole(self, plan: Plan, *operands: Any) -> da.Array:
        """The result of ``plan`` as one chunk."""
        cuts: dict[Hashable, Cuts] = {axis: (size,) for axis, size in enumerate(plan.out_shape)}
        return self.layer(_unchanged, plan, cuts, list(map(shared, operands)))

    def squeezed(self, x: da.Array, axes: tuple[int, ...]) -> da.Array:
        """``x`` without ``axes``, of size 1. Dask's own would turn a last element into a scalar."""
        kept = tuple(axis for axis in range(x.ndim) if axis not in axes)
        task, meta = _Task(_squeeze, (axes,)), self.meta(len(kept), x.dtype)
        return da.blockwise(task, kept, x, tuple(range(x.ndim)), token=self.op, meta=meta)

    def empty(self, plan: Plan) -> da.Array:
        """A result without elements, which reads nothing."""
        like = da.from_array(self.meta(1, plan.out_dtype), -1, asarray=False)
        return da.empty_like(like, shape=plan.out_shape, chunks=-1)


def _squeeze(axes: tuple[int, ...], x: Array) -> Array:
    return namespace(x).squeeze(x, axes)


def _unchanged(run: Runner, plan: Plan, *operands: Any) -> Array:
    return run(plan, *operands)
