"""A call of an optimized model that costs the host little more than its launch.

torch.compile checks each layer and weight in every call, and the kernels would then look at each weight again. The
launcher can instead watch them. While they stay as they are, their guards are left out and the weights stay bound. All
other guards, such as those on arguments, are still asked. If the call is no more than one launch on its arguments, the
launcher can stand for those too, and all of it is in C."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import torch

from tunefork.backend import CompiledGraph
from tunefork.bytecode import has_no_effects, without_arguments
from tunefork.guards import Coverage, state_tests
from tunefork.hooks import calls_only, hook_tables
from tunefork.settings import TF32_READERS, tf32_switches

# In the code that torch.compile writes, the start of the name by which it calls a graph.
GRAPH_NAME = "__compiled_fn"


def _source(placeholder: torch.fx.Node) -> str:
    name = getattr(getattr(placeholder, "_dynamo_source", None), "name", "")
    return name() if callable(name) else name


class Shortcut:
    """It is made while `entry`, of torch.compile's cache, holds for the model. The first call of `run` binds the
    weights."""

    def __init__(self, variables: dict[str, Any], entry: Any, function: Any, forward: Any, kernels_module: Any) -> None:
        model = variables["layer"]
        # The pruned guards point into the whole.
        self.whole, self.switches, self.minds_switches = entry.guard_manager, tf32_switches(), True
        (self.name,) = (it for it in entry.code.co_names if it.startswith(GRAPH_NAME))
        self.general = function.__globals__[self.name]
        self.variables = function.__globals__ | {self.name: self._bind}
        self.run = self.unbound = types.FunctionType(entry.code, self.variables, closure=function.__closure__)
        coverage = Coverage(self.whole, {"layer": model, "plain": variables["plain"]}, function.__globals__)
        needed, self.watched = coverage.needed, {*coverage.tensors}
        self.guards = self.whole.root.clone_manager(lambda it: it.get_source() in needed)
        # torch.compile has no guards on hooks.
        hooks = hook_tables(model.modules())
        # Whether calling the model does nothing but call `forward`.
        self.is_bare = not any(hooks) and calls_only(model, forward, torch.nn.Module.__call__)
        dictionaries = [
            vars(model),
            *coverage.dictionaries.values(),
            *hooks,
            *kernels_module._class_dictionaries({type(model), *coverage.kinds}),
        ]
        objects, tensors = [model, *coverage.objects.values()], [*coverage.tensors.values()]
        # What is watched must stay alive. The model holds this, so it is not held in turn.
        self.held = [it for it in objects + tensors if it is not model]
        self.watch = kernels_module._watcher().watch(objects, dictionaries, tensors, coverage.items.values())
        # It takes the call's positional arguments, and gives None for a call that it does not serve.
        self.direct: Callable[..., Any] | None = None
        self.state_tests = None if variables["named"] or not self.is_bare else state_tests(self.guards)
        self.places = self._places(model, len(variables["inputs"])) if self.state_tests else None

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
        function, varying = found.placement.function(fixed), [i for i in range(len(arguments)) if i not in fixed]
        passed = [
            place for place, i in enumerate(i for i in range(len(arguments)) if i not in omitted) if i not in fixed
        ]
        bound = function if len(omitted) == len(fixed) else lambda *given: function(*[given[i] for i in passed])
        self.run = types.FunctionType(code, self.variables | {self.name: bound}, closure=self.unbound.__closure__)
        self.minds_switches = any(it.precision == "tf32" for it in found.placement.kernels.values())
        result = function(*[arguments[i] for i in varying])
        if self.state_tests and self.places and sorted(self.places) == varying and hasattr(function, "shortcut"):
            # The kernels may round only while PyTorch allows that.
            switches = [(it, it()) for it, is_on in zip(TF32_READERS, self.switches, strict=True) if is_on]
            tests = [(self.watch, True), *self.state_tests, *switches * self.minds_switches]
            example, order = [arguments[i] for i in self.places], [*map(self.places.index, varying)]
            self.direct = function.shortcut(example, order, tests)
        return result

    def _places(self, model: torch.nn.Module, count: int) -> list[int] | None:
        """Of the call's arguments among the graph's, if the code only calls the graph and returns its one result."""
        marks, result, given = [object() for _ in range(count)], object(), list[int]()

        def graph(*arguments: Any) -> Any:
            given.extend(map(id, arguments))
            return (result,)

        probe = types.FunctionType(self.unbound.__code__, {self.name: graph}, closure=self.unbound.__closure__)
        try:
            is_plain = has_no_effects(probe.__code__) and probe(model, *marks) is result
            return [given.index(id(it)) for it in marks] if is_plain else None
        except Exception:  # It asks more of an argument, or passes one by.
            return None

    def is_current(self) -> bool:
        return self.watch() and self.whole.cache_entry is not None

    def takes(self, variables: dict[str, Any]) -> bool:
        return (
            self.watch()
            and self.whole.cache_entry is not None
            and self.guards.check(variables)
            and (not self.minds_switches or tf32_switches() == self.switches)
        )
