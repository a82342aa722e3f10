"""What a public function tells the dispatcher about itself."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from megarray.plans.base import Plan


class Role(NamedTuple):
    """An operand's name, and how it differs from a required, large array."""

    name: str
    # A small operand may stay on the host whichever device runs the call, and has no say in the
    # device or in the kind of the result.
    small: bool = False
    optional: bool = False  # It may be None.
    weight: bool = False  # It may be prepacked.
    repeated: bool = False  # It is the last, and stands for any number of arrays.


class Operator:
    """A public function's name, its operands, and its validation.

    A plain string names an ordinary operand. ``planner`` takes the options, and then a ``Spec``
    (or None) for each operand. A quantized type among the options reaches it as ``Requested``.
    """

    __slots__ = ("name", "planner", "roles")

    def __init__(
        self, name: str, operands: Sequence[str | Role], planner: Callable[..., Plan]
    ) -> None:
        self.name, self.planner = name, planner
        self.roles = tuple(Role(x) if isinstance(x, str) else x for x in operands)

    def roles_of(self, count: int) -> tuple[Role, ...]:
        """The role of each operand in a call that has ``count`` of them."""
        last = self.roles[-1]
        return self.roles + (last,) * (count - len(self.roles)) if last.repeated else self.roles
