"""The layers of a call's graph."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from dask.array.blockwise import blockwise
from dask.array.core import from_array
from dask.array.creation import empty_like
from dask.array.utils import meta_from_array

from megarray.arrays import Array, DType, cast, namespace
from megarray.lazy.cuts import Cuts, Labelled, Lazy, shared
from megarray.plans.base import Plan
from megarray.plans.qparams import QParams


class Runner(Protocol):
    """Runs a plan on a worker, by default with the whole call's ``qparams``."""

    @property
    def qparams(self) -> QParams: ...

    def placed(self, chunk: Array) -> Array:
        """A chunk of the last operand on the device where a plan would run on it."""

    def __call__(self, plan: Plan, *chunks: Any, qparams: QParams | None = None) -> Array: ...


def _index(labels: Iterable[Hashable] | None) -> tuple[str, ...] | None:
    """Labels as Dask takes them, which sorts them."""
    return None if labels is None else tuple(map(str, labels))


def _bare(block: Any) -> Any:
    """Dask nests a chunk in one list for each axis that the result lacks."""
    return _bare(block[0]) if isinstance(block, list) else block


@dataclass(frozen=True)
class Task:
    function: Callable[..., Array]
    fixed: tuple[Any, ...]

    def __call__(self, *blocks: Any) -> Array:
        with np.errstate(all="ignore"):  # NaN and overflow are results, as in the kernels.
            return self.function(*self.fixed, *map(_bare, blocks))


class Graph(NamedTuple):
    """The maker of one call's layers. ``like`` is an array of the kind that its chunks are."""

    op: str
    run: Runner
    like: Array

    def meta(self, ndim: int, dtype: DType) -> Array:
        return meta_from_array(cast(namespace(self.like), self.like, dtype), ndim)

    def layer(
        self,
        function: Callable[..., Array],
        plan: Plan,
        cuts: dict[Hashable, Cuts],
        operands: Sequence[Labelled],
        *fixed: Any,
    ) -> Lazy:
        """An array whose chunks are ``function(run, plan, *fixed, *chunks of operands)``.

        ``cuts`` has the label and chunks of each axis of the result. Operands must be cut alike
        along axes of one label, or not at all, and be whole along those that the result lacks.
        """
        known = {label for _, labels in operands for label in labels or ()}
        return blockwise(
            Task(function, (self.run, plan, *fixed)),
            _index(cuts),
            *(entry for x, labels in operands for entry in (x, _index(labels))),
            token=self.op,
            new_axes={str(label): own for label, own in cuts.items() if label not in known},
            adjust_chunks={str(label): own for label, own in cuts.items()},
            align_arrays=False,
            meta=self.meta(len(cuts), plan.out_dtype),
        )

    def whole(self, plan: Plan, *operands: Any) -> Lazy:
        """The result of ``plan`` as one chunk."""
        cuts: dict[Hashable, Cuts] = {axis: (size,) for axis, size in enumerate(plan.out_shape)}
        return self.layer(_unchanged, plan, cuts, list(map(shared, operands)))

    def squeezed(self, x: Lazy, axes: tuple[int, ...]) -> Lazy:
        """``x`` without ``axes``, of size 1. Dask's own would turn a last element into a scalar."""
        kept = tuple(axis for axis in range(x.ndim) if axis not in axes)
        task, meta = Task(_squeeze, (axes,)), self.meta(len(kept), x.dtype)
        return blockwise(task, kept, x, tuple(range(x.ndim)), token=self.op, meta=meta)

    def empty(self, plan: Plan) -> Lazy:
        """A result without elements, which reads nothing."""
        like = from_array(self.meta(1, plan.out_dtype), -1, asarray=False)
        return empty_like(like, shape=plan.out_shape, chunks=-1)


def _squeeze(axes: tuple[int, ...], x: Array) -> Array:
    return namespace(x).squeeze(x, axes)


def _unchanged(run: Runner, plan: Plan, *operands: Any) -> Array:
    return run(plan, *operands)
