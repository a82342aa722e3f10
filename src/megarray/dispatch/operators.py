"""What a public function tells the dispatcher about itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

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
    # The last operand may be images whose sizes are no part of the plan. From the options, this
    # maps an image's number of axes to that of its height, which its width follows.
    height_axes: Callable[[Any], Mapping[int, int]] | None = None


class Operator:
    """A public function's name, its operands, and its validation.

    A plain string names an ordinary operand. ``planner`` takes the options, and then a ``Spec``
    (or None) for each operand. A quantized type among the options reaches it as ``Requested``.
    """

    __slots__ = ("height_axes", "name", "planner", "roles")

    def __init__(
        self, name: str, operands: Sequence[str | Role], planner: Callable[..., Plan]
    ) -> None:
        self.name, self.planner = name, planner
        self.roles = tuple(Role(x) if isinstance(x, str) else x for x in operands)
        self.height_axes = self.roles[-1].height_axes

    def roles_of(self, count: int) -> tuple[Role, ...]:
        """The role of each operand in a call that has ``count`` of them."""
        last = self.roles[-1]
        return self.roles + (last,) * (count - len(self.roles)) if last.repeated else self.roles

    def without_sizes(self, options: Any, entries: list[Any]) -> list[Any]:
        """Signatures of operands, in which each image has one pixel: see ``Role.height_axes``.

        A shape that the planner will refuse stays whole, for its message.
        """
        axes = self.height_axes(options) if self.height_axes else {}
        for i in range(len(self.roles) - 1, len(entries)):
            if entry := entries[i]:
                shape, dtype, qtype, packed = entry
                axis = axes.get(len(shape))
                if axis is not None and 0 not in shape and (qtype is None or qtype.axis is None):
                    entries[i] = (*shape[:axis], 1, 1, *shape[axis + 2 :]), dtype, qtype, packed
        return entries
