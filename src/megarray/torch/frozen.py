"""``freeze``, and the module that it returns."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from megarray.config import OPENMP
from megarray.interop import pytorch
from megarray.torch.batches import piece_count, piece_elements
from megarray.torch.lowering import Lowering, Weights
from megarray.torch.program import Program
from megarray.torch.signature import CALL, OP, Signature, Structure
from megarray.torch.threads import pytorch_team
from megarray.torch.tracing import holds, trace

MAX_SHAPES = 256


class Variant(NamedTuple):
    """A program, and the input sizes that it is for."""

    guard: str | None
    program: Program
    outputs: Structure
    piece_elements: float


def freeze(
    model: torch.nn.Module, /, *example_inputs: Any, **example_kwargs: Any
) -> "FrozenModule":
    """An inference module that gives the results of ``model`` with megarray's CPU kernels.

    ``model`` must be in eval mode and on the CPU. It is traced by ``torch.export`` as
    ``model(*example_inputs, **example_kwargs)``, and is neither changed nor kept. Convolutions and
    linear layers are fused with their pads, batch norms, scales, residuals and activations, and
    run channels last on prepacked weights. Every other operator is left to PyTorch.

    The frozen module takes arguments like the example's. The batch is the first axis, and may have
    any size. Other sizes may differ wherever the model's code does not depend on them.

    Pickle the module only to pass it to another process. To store a model, save its own weights.

    >>> model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU()).eval()
    >>> frozen = freeze(model, torch.ones(1, 3, 16, 16))
    >>> frozen(torch.ones(4, 3, 20, 20)).shape
    torch.Size([4, 8, 18, 18])
    """
    _check_model(model)
    signature, weights = Signature(example_inputs, example_kwargs), Weights()

    def variant(tensors: list[Tensor]) -> Variant:
        try:
            graph = trace(model, tensors, signature.nest)
        except Exception as error:
            raise ValueError(f"{OP}: model cannot be traced: {_reason(error)}") from error
        program = Lowering(graph, weights).program()
        return Variant(graph.guard, program, Structure(graph.output_spec), piece_elements(graph))

    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        variants = [variant(example := signature.tensors(example_inputs, example_kwargs))]
        # A size of 1 broadcasts and squeezes as no other does, so it always has its own trace.
        for tensors in _other_batches(example):
            if not any(holds(x.guard, tensors) for x in variants):
                with suppress(ValueError):  # The model itself may take only some batch sizes.
                    variants.append(variant(tensors))
    return FrozenModule(signature, variants)


def _check_model(model: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{OP}: model must be a torch.nn.Module, got {type(model).__name__}")
    for name, module in model.named_modules():
        if module.training:
            part = f"model.{name}" if name else "model"
            raise ValueError(f"{OP}: {part} is in training mode; call model.eval() first")
    for name, x in [*model.named_parameters(), *model.named_buffers()]:
        if not x.is_cpu:
            raise ValueError(f"{OP}: model.{name} is on {x.device}; call model.cpu() first")
        if torch.nn.parameter.is_lazy(x):
            raise ValueError(f"{OP}: model.{name} is not initialised; call the model once first")


def _reason(error: Exception) -> str:
    if "DataDependent" in type(error).__name__:
        return (
            "its control flow depends on the values in a tensor; "
            "use torch.where or torch.cond there, or freeze the submodules around it"
        )
    return f"{str(error).strip().partition(chr(10))[0]} ({type(error).__name__})"


def _other_batches(tensors: list[Tensor]) -> Iterator[list[Tensor]]:
    """The example with 1 and with 2 samples. The batch is the first tensor's first axis."""
    batch = next((x.shape[:1] for x in tensors if x.ndim), None)
    for count in (1, 2) if batch and batch[0] else ():
        yield [torch.cat([x[:1]] * count) if x.shape[:1] == batch else x for x in tensors]


class FrozenModule(torch.nn.Module):
    """The result of ``freeze``. It has no parameters and no state, so threads may share it."""

    def __init__(self, signature: Signature, variants: list[Variant]) -> None:
        super().__init__()
        self._signature, self._variants = signature, variants
        self._chosen: dict[tuple[Any, ...], Variant] = {}
        self.eval()

    @property
    def code(self) -> str:
        """The calls that are made for inputs like the example, as Python."""
        return self._variants[0].program.source

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if pytorch.is_compiling():
            return pytorch.uncompiled(self.forward)(*args, **kwargs)
        if torch.is_autocast_enabled("cpu"):  # PyTorch's part would change types under ours.
            with torch.autocast("cpu", enabled=False):
                return self.forward(*args, **kwargs)
        tensors = self._signature.tensors(args, kwargs)
        _, program, outputs, elements = self._variant(tensors)
        token = OPENMP.set(pytorch_team())
        try:
            if (count := piece_count(elements, tensors[0])) == 1:
                return outputs.nest(program.run(*tensors))
            pieces = map(program.run, *[x.tensor_split(count) for x in tensors])
            return outputs.nest([torch.cat(parts) for parts in zip(*pieces, strict=True)])
        finally:
            OPENMP.reset(token)

    def _variant(self, tensors: Sequence[Tensor]) -> Variant:
        if chosen := self._chosen.get(shapes := tuple([x.shape for x in tensors])):
            return chosen
        if not (chosen := next((x for x in self._variants if holds(x.guard, tensors)), None)):
            frozen, given = (
                ", ".join(str(tuple(x)) for x in own) for own in (self._signature.shapes, shapes)
            )
            raise ValueError(
                f"{CALL}: the trace for inputs of shape {frozen} does not hold for {given}; "
                f"freeze the model with such an example"
            )
        if len(self._chosen) >= MAX_SHAPES:
            self._chosen.clear()
        self._chosen[shapes] = chosen
        return chosen
