"""A model as a graph of ATen calls that change nothing in place, and the sizes it holds for."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node

from megarray.torch import nodes
from megarray.torch.nodes import are_alike, arguments, aten, constant, map_arg, traced

Nest = Callable[[Sequence[Tensor]], tuple[tuple[Any, ...], dict[str, Any]]]

# These always return new memory. A schema cannot tell: that of dropout hides an alias.
FRESH = {
    *(aten.conv1d, aten.conv2d, aten.conv_transpose2d, aten.linear, aten.batch_norm),
    *(aten.layer_norm, aten.group_norm, aten.add, aten.mul, aten.cat, aten.max_pool2d),
    *(aten.relu, aten.hardtanh, aten.hardswish, aten.leaky_relu, aten.silu, aten.gelu),
    *(aten.mean, aten.avg_pool2d, aten.adaptive_avg_pool2d, aten.sigmoid, aten.sub, aten.clone),
    aten.sym_size,
}
VIEWS = {aten.slice, aten.permute, aten.transpose, aten.view, aten.reshape, aten.flatten}
MAX_TERMS = 64
DROPOUTS = (aten.dropout, aten.dropout_, aten.feature_dropout, aten.feature_dropout_)
# A view fails on strides other than the example's. With no writes left, a copy serves as well.
REPLACED = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
}


class Trace(NamedTuple):
    graph: Graph
    inputs: list[Node]
    writes: dict[Node, Node]  # The new values of inputs that the model changes in place.
    outputs: list[Any]
    output_spec: Any
    guard: str | None  # Python on the inputs' sizes, which is true where the graph holds.


def trace(model: torch.nn.Module, tensors: Sequence[Tensor], nest: Nest) -> Trace:
    """Trace the call whose (args, kwargs) are ``nest(tensors)``."""
    try:
        program = _export(_Flat(model, nest), tensors, free_axes=None)
    except Exception:  # Some code cannot compute with a symbolic height or width.
        program = _export(_Flat(model, nest), tensors, free_axes=1)
    module = program.graph_module
    with module._set_replace_hook(program.graph_signature.get_replace_hook()):
        is_pure = _undo_writes(module.graph)
    if not is_pure:
        module.recompile()
        program = program.run_decompositions({})
    graph, signature = program.graph, program.graph_signature
    state, inputs = {**program.state_dict, **program.constants}, {}
    for node, entry in zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
        if entry.kind == InputKind.USER_INPUT:
            inputs[node.name] = node
        elif isinstance(value := state.get(entry.target or ""), torch.Tensor):
            node.meta["constant"] = value.detach()
        else:
            raise ValueError(f"it uses {entry.target or 'an operator with side effects'}")
    for node in graph.find_nodes(op="get_attr"):  # These are the branches of torch.cond and such.
        branch = node.meta["constant"] = operator.attrgetter(node.target)(program.graph_module)
        for part in branch.modules():
            part._tracer_cls = None  # Unpickling could not make the tracer of export.
    _simplify(graph)
    writes, outputs = {}, []
    results: Any = graph.output_node().args[0]
    for value, result in zip(results, signature.output_specs, strict=True):
        if result.kind == OutputKind.USER_OUTPUT:
            outputs.append(value)
        elif result.kind == OutputKind.USER_INPUT_MUTATION:
            writes[inputs[result.target or ""]] = value
        else:
            raise ValueError(f"it changes {result.target}, and a frozen model has no state")
    given = list(inputs.values())
    return Trace(graph, given, writes, outputs, program.call_spec.out_spec, _guard(given))


class _ShortSizes(torch.overrides.TorchFunctionMode):
    """Stop a trace whose formulas for sizes grow, as TensorFlow's padding doubles them by layer."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for size in result.shape if nodes.is_dense(result) else ():
            if isinstance(size, torch.SymInt) and _terms(size.node.expr) > MAX_TERMS:
                raise ValueError("a size depends on the input's in too intricate a way")
        return result


def _terms(formula: Any) -> int:
    return 1 + sum(map(_terms, formula.args))


class _Flat(torch.nn.Module):
    """A model that takes a list of tensors, so that no argument's form can trouble export."""

    def __init__(self, model: torch.nn.Module, nest: Nest) -> None:
        super().__init__()
        self.model, self.nest = model, nest

    def forward(self, tensors: list[Tensor]) -> Any:
        args, kwargs = self.nest(tensors)
        with _ShortSizes():
            return self.model(*args, **kwargs)


def _export(model: _Flat, tensors: Sequence[Tensor], free_axes: int | None) -> ExportedProgram:
    """Export takes one tensor in two places for one input, and may write, so it gets copies."""
    copies = [x.detach().clone() for x in tensors]
    free = [{axis: Dim.AUTO for axis, n in enumerate(x.shape[:free_axes]) if n > 1} for x in copies]
    return torch.export.export(model, (copies,), dynamic_shapes=(free,), strict=False)


def _guard(inputs: list[Node]) -> str | None:
    sizes = [n for x in inputs for n in traced(x).shape]
    symbol = next((n for n in sizes if isinstance(n, torch.SymInt)), None)
    if symbol is None:
        return " and ".join(f"L['t{i}'] == {n}" for i, n in enumerate(sizes))
    return symbol.node.shape_env.produce_guards_expression(sizes, ignore_static=False)


def holds(guard: str | None, tensors: Sequence[Tensor]) -> bool:
    """Whether a trace's guard admits these inputs."""
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

    sizes = [n for x in tensors for n in x.shape]
    names = {**SYMPY_INTERP, "L": {f"t{i}": n for i, n in enumerate(sizes)}}
    try:
        return not guard or bool(eval(guard, names))
    except ZeroDivisionError:
        return False


def _packet(node: Any) -> Any:
    return getattr(getattr(node, "target", None), "overloadpacket", None)


def _writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _is_private(value: Any, user: Node) -> bool:
    """Whether nothing but ``user`` can see the memory of ``value`` from then on."""
    if _packet(value) not in FRESH | VIEWS:
        return False
    if not all(x is user or (x < user and _packet(x) in FRESH) for x in value.users):
        return False
    return _packet(value) in FRESH or _is_private(value.args[0], value)


def _is_identity(node: Node) -> bool:
    """Whether a call returns its input, or a view of all of it."""
    if _packet(node) in DROPOUTS:
        return not arguments(node)["train"] or arguments(node)["p"] == 0
    if node.target != aten.slice.Tensor:
        return False
    inp, dim, start, end, step = arguments(node).values()
    size = traced(inp).shape[dim]
    reaches = end is None or (type(end) is int and end >= (size if type(size) is int else 2**62))
    return start in (None, 0) and step == 1 and reaches


def _undo_writes(graph: Graph) -> bool:
    """Make each write that nothing else can see an ordinary call. Returns whether none is left.

    PyTorch can remove any write, but takes several times as long as the trace to do so.
    """
    for node in list(graph.nodes):
        target: Any = node.target
        if _is_identity(node):
            node.replace_all_uses_with(arguments(node)["self"])
            graph.erase_node(node)
        elif isinstance(target, torch._ops.HigherOrderOperator):
            return False  # Its subgraph may write.
        elif _packet(node) in (aten.batch_norm, aten.instance_norm):
            given = arguments(node)  # These update their statistics, whatever the schema says.
            if given["running_mean"] and (given.get("training") or given.get("use_input_stats")):
                return False
        elif _writes(node):
            name, written = target._opname, node.args[0] if node.args else None
            twin = getattr(getattr(aten, name[:-1], None), target._overloadname, None)
            if target.namespace != "aten" or twin is None or not name.endswith("_"):
                return False
            if not _is_private(written, node):
                return False
            if not all(are_alike(x, node) for x in node.all_input_nodes):
                return False  # The twin might promote the type.
            node.target = twin
    return True


def _simplify(graph: Graph) -> None:
    """Respell some calls, and compute all that depends only on the weights."""
    for node in list(graph.nodes):
        node.target = REPLACED.get(node.target, node.target)
        if node.target == aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target == aten._native_batch_norm_legit_no_training.default:
            if all(x.target is operator.getitem and x.args[1] == 0 for x in node.users):
                for result in list(node.users):
                    result.target = aten.batch_norm.default
                    result.args = (*node.args[:5], False, *node.args[5:], False)
        elif (inp := _silu_input(node)) is not None:
            node.target, node.args = aten.silu.default, (inp,)
        elif node.op == "call_function" and _is_foldable(node):
            args, kwargs = map_arg((node.args, node.kwargs), constant)
            node.meta["constant"] = node.target(*args, **kwargs)
    graph.eliminate_dead_code()


def _silu_input(node: Node) -> Node | None:
    """The ``x`` of ``x * sigmoid(x)``, unless that is a constant."""
    if node.target != aten.mul.Tensor:
        return None
    for x, gate in itertools.permutations(node.all_input_nodes, 2):
        if gate.target == aten.sigmoid.default and gate.args == (x,) and constant(x) is None:
            return x if are_alike(x, node) else None
    return None


def _is_foldable(node: Node) -> bool:
    target = node.target
    is_pure = target is operator.getitem or (
        isinstance(target, torch._ops.OpOverload)
        and target.namespace == "aten"
        and torch.Tag.nondeterministic_seeded not in target.tags
    )
    return is_pure and all(constant(x) is not None for x in node.all_input_nodes)
