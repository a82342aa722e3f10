"""``filter2d``, on flat rows, in which the channel count is only a distance::

    for each strip of columns:
        for each group of rows:
            stage:   convert the new rows and add their border
            across:  filter them into a ring, unless the kernel cannot be factored
            down:    sum the ring's windows, and convert them into the result

A plan compiles a few ways to sum, from the quickest to the most exact. A kernel's values take the
first whose worst error keeps an integer result within 0.75.
"""

from functools import lru_cache

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, Array, DType, is_float
from megarray.cpu.common.contiguous import MAX_COPIED_BYTES, contiguous
from megarray.cpu.filter.arithmetic import FIXED, PAIRS
from megarray.cpu.filter.launches import Way, bind, fills_of
from megarray.cpu.filter.weights import Weighted, candidates
from megarray.cpu.runtime import Launch
from megarray.cpu.targets import current_target
from megarray.formulas.separation import separated
from megarray.plans.base import Kernel
from megarray.plans.encoding import magnitude_of
from megarray.plans.filter import FilterPlan
from megarray.plans.qparams import QParams

MAX_ERROR = 0.249  # Rounding adds a half to this.
MAX_FLOAT32_TERMS = 4096  # Longer sums would drift.
MAX_ONE_PASS = 3  # Up to so many taps each way, a second pass over floats costs more than it saves.
MAX_KERNELS = 4  # One plan remembers the tables of so many.


def _is_bounded(plan: FilterPlan) -> bool:
    """Whether both the image and the result are integers, so that the result has a bound."""
    return not is_float(plan.dtype) and not is_float(plan.out_dtype)


def _sums(plan: FilterPlan, separable: bool) -> list[DType]:
    if plan.compute_dtype == FLOAT64 or (plan.terms > MAX_FLOAT32_TERMS and not _is_bounded(plan)):
        return [FLOAT64]
    if not _is_bounded(plan):
        return [FLOAT32]
    if plan.dtype.itemsize == 1 and separable and not plan.encoding.scaled:
        return [FIXED, FLOAT32, FLOAT64]
    is_long = not separable and plan.kernel_size[1] > 3
    has_pairs = plan.dtype.itemsize == 1 and is_long and current_target().has_pair_dot
    return [PAIRS if has_pairs else FLOAT32, FLOAT64]


def _separabilities(plan: FilterPlan) -> tuple[bool, ...]:
    """Whether a plan's kernels take two passes, or one, or either."""
    if max(plan.kernel_size) <= MAX_ONE_PASS and _sums(plan, True)[0] != FIXED:
        return (False,)
    return (True,) if plan.is_pair or 1 in plan.kernel_size else (True, False)


class Filter:
    """A prepared plan. Nothing is compiled after this, whatever the kernel's values."""

    def __init__(self, plan: FilterPlan, threads: int) -> None:
        self._plan, self.chosen = plan, lru_cache(MAX_KERNELS)(self._choose)
        self.launches: dict[Way, Launch | None] = {}
        for separable in _separabilities(plan):
            for place, sums in enumerate(_sums(plan, separable)):
                way = Way(sums, separable)
                self.launches[way] = bind(plan, way, place == 0, threads)
        self._fills = {way: fills_of(plan, way.sums) for way in self.launches}
        self._magnitude, self._has_levels = 0.0, False
        if _is_bounded(plan):
            fills = plan.border_value if plan.border == "constant" else ()
            limits = np.iinfo(plan.dtype)
            self._has_levels = all(x % 1 == 0 and limits.min <= x <= limits.max for x in fills)
            self._magnitude = max([magnitude_of(plan.dtype), *map(abs, fills)])

    def _forms(self, given: list[Array]) -> dict[bool, tuple[list[Array], float]]:
        """The passes of a kernel, separable and not, and how far their sums may be from its own."""
        if _separabilities(self._plan) == (False,):
            kernel = np.outer(*given) if self._plan.is_pair else given[0]
            return {False: ([kernel.reshape(self._plan.kernel_size)], 0)}
        if self._plan.is_pair:
            return {True: (given, 0)}
        kernel = given[0].reshape(self._plan.kernel_size)
        if 1 in kernel.shape:
            return {True: ([given[0], np.ones(1)][:: 1 if kernel.shape[1] == 1 else -1], 0)}
        magnitude = self._magnitude if _is_bounded(self._plan) else None
        vectors, error = separated(kernel, magnitude, self._plan.compute_dtype)
        return {True: (list(vectors), error), False: ([kernel], 0)}

    @np.errstate(all="ignore")
    def _choose(self, qparams: QParams, *given: tuple[DType, bytes]) -> tuple[Way, Array, Array]:
        """The way to sum a kernel, its table, and the border values."""
        plan, zero_point = self._plan, qparams.zero_point
        vectors = [np.frombuffer(data, dtype).astype(FLOAT64) for dtype, data in given]
        gain, offset = qparams.scale if plan.normalises else 1, 0.0
        if zero_point:
            total = float(np.prod([x.sum() for x in vectors]))
            offset = zero_point * ((0 if plan.normalises else 1) - total) * gain
        scale = qparams.out_scale if plan.encoding.scaled else 1
        forms, ways = self._forms(vectors), list(self.launches)
        for way in ways:
            (first, *rest), spent = forms[way.separable]
            allowed = MAX_ERROR * scale - spent * gain
            if not allowed > 0 or (not is_float(way.sums) and not self._has_levels):
                continue
            levels = self._magnitude, self._has_levels, scale, qparams.out_zero_point
            wanted = Weighted([first * gain, *rest], offset, plan.dtype, *levels)
            for table, error in candidates(wanted, way.sums):
                if error <= allowed or way == ways[-1] or not _is_bounded(plan):
                    return way, table, self._fills[way]
        raise AssertionError("the last way takes any kernel")

    def _flat(self, image: Array) -> Array:
        """A dense copy is quicker than gathering rows an element at a time."""
        if image.flags.c_contiguous or image.nbytes > MAX_COPIED_BYTES:
            return image
        size, strides = image.itemsize, image.strides
        if self._plan.format == "NHWC" and image.ndim > 2:
            pixel = self._plan.channels * size
            is_flat = strides[-2] == pixel and size in (pixel, strides[-1])
        else:
            is_flat = strides[-1] == size
        return image if is_flat else contiguous(image)

    def write(
        self, out: Array, qparams: QParams, kernel: Array, across: Array, *images: Array
    ) -> None:
        if across is None:
            way, table, fills = self.chosen(qparams, (kernel.dtype, kernel.tobytes()))
        else:
            given = (kernel.dtype, kernel.tobytes()), (across.dtype, across.tobytes())
            way, table, fills = self.chosen(qparams, *given)
        launch = self.launches[way]
        assert launch
        if len(images) == 1:
            launch.run(out, table, fills, self._flat(images[0]))
            return
        for own, image in zip(out, images, strict=True):
            launch.run(own, table, fills, self._flat(image))


def prepare(plan: FilterPlan, threads: int) -> Kernel | None:
    prepared = Filter(plan, threads)
    return Kernel("cpu.filter", prepared.write) if all(prepared.launches.values()) else None
