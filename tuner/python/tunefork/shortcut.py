"""A call of an optimized model that costs the host little more than its launch.

torch.compile checks each layer and weight in every call, and the kernels would then look at each weight again. The
launcher can instead watch them. While they stay as they are, their guards are left out and the weights stay bound. All
other guards, such as those on arguments and globals, are still asked."""

import inspect
import types
from typing import Any

import torch

from tunefork.backend import CompiledGraph
from tunefork.bytecode import without_arguments
from tunefork.guards import Coverage
from tunefork.settings import tf32_switches

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# In the code that torch.compile writes, the start of the name by which it calls a graph.
GRAPH_NAME = "__compiled_fn"


def _source(placeholder: torch.fx.Node) -> str:
    name = getattr(getattr(placeholder, "_dynamo_source", None), "name", "")
    return name() if callable(name) else name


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
        coverage = Coverage(self.whole, model)
        needed, self.watched = coverage.needed, {*coverage.tensors}
        self.guards = self.whole.root.clone_manager(lambda it: it.get_source() in needed)
        # torch.compile has no guards on hooks.
        hooks = [getattr(layer, name) for layer in model.modules() for name in HOOKS]
        hooks += [getattr(torch.nn.modules.module, f"_global{name}") for name in HOOKS]
        # Whether calling the model does nothing but call its class's `forward`.
        self.is_bare = not any(hooks) and "forward" not in vars(model) and model._compiled_call_impl is None
        dictionaries = [
            vars(model),
            *coverage.dictionaries.values(),
            *hooks,
            *kernels_module._class_dictionaries(coverage.kinds),
        ]
        objects, tensors = [*coverage.objects.values()], [*coverage.tensors.values()]
        # What is watched must stay alive. The model holds this, so it is not held in turn.
        self.held = [it for it in objects + tensors if it is not model]
        self.watch = kernels_module._Watch(kernels_module._watcher(), objects, dictionaries, tensors)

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
        return (
            self.watch.is_unchanged()
            and self.whole.cache_entry is not None
            and self.guards.check(variables)
            and (not self.minds_switches or tf32_switches() == self.switches)
        )
