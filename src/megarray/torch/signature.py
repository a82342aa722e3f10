"""The form of the example's arguments, which every call of a frozen model must have too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from megarray.interop.pytorch import check_untraced

OP, CALL = "freeze", "frozen model"
FIXED = (type(None), bool, int, float, str, torch.dtype)  # No later change can reach these.


class Structure:
    """How leaves are nested. PyTorch's own record warns whenever it is unpickled."""

    def __init__(self, spec: Any) -> None:
        self.spec, self.is_leaf = spec, spec.is_leaf()

    def __reduce__(self) -> tuple[Any, ...]:
        children = [Structure(x) for x in self.spec.children()]
        return _structure, (self.spec.type, self.spec.context, children)

    def nest(self, leaves: Sequence[Any]) -> Any:
        return leaves[0] if self.is_leaf else pytree.tree_unflatten(leaves, self.spec)


def _structure(kind: Any, context: Any, children: list[Structure]) -> Structure:
    if kind is None:
        return Structure(pytree.tree_structure(0))
    return Structure(pytree.TreeSpec(kind, context, [x.spec for x in children]))


class Example(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]


def _flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Any]:
    return pytree.tree_flatten((args, dict(sorted(kwargs.items()))))


class Signature:
    """The nesting of the arguments, an ``Example`` for each tensor, and every other value."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        leaves, spec = _flatten(args, kwargs)
        self.structure, self.leaves = Structure(spec), leaves
        self.is_flat = not kwargs and all(isinstance(x, Tensor) for x in args)
        for index, x in enumerate(leaves):
            if isinstance(x, Tensor):
                _check_dense(OP, index, x)
                leaves[index] = Example(x.dtype, tuple(x.shape))
            elif not isinstance(x, FIXED):
                raise TypeError(
                    f"{OP}: input {index} must be a tensor, a number, a string or None, "
                    f"got {type(x).__name__}"
                )
        self.shapes = [x.shape for x in leaves if type(x) is Example]
        if not self.shapes:
            raise TypeError(f"{OP}: example_inputs must hold a tensor, as in freeze(model, images)")

    def nest(self, tensors: Sequence[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The example's (args, kwargs) with these tensors."""
        rest = iter(tensors)
        return self.structure.nest([next(rest) if type(x) is Example else x for x in self.leaves])

    def tensors(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        """The tensors of a call, which must otherwise be like the example."""
        leaves: Sequence[Any] = args
        if not self.is_flat or kwargs or len(args) != len(self.leaves):
            leaves, spec = _flatten(args, kwargs)
            if spec != self.structure.spec:
                raise TypeError(
                    f"{CALL}: (args, kwargs) must be arranged as the example's, "
                    f"{_outline(self.structure.spec)}; got {_outline(spec)}"
                )
        tensors = []
        for index, (x, example) in enumerate(zip(leaves, self.leaves, strict=True)):
            if type(example) is Example:
                _check_input(index, x, example)
                tensors.append(x)
            elif type(x) is not type(example) or repr(x) != repr(example):
                raise ValueError(
                    f"{CALL}: input {index} was frozen as {example!r}, got {x!r}; "
                    f"only tensors may change between calls"
                )
        return tensors


def _outline(spec: Any) -> str:
    return str(pytree.tree_unflatten([...] * spec.num_leaves, spec)).replace("Ellipsis", "_")


def _check_dense(op: str, index: int, x: Tensor) -> None:
    if not x.is_cpu or x.layout != torch.strided or x.is_nested:
        raise ValueError(
            f"{op}: input {index} must be a dense tensor on the CPU, got {x.layout} on {x.device}"
        )


def _check_input(index: int, x: Any, example: Example) -> None:
    if not isinstance(x, Tensor) or x.dtype != example.dtype or x.ndim != len(example.shape):
        got = f"{x.dtype} of shape {tuple(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(
            f"{CALL}: input {index} must be a {example.dtype} tensor with "
            f"{len(example.shape)} axes, as the example was; got {got}"
        )
    _check_dense(CALL, index, x)
    try:
        check_untraced(CALL, "input", x)
    except TypeError:
        raise TypeError(
            f"{CALL}: input {index} is being traced or transformed, which would miss megarray's "
            f"layers; give export, jit.trace, fx or torch.func the original model"
        ) from None
    if x.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{CALL}: input {index} requires grad, but megarray computes no gradients; "
            f"pass its .detach(), or call under torch.no_grad()"
        )
