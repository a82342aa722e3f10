"""Prepared calls, and the caches that spare a repeated call its preparation.

Plans and kernels are kept under quantized schemes, so new scales find them again. A call that was
made lately is also kept whole, with its scales, in a cache that is bounded in bytes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from megarray.arrays import Array, DType, Shape, empty_beside
from megarray.config import Settings
from megarray.devices import Place
from megarray.dispatch import backends
from megarray.dispatch.operators import Operator
from megarray.dispatch.options import frozen
from megarray.locks import SETUP_LOCK
from megarray.plans.base import Plan, QTypes, Requested, Spec, Write
from megarray.plans.products import sum_scale
from megarray.plans.qparams import QParams
from megarray.quantized import QuantizedType

MAX_PLANS, MAX_CHUNK_PLANS = 1024, 64
MAX_RECENT_BYTES = 16 << 20
# A recent call is taken to hold so much, and so much more for each scale of its types.
CALL_BYTES, CHANNEL_BYTES = 8 << 10, 48

Options = tuple[Any, ...]
Selected = tuple[Write, Callable[[], Array] | None]  # The second makes an empty result.
# Each operand has its shape, dtype and quantized type, and whether it is prepacked.
Signature = tuple[tuple[Shape, DType, Any, bool] | None, ...]


@dataclass(slots=True)
class PreparedCall:
    """A validated call without its arrays: ``write(out, qparams, *arrays)`` runs it."""

    write: Write
    qparams: QParams
    empty: Any  # It makes an empty result, or is None at a place that has no tuned kernels.
    qtype: QuantizedType | None  # This and the rest describe the result.
    shape: Shape
    dtype: DType

    def result(self, like: Array, arrays: list[Any]) -> Array:
        """Run into a new array. Without an allocator, that is of the kind of ``like``."""
        out = self.empty() if self.empty else empty_beside(like, self.shape, self.dtype)
        self.write(out, self.qparams, *arrays)
        return out


def check_roles(operator: Operator, signature: Signature) -> None:
    op = operator.name
    for role, entry in zip(operator.roles_of(len(signature)), signature, strict=True):
        if entry is None:
            if not role.optional:
                raise TypeError(f"{op}: {role.name} must be an array, got None")
        elif entry[3] and not role.weight:
            raise TypeError(f"{op}: {role.name} must not be prepacked; only a weight may be")


@lru_cache(MAX_PLANS)
def planned(operator: Operator, options: Options, schemes: Signature) -> Plan:
    """Validate a call, in whose arguments each quantized type has given way to its scheme."""
    check_roles(operator, schemes)
    specs = [entry and Spec(*entry[:3]) for entry in schemes]
    for role, spec in zip(operator.roles_of(len(specs)), specs, strict=True):
        if spec and spec.scheme:  # Its values may have been reshaped or retyped in place.
            spec.scheme.check_values(operator.name, f"{role.name}.values", spec.shape, spec.dtype)
    return operator.planner(*options, *specs)


@lru_cache(MAX_PLANS)
def _selected(
    operator: Operator, options: Options, schemes: Signature, place: Place, settings: Settings
) -> Selected:
    plan = planned(operator, options, schemes)
    backends.check_room(operator.name, plan, place)
    return _kernel(plan, place, settings.threads, settings.kernels)


def _kernel(plan: Plan, place: Place, threads: int, kernels: bool) -> Selected:
    with SETUP_LOCK:
        return backends.select(plan, place, threads, kernels).write, backends.allocator(plan, place)


# Most chunks of a Dask array have equal plans, and choosing a kernel can take a millisecond.
selected_for_chunk = lru_cache(MAX_CHUNK_PLANS)(_kernel)


def _as_requested(operator: Operator, qtypes: QTypes, wanted: QuantizedType) -> Requested:
    roles = zip(operator.roles, qtypes, strict=False)
    factors = [qtype for role, qtype in roles if qtype and not (role.small or role.optional)]
    if not factors or any(qtype.axis is not None for qtype in (wanted, *factors)):
        return Requested(wanted.scheme, same_scale=False, same_type=False)
    inp, *weight = factors
    scale = sum_scale(inp.scales, weight[0].scales) if weight else inp.scales
    return Requested(wanted.scheme, wanted.scales == scale, not weight and wanted == inp)


class Validated(NamedTuple):
    """A call's plan and its numbers. ``options`` and ``schemes`` are the plan's key."""

    options: Options
    schemes: Signature
    plan: Plan
    qparams: QParams
    qtype: QuantizedType | None

    @staticmethod
    def of(
        operator: Operator, options: Options, signature: Signature, *, cached: bool = True
    ) -> "Validated":
        """``options`` must be frozen."""
        qtypes, requested = [entry and entry[2] for entry in signature], None
        schemes = tuple([x and (x[0], x[1], x[2] and x[2].scheme, x[3]) for x in signature])
        for i, option in enumerate(options):
            if isinstance(option, QuantizedType):
                stand_in, requested = _as_requested(operator, qtypes, option), option
                options = (*options[:i], stand_in, *options[i + 1 :])
        plan = (planned if cached else planned.__wrapped__)(operator, options, schemes)
        return Validated(options, schemes, plan, *plan.quantization(qtypes, requested))


# A key is an operator, its options, its signature, its place and its settings.
RECENT: dict[tuple[Any, ...], PreparedCall] = {}
_recent_bytes = 0


def _charge(nbytes: int) -> None:
    """Emptying a full cache needs no lock, and a call that comes again is quickly put back."""
    global _recent_bytes
    _recent_bytes += nbytes
    if _recent_bytes > MAX_RECENT_BYTES:
        _recent_bytes = 0
        RECENT.clear()


def prepare(
    operator: Operator, options: Options, signature: Signature, place: Place, settings: Settings
) -> PreparedCall:
    """The call that ``RECENT`` does not hold under these options as they were given."""
    key = operator, (options := frozen(operator.name, options)), signature, place, settings
    if (prepared := RECENT.get(key)) is not None:
        return prepared
    options, schemes, plan, qparams, qtype = Validated.of(operator, options, signature)
    write, empty = _selected(operator, options, schemes, place, settings)
    channels = sum(
        [x[2].channels for x in schemes if x and x[2]], qtype.scheme.channels if qtype else 0
    )
    _charge(CALL_BYTES + CHANNEL_BYTES * channels)
    qparams.on_growth = _charge
    prepared = RECENT[key] = PreparedCall(
        write, qparams, empty, qtype, plan.out_shape, plan.out_dtype
    )
    return prepared


def forget_calls() -> None:
    """Have every call validated and prepared anew."""
    _charge(MAX_RECENT_BYTES + 1)
    planned.cache_clear()
    _selected.cache_clear()
    selected_for_chunk.cache_clear()
