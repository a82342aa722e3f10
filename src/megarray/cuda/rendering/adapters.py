"""Formulas whose arguments a C declaration cannot name as they are."""

from collections.abc import Sequence

from megarray.arrays import Array, Namespace
from megarray.formulas import activations, resampling
from megarray.plans.activations import PARAMETERS, Activation


def activate(xp: Namespace, value: Array, activation: str, parameters: Sequence[Array]) -> Array:
    own = tuple(parameters[: len(PARAMETERS.get(activation, ()))])
    return activations.activate(xp, value, Activation(activation, parameters=own))


def filter_reach(xp: Namespace, interpolation: str, step: Array) -> Array:
    return resampling.reach(xp, interpolation.replace("nearest", "area"), step)


def filter_support(
    xp: Namespace, interpolation: str, antialias: bool, position: Array, step: Array, size: Array
) -> tuple[Array, Array]:
    if interpolation == "nearest":
        first = resampling.nearest(xp, position, size)
        return first, first + 1.0
    if antialias or interpolation == "area":
        return resampling.support(xp, position, resampling.reach(xp, interpolation, step), size)
    first = resampling.first_tap(xp, position, radius := resampling.RADII[interpolation])
    return first, first + 2 * radius


def tap_weight(
    xp: Namespace, interpolation: str, antialias: bool, offset: Array, step: Array
) -> Array:
    if interpolation == "nearest":
        return 0.0 * offset + 1.0
    if antialias or interpolation == "area":
        return resampling.weight(xp, interpolation, offset, step)
    return resampling.falloff(xp, interpolation, xp.abs(offset), resampling.WARP_CUBIC_SLOPE)
