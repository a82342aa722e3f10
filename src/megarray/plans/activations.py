"""The nonlinearities that may follow a product. ``formulas.epilogue`` has their arithmetic."""

from typing import NamedTuple


class Activation(NamedTuple):
    name: str
    takes_integers: bool = False  # It is exact on integers, and commutes with a positive scale.
    parameters: tuple[float, ...] = ()


IDENTITY, RELU = Activation("identity", True), Activation("relu", True)
ACTIVATIONS = {x.name: x for x in (IDENTITY, RELU, Activation("sigmoid"), Activation("h_swish"))}
