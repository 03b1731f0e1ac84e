"""Cuts a graph from torch.compile into segments: consecutive operators that one exported module may replace.

The operators stay as the model calls them, and in their order. So what is left to PyTorch runs as it does eagerly, with
the same effects in place and the same random numbers."""

import contextlib
import hashlib
import itertools
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from tunefork.errors import ModelError

_PYTHON_MODULES = ("_operator", "operator", "builtins", "math")
_PLAIN = (int, float, torch.dtype, torch.device)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @property
    def order(self) -> list[int]:
        """The dimensions as they lie in memory, the outermost first."""
        spread = [dim for dim, size in enumerate(self.shape) if size > 1 and self.strides[dim]]
        ranked = iter(sorted(spread, key=lambda dim: -self.strides[dim]))
        return [next(ranked) if dim in spread else dim for dim in range(len(self.shape))]


def layout(tensor: torch.Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype)


def digest(item: Any) -> str:
    return hashlib.sha256(repr(item).encode()).hexdigest()[:24]


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _owner(node: Node) -> str:
    return "torch" if node.op == "call_method" else getattr(node.target, "__module__", None) or "torch"


def _tensors(value: Any) -> list[torch.Tensor]:
    return [it for it in tree_leaves(value) if isinstance(it, torch.Tensor)]


def _shares_memory(left: Any, right: Any) -> bool:
    return any(torch._C._is_alias_of(a, b) for a in _tensors(left) for b in _tensors(right))


def _refusal(node: Node, result: Any, operands: list[Any], device: torch.device) -> str | None:
    """Why it stays with PyTorch, whatever the importer covers."""
    owner, tensors = _owner(node), _tensors([result, operands])
    sizes = [size for tensor in tensors for size in tensor.shape]
    if any(isinstance(it, _SYMBOLIC) for it in tree_leaves([result, operands, sizes])):
        return "its sizes or arguments depend on a tensor's values"
    if name_of(node) == "vmap":
        return "it calls a graph of its own"
    # Another's code may change while its name, by which results are stored, stays.
    is_custom = owner.startswith("torch._ops.") and owner != "torch._ops.aten"
    if node.op == "call_module" or is_custom or owner.partition(".")[0] not in ("torch", *_PYTHON_MODULES):
        return "it is not one of PyTorch's own operators"
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return "it calls a graph of its own"
    if name_of(node).startswith(("fft_", "stft")) and not name_of(node).endswith(("shift", "freq")):
        return "as products, Fourier transforms might lose digits to the segment's precision class"
    if any(tensor.device != device for tensor in tensors):
        return f"it uses a tensor that is not on {device}"
    return "it is a check" if result is None and name_of(node).startswith(("_assert", "_check")) else None


def _is_operator(node: Node, result: Any) -> bool:
    """And not a switch of PyTorch's state, which would act on all that follows."""
    if any(word in _owner(node) for word in ("c10d", "distributed")):
        return False
    return (
        bool(_tensors(result))
        or node.op != "call_function"
        or _owner(node).startswith((*_PYTHON_MODULES, "torch._ops."))
        or name_of(node).startswith(("sym_", "_assert", "_check", "_foreach_"))
    )


def _is_cast(operand: Node, kind: torch.dtype | None) -> bool:
    given = getattr(operand.meta["val"], "dtype", None)
    return kind not in (None, given) and given in (torch.float32, torch.float16, torch.bfloat16)


class FixedGraph:
    """A graph at the sizes of one call, with its arithmetic on sizes worked out. Each node's `meta` gains `val`, its
    result without memory, `grad`, whether gradients are on for it, and `cast`, the type that autocast gives its
    operands."""

    def __init__(self, module: GraphModule, arguments: Sequence[Any], device: torch.device) -> None:
        self.module, self.device, self.grad = module, device, torch.is_grad_enabled()
        self._graph = Graph()
        self._autocast = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None
        # The arguments of the `sdpa_kernel` that is in force.
        self._attention: tuple[Any, ...] | None = None
        self.sources: list[Node] = []
        self.operators: list[Node] = []
        self.refusals: dict[Node, str] = {}
        if any(type(it) not in (torch.Tensor, torch.nn.Parameter, int, float) for it in arguments):
            raise ModelError("an input is of a subclass of Tensor, or is no tensor")
        mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
        with torch.set_grad_enabled(self.grad):
            self._follow(mode, [it if isinstance(it, int | float) else mode.from_tensor(it) for it in arguments])
        self.weights = {
            node for node, it in zip(self.sources, arguments, strict=False) if type(it) is torch.nn.Parameter
        }
        for node in (*self.sources, *self.operators):
            if node not in self.refusals and node.meta["layouts"] != [*map(layout, _tensors(node.meta["val"]))]:
                raise ModelError("a tensor's shape is changed in place")

    def _follow(self, mode: FakeTensorMode, arguments: list[Any]) -> None:
        interpreter = torch.fx.Interpreter(self.module)
        interpreter.args_iter = iter(arguments)
        given: dict[Node, Any] = {}
        for old in self.module.graph.nodes:
            name = name_of(old) if old.op == "call_function" else ""
            changes_nothing = name == "_enter_autocast" and not old.args[2] and not self._autocast
            if name in ("_log_api_usage_once", "_exit_autocast") or changes_nothing:
                continue
            if name == "_set_grad_enabled" and (self.grad or not old.args[0]):
                torch.set_grad_enabled(old.args[0])
                continue
            if name == "_backend_from_string":
                continue
            if name == "_sdpa_kernel":
                self._choose_attention([getattr(SDPBackend, it.args[0]) for it in old.args[0]], *old.args[1:])
                continue
            if old.op == "output":
                self.returned = self._graph.node_copy(old, given.get)
                return
            given[old] = self._add(old, given, interpreter, mode)

    def _choose_attention(self, backends: list[SDPBackend], in_order: bool = False) -> None:
        """`sdpa_kernel` only says how PyTorch computes attention, so it holds for what is left to PyTorch. Leaving it
        chooses what was allowed before."""
        is_usual = {*backends} == {*torch.nn.attention._cur_sdpa_kernel_backends()}
        self._attention = None if is_usual else (backends, True) if in_order else (backends,)

    def _add(self, old: Node, given: dict[Node, Any], interpreter: torch.fx.Interpreter, mode: FakeTensorMode) -> Any:
        is_source = old.op in ("placeholder", "get_attr")
        # A switch must not be thrown to learn what it is.
        if not is_source and not _is_operator(old, old.meta.get("example_value")):
            raise ModelError(f"it calls {name_of(old)}, which changes how PyTorch runs or talks to other processes")
        attention = (
            self._attention if old.op == "call_function" and re.search("attention|transformer", name_of(old)) else None
        )
        with mode, sdpa_kernel(*attention) if attention else contextlib.nullcontext():
            result = interpreter.env[old] = interpreter.run_node(old)
        is_known = result is not None and all(isinstance(it, _PLAIN) for it in tree_leaves(result))
        if is_known and not is_source:
            return result
        node = self._graph.node_copy(old, given.get)
        node.meta = {"val": result, "grad": torch.is_grad_enabled(), "stack_trace": old.meta.get("stack_trace")}
        node.meta |= {"layouts": [*map(layout, _tensors(result))], "attention": attention, "cast": None}
        (self.sources if is_source else self.operators).append(node)
        operands = [it.meta["val"] for it in node.all_input_nodes]
        if not is_source and (refusal := _refusal(node, result, operands, self.device)):
            self.refusals[node] = refusal
        elif not is_source and self._autocast:
            with mode, torch.autocast(self.device.type, enabled=False):
                self._find_cast(node)
        return result if is_known else node

    def _find_cast(self, node: Node) -> None:
        """Autocast gives an operator's operands its own type, or float32, or leaves them. The results show which."""
        for kind in (None, self._autocast, torch.float32):
            values = {
                it: it.meta["val"].to(kind) if _is_cast(it, kind) else it.meta["val"] for it in node.all_input_nodes
            }
            run = getattr(torch.fx.Interpreter(self.module), node.op)
            with contextlib.suppress(RuntimeError, ValueError):
                results = _tensors(run(node.target, *map_arg((node.args, node.kwargs), values.get)))
                if [it.dtype for it in results] == [it.dtype for it in node.meta["layouts"]]:
                    node.meta["cast"] = kind
                    return
        self.refusals[node] = "autocast gives its parts several types"

    def key(self) -> str:
        # The sources come in the order in which Python met them, which may differ with gradients on.
        used = dict.fromkeys(it for node in (*self.operators, self.returned) for it in node.all_input_nodes)
        sources = [it for it in used if not it.op.startswith("call")]
        return _key(sources, self.operators, [self.returned.args], self.weights)

    def segments(self, nodes: Sequence[Node], left_out: Collection[Node]) -> list["Segment"]:
        def stays(node: Node) -> bool:
            return node in left_out or (is_member(node) and node.args[0] in left_out)

        return [Segment(self, list(run)) for is_left, run in itertools.groupby(nodes, stays) if not is_left]

    def replaced(
        self, replacements: dict["Segment", Callable[..., Any]], fixed: Mapping[Node, torch.Tensor] = {}
    ) -> Callable[..., Any]:
        """With a call of its replacement for each of these segments. Those have the `fixed` sources already, and the
        result takes no argument for them."""
        for only in replacements if len(replacements) == 1 else ():
            given = [it for it in self.sources if it not in fixed]
            taken = [it for it in only.inputs if it not in fixed]
            if {*given} == {*taken} and only.nodes == self.operators and [*self.returned.args[0]] == only.outputs:
                return _reordered(replacements[only], [*map(given.index, taken)])
        writer = _Writer(self.grad, fixed)
        starts = {segment.nodes[0]: segment for segment in replacements}
        covered = {node for segment in replacements for node in segment.nodes}
        for node in (*self.sources, *self.operators):
            if segment := starts.get(node):
                writer.call(segment, replacements[segment])
            elif node not in covered and node not in fixed:
                writer.copy(node)
        return writer.finish(self.module, self.returned.args[0])


def _reordered(function: Any, places: list[int]) -> Any:
    """It gives the function its arguments at these places, and so does its `shortcut`."""

    def call(*given: Any) -> Any:
        return function(*[given[i] for i in places])

    if shortcut := getattr(function, "shortcut", None):
        vars(call)["shortcut"] = lambda example, order, tests: shortcut(example, [order[i] for i in places], tests)
    return function if places == sorted(places) else call


def is_member(node: Node) -> bool:
    """Whether it only picks one of an operator's results."""
    return node.target is operator.getitem and isinstance(node.args[0].meta["val"], tuple | list)


def _same_as(node: Node) -> Node | None:
    """The operand that it returns, as an operator in place does."""
    return next((it for it in node.all_input_nodes if it.meta["val"] is node.meta["val"]), None)


def is_view(node: Node) -> bool:
    if is_member(node):
        return is_view(node.args[0])
    return not _same_as(node) and _shares_memory(node.meta["val"], [it.meta["val"] for it in node.all_input_nodes])


def _key(inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Any], weights: Collection[Node]) -> str:
    """Of what is computed, whatever its names and whether or not gradients are on."""
    numbers = {node: f"%{i}" for i, node in enumerate((*inputs, *nodes))}
    given = [(it.meta["layouts"], it in weights) for it in inputs]
    calls = [(_owner(it), name_of(it), map_arg((it.args, it.kwargs), numbers.get), it.meta["layouts"]) for it in nodes]
    return digest((given, calls, map_arg(outputs, numbers.get)))


class Segment:
    """Its outputs are all new tensors. A view is made again from its base, so that it shares memory as in PyTorch."""

    def __init__(self, graph: FixedGraph, nodes: list[Node]) -> None:
        self.graph, self.nodes = graph, nodes
        inside = set(nodes)
        self.inputs = list(dict.fromkeys(it for node in nodes for it in node.all_input_nodes if it not in inside))
        needed = {node for node in nodes if not inside.issuperset(node.users)}
        for node in reversed(nodes):
            if node in needed:
                needed.update(node.all_input_nodes if is_view(node) else filter(None, [_same_as(node)]))
        self.exposed = [node for node in nodes if node in needed]
        self.outputs = [node for node in self.exposed if not is_view(node) and not _same_as(node)]
        self.key = _key(self.inputs, nodes, self.outputs, graph.weights)

    def may_overlap(self, changed: Collection[int]) -> list[int]:
        """The inputs that may share memory with these, by position. A weight does only where the graph shows it."""
        written = [self.inputs[i].meta["val"] for i in changed]
        weights = self.graph.weights
        return [i for i, it in enumerate(self.inputs) if it not in weights or _shares_memory(it.meta["val"], written)]

    def in_pytorch(self, on_any_device: bool = False) -> Callable[..., tuple[torch.Tensor, ...]]:
        """It needs no autocast. `on_any_device` leaves out the model's choice of kernels for attention."""
        writer = _Writer(self.graph.grad)
        for i, node in enumerate(self.inputs):
            writer.values[node] = writer.graph.placeholder(f"input_{i}")
        for node in self.nodes:
            writer.copy(node, on_any_device, node.meta["cast"])
            # torch.export crashes the process on `tensor.data`.
            if name_of(node) == "_get_data_attr":
                writer.values[node].target = torch.detach
        return writer.finish(self.graph.module, tuple(self.outputs))


def _under_choice(function: Any, choice: tuple[Any, ...]) -> Callable[..., Any]:
    def chosen_attention(*arguments: Any, **named: Any) -> Any:
        with sdpa_kernel(*choice):
            return function(*arguments, **named)

    return chosen_attention


class _Writer:
    def __init__(self, grad: bool, fixed: Mapping[Node, torch.Tensor] = {}) -> None:
        self.graph, self.grad, self.grad_now, self.fixed = Graph(), grad, grad, fixed
        self.values: dict[Node, Node] = {}
        self.held: list[torch.Tensor] = []

    def value(self, node: Node) -> Node:
        """The function holds those of the fixed sources that it uses, and is not given."""
        if node not in self.values:
            self.values[node] = self.graph.create_node("get_attr", f"held_{len(self.held)}")
            self.held.append(self.fixed[node])
        return self.values[node]

    def switch(self, grad: bool) -> None:
        """A graph for calls with gradients may be run without, so this holds only where they were on."""
        if grad != self.grad_now:
            if grad:
                self.graph.call_function(torch._C._set_grad_enabled, (self.was_on,))
            else:
                self.was_on: Node = self.graph.call_function(torch.is_grad_enabled)
                self.graph.call_function(torch._C._set_grad_enabled, (False,))
        self.grad_now = grad

    def copy(self, node: Node, on_any_device: bool = False, cast: torch.dtype | None = None) -> None:
        self.switch(node.meta["grad"] if node.op.startswith("call") else self.grad)
        operands = {it: self.value(it) for it in node.all_input_nodes}
        operands |= {it: self.graph.call_method("to", (operands[it], cast)) for it in operands if _is_cast(it, cast)}
        self.values[node] = self.graph.node_copy(node, operands.__getitem__)
        if node.meta["attention"] and not on_any_device:
            self.values[node].target = _under_choice(node.target, node.meta["attention"])

    def call(self, segment: Segment, replacement: Callable[..., Any]) -> None:
        self.switch(self.grad)
        results = self.graph.call_function(
            replacement, tuple(self.value(it) for it in segment.inputs if it not in self.fixed)
        )
        for node in segment.exposed:
            if node in segment.outputs:
                self.values[node] = self.graph.call_function(operator.getitem, (results, segment.outputs.index(node)))
            elif same := _same_as(node):
                self.values[node] = self.value(same)
            else:
                self.copy(node)

    def finish(self, root: GraphModule, returned: Any) -> Callable[..., Any]:
        self.switch(self.grad)
        self.graph.output(map_arg(returned, self.value))
        held = {f"held_{i}": it for i, it in enumerate(self.held)}
        named = (it.target for it in self.graph.nodes if it.op in ("get_attr", "call_module"))
        members = {name: held[name] if name in held else operator.attrgetter(name)(root) for name in named}
        module = GraphModule(members, self.graph)
        # A module finds its own attributes ten times as fast as its parameters.
        vars(module).update(held)
        return module.forward
