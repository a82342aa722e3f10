"""Turn a trace into a program. Between megarray's calls, values stay NumPy arrays.

An array costs a call less than a tensor does, and NumPy wakes no threads, whereas PyTorch's spin
for milliseconds after each operator and take the cores from ours.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

import megarray
from megarray.torch import nodes, steps
from megarray.torch.between import ArrayCall, array_call
from megarray.torch.layers import Layer, find_layers
from megarray.torch.nodes import Axes, aten, constant, map_arg, traced
from megarray.torch.program import Name, Program, Step, spelled
from megarray.torch.tracing import Trace

# The results of these depend on their input's strides, as may those of operators outside ATen.
READ_STRIDES = {
    *(aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten.sym_stride),
    *(aten.view, aten.view_as_complex, aten._reshape_alias),
}
DEFAULTS = {
    "stride": (1, (1, 1)),
    "dilation": (1, (1, 1)),
    "padding": (0, (0, 0)),
    "groups": (1,),
    "transpose_b": (False,),
}


class Weights:
    """The frozen model's own copies. Equal weights share one, also between traces."""

    def __init__(self) -> None:
        self._copies: dict[tuple[Any, ...], Any] = {}

    def _key(self, value: Tensor) -> tuple[Any, ...]:
        digest = hashlib.sha256(value.reshape(-1).view(torch.uint8).numpy().data).digest()
        return digest, value.shape, value.dtype

    def prepacked(self, weight: Tensor) -> Any:
        weight = weight.contiguous()
        packed = megarray.prepack(steps.to_array(weight), device="cpu")
        return self._copies.setdefault(("prepacked", *self._key(weight)), packed)

    def tensor(self, value: Tensor) -> Tensor:
        copy = value.clone()
        if copy.layout != torch.strided or not copy.is_contiguous() or copy.numel() < 2:
            return copy
        return self._copies.setdefault(self._key(copy), copy)


class Held(NamedTuple):
    """An array that equals a node's value.permute(axes)."""

    name: Name
    axes: Axes


class Lowering:
    def __init__(self, trace: Trace, weights: Weights) -> None:
        self.trace, self.weights, self.layers = trace, weights, find_layers(trace.graph)
        self.steps: list[Step] = []
        self.constants: dict[Name, Any] = {}
        self.arrays: dict[Node, Held] = {}
        self.tensors = {node: Name(f"input{i}") for i, node in enumerate(trace.inputs)}
        self.keeps_strides = any(map(_reads_strides, trace.graph.nodes))

    def program(self) -> Program:
        trace, inputs = self.trace, list(self.tensors.values())
        absorbed = {node for layer in self.layers.values() for node in layer.absorbed}
        for layer in self.layers.values():
            if layer.pad and len(layer.pad.users) == 1:
                absorbed.add(layer.pad)
        for node in trace.graph.nodes:
            if node in self.layers:
                self._layer(node, self.layers[node])
            elif node.op != "call_function" or node in absorbed or constant(node) is not None:
                continue
            elif call := array_call(node, {x: y.axes for x, y in self._held(node).items()}):
                self._array_call(node, call)
            else:
                args, kwargs = map_arg((node.args, node.kwargs), self._tensor)
                self.tensors[node] = self._emit(spelled(node.target), *args, **kwargs)
        outputs = self._outputs()
        return Program(inputs, self.constants, self.steps, outputs)

    def _emit(self, function: Any, /, *args: Any, **kwargs: Any) -> Name:
        self.steps.append(Step(Name(f"x{len(self.steps)}"), function, args, kwargs))
        return self.steps[-1].result

    def _keep(self, value: Any) -> Name:
        self.constants[name := Name(f"w{len(self.constants)}")] = value
        return name

    def _held(self, node: Node) -> dict[Node, Held]:
        return {x: self.arrays[x] for x in node.all_input_nodes if x in self.arrays}

    def _tensor(self, node: Node) -> Name:
        """The variable with a node's value as PyTorch has it."""
        if node in self.arrays and node not in self.tensors:
            name = self._emit(steps.to_tensor, self._array(node, tuple(range(traced(node).ndim))))
            self.tensors[node] = self._laid_out(node, name) if self.keeps_strides else name
        elif node not in self.tensors:
            copy = torch.utils._pytree.tree_map_only(Tensor, self.weights.tensor, constant(node))
            self.tensors[node] = self._keep(copy)
        return self.tensors[node]

    def _array(self, node: Node, axes: Axes) -> Name:
        """The variable with a node's value.permute(axes) as an array."""
        name, own = self.arrays.get(node) or (
            self._emit(steps.to_array, self._tensor(node)),
            tuple(range(len(axes))),
        )
        if own == axes:
            return name
        return self._emit(steps.transpose, name, tuple(map(own.index, axes)))

    def _laid_out(self, node: Node, name: Name) -> Name:
        """A tensor with its strides in the order that the model gave them."""
        strides = [nodes.hint(x) or 0 for x in traced(node).stride()]
        axes = tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))
        return self._emit(steps.laid_out, name, axes, nodes.inverse(axes))

    def _layer(self, node: Node, layer: Layer) -> None:
        inp = self._array(layer.inp, layer.inp_axes)
        weight = self._keep(self.weights.prepacked(layer.scaled_weight()))
        options: Any = map_arg(layer.options, self._tensor)
        # Each keyword costs every call some time.
        options = {name: x for name, x in options.items() if x not in DEFAULTS.get(name, ())}
        options["device"] = "cpu"
        if layer.bias.any():
            dtype = np.float64 if layer.weight.dtype == torch.float64 else np.float32
            options["bias"] = self._keep(layer.bias.numpy().astype(dtype))
        if layer.residual is not None:
            options["residual"] = self._array(*layer.residual)
        self.arrays[node] = Held(self._emit(layer.function, inp, weight, **options), layer.axes)

    def _array_call(self, node: Node, call: ArrayCall) -> None:
        def operand(x: Node) -> Name:
            is_array = isinstance(traced(x), Tensor)
            return self._array(x, call.inp_axes) if is_array else self._tensor(x)

        args: Any = map_arg(call.args, operand)
        self.arrays[node] = Held(self._emit(call.function, *args, **call.options), call.axes)

    def _outputs(self) -> list[Any]:
        finished: dict[Node, Name] = {}

        def finish(node: Node) -> Name:
            if node not in finished:
                name = self._tensor(node)
                if nodes.shape(node) and traced(node).ndim > 2 and node.op != "placeholder":
                    name = self._laid_out(node, name)
                finished[node] = name
            return finished[node]

        outputs: Any = map_arg(self.trace.outputs, finish)
        changes = [(self._tensor(x), self._tensor(new)) for x, new in self.trace.writes.items()]
        if shared := [name for name, x in self.constants.items() if isinstance(x, Tensor)]:
            own = {x: self._emit(steps.detached_from, x, shared) for x in finished.values()}
            outputs = [own[x] if isinstance(x, Name) else x for x in outputs]
        for change in changes:
            self._emit("aten.copy_.default", *change)
        return list(outputs)


def _reads_strides(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return isinstance(node.target, torch._ops.HigherOrderOperator)
    return node.target.overloadpacket in READ_STRIDES or node.target.namespace != "aten"
