"""Formulas whose arguments a C declaration cannot name as they are."""

from collections.abc import Sequence

from megarray.arrays import Array, Namespace
from megarray.formulas import activations
from megarray.plans.activations import PARAMETERS, Activation


def activate(xp: Namespace, value: Array, activation: str, parameters: Sequence[Array]) -> Array:
    own = tuple(parameters[: len(PARAMETERS.get(activation, ()))])
    return activations.activate(xp, value, Activation(activation, parameters=own))
