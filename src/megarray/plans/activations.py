"""The nonlinearities that may follow a product. ``formulas.activations`` has their arithmetic."""

from typing import Any, NamedTuple


class Activation(NamedTuple):
    name: str
    takes_integers: bool = False  # It is exact on integers, and commutes with a positive scale.
    parameters: tuple[Any, ...] = ()  # Kernels read these at run time.

    @property
    def blank(self) -> "Activation":
        """What shapes code: all but the values of the parameters."""
        return self._replace(parameters=(None,) * len(self.parameters))


IDENTITY, RELU = Activation("identity", True), Activation("relu", True)
_FIXED = map(Activation, ("sigmoid", "h_sigmoid", "h_swish", "silu", "gelu", "tanh"))
# A name alone gives these.
ACTIVATIONS = {
    "identity": IDENTITY,
    "relu": RELU,
    "relu6": Activation("clip", parameters=(0.0, 6.0)),
    **{x.name: x for x in _FIXED},
}
PARAMETERS = {"leaky_relu": ("slope",), "clip": ("low", "high")}
