"""A call of an optimized model that costs the host little more than its launch.

torch.compile checks each layer and weight in every call, and the kernels would then look at each weight again. The
launcher can instead watch them. While they stay as they are, their guards are left out and the weights stay bound. All
other guards, such as those on arguments, globals and configuration objects, are still asked."""

import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from tunefork.backend import CompiledGraph
from tunefork.bytecode import without_arguments
from tunefork.settings import tf32_switches

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TABLES = ("_modules", "_parameters", "_buffers", *HOOKS)
# The sizes of more dimensions lie outside the tensor.
_MOST_WATCHED_DIMENSIONS = 5
# In the code that torch.compile writes, the start of the name by which it calls a graph.
GRAPH_NAME = "__compiled_fn"


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return value is None or type(value) in (bool, int, float, str, torch.dtype)


def _is_watchable(value: Any) -> bool:
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided
    return is_plain and value.dim() <= _MOST_WATCHED_DIMENSIONS


def _parts(layer: torch.nn.Module, source: str) -> Iterator[tuple[str, Any]]:
    """What a watch covers, each as torch.compile's guards name it."""
    yield from ((source, layer), (f"{source}.__dict__", vars(layer)))
    members = [(f"{source}.{name}", it) for name, it in vars(layer).items()]
    for table in _TABLES:
        yield f"{source}.{table}", vars(layer)[table]
        members += [(f"{source}.{table}[{name!r}]", it) for name, it in vars(layer)[table].items()]
    yield from ((name, it) for name, it in members if _is_immutable(it) or _is_watchable(it))
    for name, child in layer._modules.items():
        yield from () if child is None else _parts(child, f"{source}._modules[{name!r}]")


def _source(placeholder: torch.fx.Node) -> str:
    name = getattr(getattr(placeholder, "_dynamo_source", None), "name", "")
    return name() if callable(name) else name


def _note_needed(manager: Any, parts: Mapping[str, Any], is_covered: bool, needed: set[str]) -> bool:
    """Adds the sources of the guards that the watch does not stand for, and of those that lead to them."""
    source = manager.get_source()
    is_covered |= source in parts
    is_constant = is_covered and _is_immutable(parts.get(source))
    children = [(it, is_constant) for it in manager.get_child_managers()]
    for key, value in getattr(manager, "get_key_value_managers", dict)().values():
        children += [(key, is_covered), (value, False)]
    below = [_note_needed(it, parts, covered, needed) for it, covered in children if it]
    # Such a guard compares two sources, and needs both.
    is_paired = any(type(it).__name__.endswith(("OBJECT_ALIASING", "OVERLAPPING")) for it in manager.get_leaf_guards())
    if not is_covered or is_paired or any(below):
        needed.add(source)
    return source in needed


class Shortcut:
    """It is made while `entry`, of torch.compile's cache, holds for the model. The first call of `run` binds the
    weights."""

    def __init__(self, model: torch.nn.Module, entry: Any, function: types.FunctionType, kernels_module: Any) -> None:
        # The pruned guards point into the whole.
        self.whole, self.switches, self.minds_switches = entry.guard_manager, tf32_switches(), True
        (self.name,) = (it for it in entry.code.co_names if it.startswith(GRAPH_NAME))
        self.general = function.__globals__[self.name]
        self.variables = function.__globals__ | {self.name: self._bind}
        self.run = self.unbound = types.FunctionType(entry.code, self.variables, closure=function.__closure__)
        parts = dict(_parts(model, "L['layer']"))
        needed: set[str] = set()
        _note_needed(self.whole.root, parts, False, needed)
        self.guards = self.whole.root.clone_manager(lambda it: it.get_source() in needed)
        tensors = [it for it in parts.values() if isinstance(it, torch.Tensor)]
        self.watched = {source for source, it in parts.items() if isinstance(it, torch.Tensor)}
        layers = [it for it in parts.values() if isinstance(it, torch.nn.Module)]
        # What is watched must stay alive. The model holds this, so it is not held in turn.
        self.layers = [it for it in layers if it is not model]
        dictionaries = [it for it in parts.values() if isinstance(it, dict)]
        dictionaries += [getattr(torch.nn.modules.module, f"_global{name}") for name in HOOKS]
        self.watch = kernels_module._Watch(kernels_module._watcher(), layers, dictionaries, tensors)

    def _bind(self, *arguments: Any) -> Any:
        graph = getattr(inspect.unwrap(self.general), "__self__", None)
        self.variables[self.name] = self.general
        found = graph.specialisations.get(self.switches) if isinstance(graph, CompiledGraph) else None
        if not found or not found.placement:
            return self.general(*arguments)
        # By where they come from: an argument of this call may happen to be a tensor of the model.
        sources = map(_source, found.placement.graph.module.graph.find_nodes(op="placeholder"))
        fixed = {i: arguments[i] for i, source in enumerate(sources) if source in self.watched}
        code, omitted = without_arguments(self.unbound.__code__, self.name, len(arguments), fixed)
        function = found.placement.function(fixed, omitted)
        self.run = types.FunctionType(code, self.variables | {self.name: function}, closure=self.unbound.__closure__)
        self.minds_switches = any(it.precision == "tf32" for it in found.placement.kernels.values())
        return function(*(it for i, it in enumerate(arguments) if i not in omitted))

    def is_current(self) -> bool:
        return self.watch.is_unchanged() and self.whole.cache_entry is not None

    def takes(self, variables: dict[str, Any]) -> bool:
        return self.guards.check(variables) and (not self.minds_switches or tf32_switches() == self.switches)
