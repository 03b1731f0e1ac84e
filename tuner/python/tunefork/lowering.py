"""From PyTorch's graph to one of `ref` operators, and the task's tensors."""

import operator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from tunefork import decompositions, masks
from tunefork.errors import ModelError, UncoveredError, place_of_node, quietly
from tunefork.graph import TYPES, Graph, Value, ancestors
from tunefork.rules import RULES, Call, complex_numbers
from tunefork.rules.elementwise import converted, filled
from tunefork.tracing import Trace

# A constant with more elements than this is an input of the task.
_INLINE_COUNT = 16


@dataclass
class TaskTensor:
    value: Value
    role: str
    example: torch.Tensor | None = None
    # Where a call of the model has it: a position among the arguments' leaves, or the names of a part of its state.
    argument: int | None = None
    paths: list[str] = field(default_factory=list)
    # Then the task has it as it lies in memory, with PyTorch's dimension 1 last, so that a call need not copy it.
    is_channels_last: bool = False


@dataclass
class Lowered:
    graph: Graph
    tensors: dict[str, TaskTensor]
    # What each output and inout tensor ends up as.
    results: dict[Value, Value]
    # For each leaf of what forward returns: a tensor, or a constant of Python's.
    returned: list[Any]


def _value_like(like: Any, name: str | None = None) -> Value:
    """A complex tensor has its parts in one more dimension."""
    return Value((*like.shape, *[2] * like.dtype.is_complex), like.dtype.to_real(), name)


def _is_channels_last(like: Any) -> bool:
    if not isinstance(like, torch.Tensor) or like.dim() not in (4, 5) or like.is_complex() or like.is_contiguous():
        return False
    return like.is_contiguous(memory_format=torch.channels_last if like.dim() == 4 else torch.channels_last_3d)


def _arguments(op: Any, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    positional, named = list(args), {}
    for argument in op._schema.arguments[len(args) :]:
        value = kwargs.get(argument.name, argument.default_value)
        if argument.kwarg_only:
            named[argument.name] = value
        else:
            positional.append(value)
    return positional, named


class _Lowering:
    def __init__(self, trace: Trace, path: str) -> None:
        self.trace, self.path, self.graph = trace, path, Graph()
        self.tensors: dict[str, TaskTensor] = {}
        self.values: dict[torch.fx.Node, Any] = {}
        # By operator, its first use that nothing runs.
        self.refusals: dict[str, str] = {}
        self.state_values: dict[int, TaskTensor] = {}
        self.arguments: dict[str, TaskTensor] = {}

    def declare(self, name: str, like: Any, role: str, example: torch.Tensor | None = None) -> TaskTensor:
        while name in self.tensors or (role == "output" and name in self.trace.state):
            name += "_"
        self.tensors[name] = TaskTensor(_value_like(like, name), role, example)
        return self.tensors[name]

    def lay_out(self, tensor: TaskTensor, like: Any) -> TaskTensor:
        if _is_channels_last(like):
            tensor.is_channels_last, tensor.value.shape = True, (like.shape[0], *like.shape[2:], like.shape[1])
        return tensor

    def for_model(self, tensor: TaskTensor) -> Value:
        if not tensor.is_channels_last:
            return tensor.value
        last = len(tensor.value.sizes) - 1
        value = self.graph.permute(tensor.value, [0, last, *range(1, last)])
        value.dtype = tensor.value.dtype
        return value

    def for_task(self, tensor: TaskTensor, value: Value) -> Value:
        return self.graph.permute(value, [0, *range(2, len(value.sizes)), 1]) if tensor.is_channels_last else value

    def state(self, name: str) -> TaskTensor:
        example = self.trace.state[name]
        if id(example) not in self.state_values:
            paths = [path for path, it in self.trace.state.items() if it is example]
            self.state_values[id(example)] = self.lay_out(self.declare(paths[0], example, "input", example), example)
            self.state_values[id(example)].paths = paths
        return self.state_values[id(example)]

    def constant(self, node: torch.fx.Node, tensor: torch.Tensor) -> Value:
        if self.trace.sampler.is_random(tensor):
            raise ModelError(
                f"{place_of_node(next(iter(node.users)), self.path)}: a random or large tensor is used that is no "
                "argument and no attribute of a layer; make it one with register_buffer"
            )
        if tensor.is_complex():
            return self.declare("constant", tensor, "input", tensor).value
        if tensor.dtype not in TYPES or not tensor.numel():
            return Value(tuple(tensor.shape), tensor.dtype)
        call, flat = Call(self.graph, "full", tuple(tensor.shape), tensor.dtype), tensor.flatten()
        if bool((flat == flat[0]).all()):
            value = filled(call, flat[0].item())
        elif len(flat) <= _INLINE_COUNT:
            parts = [filled(Call(self.graph, "full", (1,), tensor.dtype), it) for it in flat.tolist()]
            value = self.graph.reshape(self.graph.concat(parts, 0), call.shape)
        else:
            return self.declare("constant", tensor, "input", tensor).value
        value.dtype = tensor.dtype
        return value

    def add_inputs(self, program: ExportedProgram) -> None:
        nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        specs = program.graph_signature.input_specs
        # The state keeps its names, since a checkpoint has them.
        for spec in specs:
            if spec.target in self.trace.state and spec.kind != InputKind.CONSTANT_TENSOR:
                self.values[nodes[spec.arg.name]] = self.for_model(self.state(spec.target))
        arguments = enumerate(self.trace.arguments)
        for spec in specs:
            node = nodes[spec.arg.name]
            if spec.kind == InputKind.CONSTANT_TENSOR and node.users:
                self.values[node] = self.constant(node, program.constants[spec.target])
            elif spec.kind == InputKind.USER_INPUT:
                position, example = next(arguments)
                self.values[node] = example
                if isinstance(example, torch.Tensor):
                    tensor = self.lay_out(self.declare(node.name, example, "input", example), example)
                    tensor.argument, self.values[node] = position, self.for_model(tensor)
                    self.arguments[node.name] = tensor

    def operand(self, node: torch.fx.Node) -> Any:
        value, like = self.values[node], node.meta.get("val")
        if isinstance(value, Value) and isinstance(like, torch.Tensor) and like.is_complex():
            return complex_numbers.split(Call(self.graph, "select", tuple(like.shape), like.dtype.to_real()), value)
        return value

    def apply(self, node: torch.fx.Node, args: Any, kwargs: Any) -> Any:
        op, expected = node.target, node.meta.get("val")
        if op is operator.getitem:
            if args[1] >= len(args[0]) or args[0][args[1]] is None:
                raise UncoveredError(f"is covered, but not its result {args[1] + 1}")
            return args[0][args[1]]
        likes = list(expected) if isinstance(expected, list | tuple) else [expected]
        if not isinstance(op, torch._ops.OpOverload) or not isinstance(likes[0], torch.Tensor):
            is_item = "_local_scalar_dense" in str(op)
            raise UncoveredError("turns a tensor's value into a Python number" if is_item else "is not covered")
        if any(isinstance(size, torch.SymInt) for size in likes[0].shape):
            raise UncoveredError("gives a shape that depends on a tensor's values")
        name = op.__name__.partition(".")[0]
        tensors = [likes[0], *(it.meta.get("val") for it in node.all_input_nodes)]
        tensors = [it for it in tensors if isinstance(it, torch.Tensor)]
        is_complex = any(it.is_complex() for it in tensors)
        if op.namespace not in ("aten", "prims", "tunefork") or not (name in RULES or is_complex):
            if torch.Tag.nondeterministic_seeded in op.tags:
                raise UncoveredError(
                    "draws random numbers" + ("; call eval() on the model" if "dropout" in name else "")
                )
            raise UncoveredError("is not covered")
        for like in tensors:
            if like.dtype.to_real() not in TYPES or like.layout != torch.strided:
                raise UncoveredError(
                    f"is not covered for {like.dtype if like.layout == torch.strided else like.layout}"
                )
        call = Call(self.graph, name, tuple(likes[0].shape), likes[0].dtype, [*tensors, None][1])
        if 0 in call.shape and len(likes) == 1:
            return Value(call.shape, call.dtype)
        positional, named = _arguments(op, args, kwargs)
        given = (
            complex_numbers.apply(call, positional, named) if is_complex else RULES[name](call, *positional, **named)
        )
        for result, like in zip(given if isinstance(given, list) else [given], likes, strict=False):
            if isinstance(result, Value) and result.shape is None:
                result.shape = tuple(like.shape)
            if isinstance(result, Value) and result.dtype is None:
                result.dtype = like.dtype
        return given

    def add_node(self, node: torch.fx.Node) -> None:
        """After a refusal it goes on, to name every operator that is missing."""
        place = place_of_node(node, self.path)
        self.graph.place = Path(place.partition(": in ")[0]).name
        expected = node.meta.get("val")
        if all(it in self.values for it in node.all_input_nodes):
            try:
                self.values[node] = self.apply(node, *torch.fx.map_arg((node.args, node.kwargs), self.operand))
                return
            except UncoveredError as error:
                source = node.args[0] if node.target is operator.getitem else node
                name = str(getattr(source.target, "overloadpacket", source.target))
                self.refusals.setdefault(name, f"{place}: {name} {error}")
        if isinstance(expected, torch.Tensor) and all(isinstance(size, int) for size in expected.shape):
            self.values[node] = _value_like(expected)

    def add_outputs(self, program: ExportedProgram, leaves: Any) -> Lowered:
        lowered = Lowered(self.graph, self.tensors, {}, [])
        specs = program.graph_signature.output_specs
        count = sum(spec.kind == OutputKind.USER_OUTPUT for spec in specs)
        for spec, leaf in zip(specs, leaves, strict=True):
            value = self.operand(leaf) if isinstance(leaf, torch.fx.Node) else leaf
            if isinstance(value, complex_numbers.Pair):
                raise ModelError(
                    f"{place_of_node(leaf, self.path)}: a result is complex; give torch.view_as_real of it"
                )
            if spec.kind == OutputKind.USER_OUTPUT:
                name = "output" if count == 1 else f"output_{len(lowered.returned)}"
                tensor = self.declare(name, value, "output") if isinstance(value, Value) else value
                if isinstance(value, Value) and any(it.is_channels_last for it in self.tensors.values()):
                    self.lay_out(tensor, leaf.meta.get("val"))
                lowered.returned.append(tensor)
            else:
                is_argument = spec.kind == OutputKind.USER_INPUT_MUTATION
                tensor = self.arguments[spec.target] if is_argument else self.state(spec.target)
                tensor.role = "inout"
                if value.shape != self.for_model(tensor).shape:
                    raise ModelError(f"{self.path}: forward gives {spec.target} another shape")
                if tensor.value.dtype and not tensor.value.dtype.is_floating_point:
                    value = converted(Call(self.graph, "copy", value.shape, tensor.value.dtype), value)
            if isinstance(tensor, TaskTensor):
                lowered.results[tensor.value] = self.for_task(tensor, value)
        return lowered


def _needed(graph: torch.fx.Graph) -> list[torch.fx.Node]:
    needed = set(graph.find_nodes(op="output"))
    for node in reversed(graph.nodes):
        needed.update(node.all_input_nodes if node in needed else ())
    return [node for node in graph.nodes if node in needed and node.op in ("call_function", "output")]


def lower(trace: Trace, path: str) -> Lowered:
    with quietly():
        program = trace.program.run_decompositions(decompositions.table())
    masks.drop_idle_masks(program.graph)
    lowering = _Lowering(trace, path)
    lowering.add_inputs(program)
    *calls, output = _needed(program.graph)
    for node in calls:
        if any(it.op == "get_attr" for it in node.all_input_nodes):
            lowering.values.update({it: None for it in node.all_input_nodes if it.op == "get_attr"})
        lowering.add_node(node)
    if lowering.refusals:
        raise ModelError("\n".join(lowering.refusals.values()), list(lowering.refusals))
    lowered = lowering.add_outputs(program, output.args[0])
    if not lowered.results:
        raise ModelError(f"{path}: forward returns no tensor and changes none, so there is nothing to tune")
    live = ancestors(list(lowered.results.values()))
    lowered.tensors = {name: it for name, it in lowered.tensors.items() if it.role != "input" or it.value in live}
    for value in (*(it.value for it in lowered.tensors.values()), *live):
        if value.shape and 0 in value.shape:
            raise ModelError(f"{path}: {value.name or 'a tensor that is computed with'} has no elements")
        if value.name and value.dtype not in TYPES:
            raise ModelError(f"{path}: {value.name} is of {value.dtype}, which is not covered")
    return lowered
