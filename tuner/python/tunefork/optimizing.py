"""tunefork.optimize and tunefork.explain."""

import collections
import contextlib
import copy
import functools
import random
import types
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tunefork import backend
from tunefork.backend import CompiledGraph, Specialisation
from tunefork.errors import ModelError
from tunefork.hooks import hook_tables
from tunefork.kernels import Kernels
from tunefork.settings import Deadline, Settings, read_settings, say
from tunefork.shortcut import GRAPH_NAME, Shortcut

# What entering a graph adds to a call: the model's only one, and one of several. Its guards on each layer cost less
# than eager PyTorch's call of that layer.
_DIRECT_ENTRY_US, _ENTRY_US = 10, 30
# A shortcut takes milliseconds to make. For a model that keeps changing, ever more calls pass before the next.
_MOST_PATIENCE_CALLS = 1024
_PROFILING = ("record_runtime_overhead",)


def _forms(given: Any) -> set[Any]:
    """Of the tensors in it, whether they are passed by position or by name."""
    if isinstance(given, torch.Tensor):
        return {(given.shape, given.dtype, given.is_cuda, given.layout is torch.strided and given.is_contiguous())}
    members = given.values() if isinstance(given, dict) else given if isinstance(given, list | tuple) else ()
    return {form for it in members for form in _forms(it)}


def _kernels_in(specialisations: Iterable[Specialisation | None]) -> list[Kernels]:
    return [kernels for it in specialisations if it and it.placement for kernels in it.placement.kernels.values()]


def _copied(item: Any, tensors: Iterable[Any]) -> Any:
    """The example runs on copies, since a call may change statistics, caches and its own arguments."""
    # deepcopy alone refuses tensors that have a history.
    known = {id(it): it.detach().clone() for it in tensors if torch.is_tensor(it) and not it.is_leaf}
    try:
        return copy.deepcopy(item, known)
    except (TypeError, RuntimeError) as error:
        raise ModelError(f"it cannot be copied to run its example: {error}") from error


def _has_fast_path(layer: torch.nn.Module) -> bool:
    """Such a layer has other operators with gradients than without, and so has an encoder layer round it."""
    is_attention = isinstance(layer, torch.nn.MultiheadAttention) and layer.batch_first and not layer.training
    return is_attention and any(it.requires_grad for it in layer.parameters())


def _with_recurrent_layers(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """torch.compile leaves them out by default, since its own back end would unroll them."""

    def call(*inputs: Any, **named: Any) -> Any:
        with torch._dynamo.config.patch(allow_rnn=True):
            return compiled(*inputs, **named)

    return call


class _Optimization:
    """The graphs of one model, and its forward through them."""

    def __init__(self, model: torch.nn.Module, settings: Settings, forms: set[Any]) -> None:
        self.settings, self.forms, self.plain = settings, forms, type(model).forward
        self.graphs: list[CompiledGraph] = []
        # By training, gradients and autocast: the kernels that such a call has met, and the calls that found none.
        self.modes: dict[tuple[bool, bool, bool], list[Kernels]] = {}
        self.misses: collections.Counter[tuple[bool, bool, bool]] = collections.Counter()
        # While the example runs: what has no stored results, with copies of its arguments.
        self.untuned: dict[Specialisation, Sequence[Any]] | None = None
        # Why no call goes through the graphs, and why some did not.
        self.reason = ""
        self.objections: list[str] = []
        # torch.compile does not notice a layer's first hook.
        self.hook_tables = [it for it in hook_tables(it for it in model.modules() if it is not model) if not it]
        plain = self.plain

        def call(layer: torch.nn.Module, *inputs: Any, **named: Any) -> Any:
            return plain(layer, *inputs, **named)

        # torch.compile keeps its graphs, and counts them against its limit, by the code.
        self.own = types.FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__)
        self.compiled = torch.compile(self.own, backend=self._compile, dynamic=False)
        if any(isinstance(it, torch.nn.RNNBase) for it in model.modules()):
            self.compiled = _with_recurrent_layers(self.compiled)
        self.direct = functools.cache(self._direct)
        self.calls_without_shortcut = 0

    def _direct(self, code: types.CodeType) -> Callable[..., Any] | None:
        """The code that torch.compile has written for a call, unless a break in it needs torch.compile to go on."""
        names = " ".join(code.co_names)
        if GRAPH_NAME not in names or "__resume" in names:
            return None
        return types.FunctionType(code, self.own.__globals__, closure=self.own.__closure__)

    def _entries(self) -> list[Any]:
        """An entry loses its code when an object that it guards is freed, such as a part of the example's copy."""
        return [it for it in torch._C._dynamo.eval_frame._debug_get_cache_entry_list(self.own.__code__) if it.code]

    def _entry(self, variables: dict[str, Any], kernels: Kernels, may_shorten: bool) -> Callable[..., Any] | None:
        """Asks torch.compile's guards as it would itself, without the switches that it throws on the way in and out."""
        entry = next((it for it in self._entries() if self.direct(it.code) and it.guard_manager.check(variables)), None)
        if entry and may_shorten:
            count = self.calls_without_shortcut = self.calls_without_shortcut + 1
            if (count.bit_count() == 1 or not count % _MOST_PATIENCE_CALLS) and kernels.module._watcher():
                shortcut = Shortcut(variables, entry, self.own, self.forward, kernels.module)
                variables["layer"]._tunefork_shortcuts[torch.is_grad_enabled()] = shortcut
                return shortcut.run
        return entry and self.direct(entry.code)

    def _compile(self, module: torch.fx.GraphModule, _inputs: Any) -> Callable[..., Any]:
        self.graphs.append(CompiledGraph(module, self.settings, self._note_untuned))
        return self.graphs[-1].__call__

    def _note_untuned(self, specialisation: Specialisation, arguments: Sequence[Any]) -> None:
        if self.untuned is not None:
            self.untuned[specialisation] = [it.clone() if type(it) is torch.Tensor else it for it in arguments]

    def subclass(self, kind: Any) -> Any:
        is_compiling, is_tracing, is_grad_enabled = (
            torch.compiler.is_compiling,
            torch._C._is_tracing,
            torch.is_grad_enabled,
        )

        plain = self.plain

        @functools.wraps(self.plain)
        def forward(layer: torch.nn.Module, *inputs: Any, **named: Any) -> Any:
            # Whatever traces the model is to see its own operators.
            if is_compiling() or is_tracing():
                return self.plain(layer, *inputs, **named)
            variables = {"layer": layer, "inputs": inputs, "named": named, "plain": self.plain}
            try:
                shortcut = layer._tunefork_shortcuts[is_grad_enabled()]
            except AttributeError:
                # Without gradients, and with.
                object.__setattr__(layer, "_tunefork_shortcuts", [shortcut := None] * 2)
            if shortcut and shortcut.takes(variables):
                return shortcut.run(layer, *inputs, **named)
            if shortcut and not shortcut.is_current():
                shortcut, layer._tunefork_shortcuts[:] = None, (None, None)
            mode = layer.training, torch.is_grad_enabled(), torch.is_autocast_enabled(backend.DEVICE_TYPE)
            kernels = self.modes.get(mode)
            is_usual = kernels and not kernels[0].is_trained and not any(self.hook_tables)
            if kernels and is_usual and (direct := self._entry(variables, kernels[0], not shortcut)):
                return direct(layer, *inputs, **named)
            if _forms((inputs, named)) != self.forms:
                self._object("their tensors were not like the example's")
            elif any(self.hook_tables):
                self._object("a layer had gained a hook")
            elif not kernels:
                return self._search(mode, layer, inputs, named)
            elif all(it.is_trained for it in kernels):
                self._object("backward passes follow, for which PyTorch would have to run them again")
            else:
                return self.compiled(layer, *inputs, **named)
            return self.plain(layer, *inputs, **named)

        def call(layer: torch.nn.Module, *inputs: Any, **named: Any) -> Any:
            """Module's own takes a tenth of a short call to find that there are no hooks."""
            if not is_compiling():
                shortcut = getattr(layer, "_tunefork_shortcuts", (None, None))[is_grad_enabled()]
                if shortcut and shortcut.direct and not named and (result := shortcut.direct(*inputs)) is not None:
                    return result
                if shortcut and shortcut.is_bare and not is_tracing():
                    variables = {"layer": layer, "inputs": inputs, "named": named, "plain": plain}
                    if shortcut.takes(variables):
                        return shortcut.run(layer, *inputs, **named)
            return kind.__call__(layer, *inputs, **named)

        def reduce(layer: torch.nn.Module, protocol: int) -> Any:
            return object.__new__, (kind,), layer.__getstate__()

        def apply(layer: torch.nn.Module, *arguments: Any, **named: Any) -> Any:
            """Moving a model must free the memory that it leaves."""
            object.__setattr__(layer, "_tunefork_shortcuts", [None, None])
            return kind._apply(layer, *arguments, **named)

        self.forward = forward
        members: dict[str, Any] = {"forward": forward, "__reduce_ex__": reduce, "_apply": apply}
        members |= {"__module__": kind.__module__, "_tunefork": self}
        members |= {"__call__": call} if kind.__call__ is torch.nn.Module.__call__ else {}
        # Outside the dictionary that it shares with the model.
        return type(kind)(kind.__name__, (kind,), members | {"__slots__": ("_tunefork_shortcuts",)})

    def _object(self, objection: str) -> None:
        if objection not in self.objections:
            self.objections.append(objection)
            say(f"PyTorch takes some calls whole, as {objection}")

    def _search(self, mode: Any, layer: torch.nn.Module, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """For a mode with no kernels so far. The call that met none may have been unusual, or have come during a
        capture or another's tuning, so ever fewer later ones look again."""
        self.misses[mode] += 1
        if self.misses[mode].bit_count() > 1:
            self._object("no kernels were tuned for their mode and arguments")
            return self.plain(layer, *inputs, **named)
        result, met = self._met(layer, inputs, named)
        self.modes[mode] = _kernels_in(met)
        return result

    def _met(
        self, layer: torch.nn.Module, inputs: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[Any, list[Specialisation]]:
        """A call's result, and what it went through."""
        for graph in self.graphs:
            graph.latest = None
        # Else the code that it writes tells the profiler, in every call, how long fetching the weights takes.
        with torch._dynamo.config.patch({it: False for it in _PROFILING if hasattr(torch._dynamo.config, it)}):
            return self.compiled(layer, *inputs, **named), [it.latest for it in self.graphs if it.latest]

    def _trace(self, twin: torch.nn.Module, example: tuple[Any, Any]) -> list[Specialisation]:
        """A first call may make tables, which all later ones only read. Those are the ones to tune."""
        tensors = tree_leaves(example)
        try:
            _, met = self._met(twin, *_copied(example, tensors))
            inputs, named = _copied(example, tensors)
            variables = {"layer": twin, "inputs": inputs, "named": named, "plain": self.plain}
            if met and not any(it.guard_manager.check(variables) for it in self._entries()):
                # Or it has used up something, such as a cache.
                with contextlib.suppress(RuntimeError, IndexError, ValueError, AssertionError):
                    _, met = self._met(twin, inputs, named)
            return met
        except torch._dynamo.exc.TorchDynamoException as error:
            failure = ModelError(f"torch.compile cannot trace it: {error}")
        # If the example is at fault, this says so in the model's own words.
        inputs, named = _copied(example, tensors)
        self.plain(twin, *inputs, **named)
        raise failure

    def tune(self, model: torch.nn.Module, example: tuple[Any, Any], kind: type, deadline: Deadline) -> None:
        if "forward" in vars(model):
            raise ModelError("its forward is set on the instance; give that to torch.compile")
        attributes = [it for layer in model.modules() for it in (*vars(layer).values(), *layer._buffers.values())]
        twin = _sharing(_copied(model, attributes), kind)
        arguments = self.untuned = dict[Specialisation, Sequence[Any]]()
        try:
            with torch.no_grad():
                usual = self._trace(twin, example)
            differs = torch.is_grad_enabled() and any(map(_has_fast_path, model.modules()))
            met = [*usual, *self._trace(twin, example)] if differs else usual
        finally:
            self.untuned = None
        untuned = [it for it in met if it in arguments]
        # Equal graphs find the results of the first.
        sizes = {it.placement.path: len(it.placement.graph.operators) for it in untuned if it.placement}
        for it in untuned:
            size = sizes.pop(it.placement.path, 0) if it.placement else 0
            it.tune(arguments.pop(it), deadline.share(size / (size + sum(sizes.values()) or 1)))
        self.modes[model.training, False, torch.is_autocast_enabled(backend.DEVICE_TYPE)] = _kernels_in(usual)
        saved_us = sum(it.saved_us() for it in usual)
        if saved_us <= (_DIRECT_ENTRY_US if len(usual) == 1 else _ENTRY_US * len(usual)):
            self.reason = f"the kernels save {saved_us:.0f} µs, which does not pay for entering the graphs"
            self.reason = self.reason if saved_us else "no tuned kernels take part"
            self.reason = self.reason if usual else "torch.compile finds no graph in it"
        if untuned or self.reason:
            say("\n".join(["done", *self.account()]))

    def account(self) -> list[str]:
        lines = _account(self.graphs)
        if self.reason:
            return [*lines, f"PyTorch runs the whole model, as {self.reason}"]
        is_unsettled = len(self._entries()) >= torch._dynamo.config.cache_size_limit
        unsettled = ["the model or its arguments changed more often than torch.compile follows"] * is_unsettled
        return [*lines, *(f"PyTorch took some calls whole, as {it}" for it in self.objections + unsettled)]


def optimize(
    model: torch.nn.Module, example_inputs: Any, precision: str | None = None, time: str | float = "2m"
) -> torch.nn.Module:
    """Returns the model on tuned kernels, wherever those are faster than PyTorch. The two share all their state.

    example_inputs: forward's arguments, as a tuple, a dictionary of keywords or one tensor.
    precision: "fp32", "tf32", "fp16", "bf16" or "fp64". By default, what PyTorch's own settings allow.
    time: the most to spend, such as "90s" or "10m". Stored results are used at once, unless more time is given now.
    """
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"optimize takes a torch.nn.Module written in Python, not a {type(model).__name__}")
    settings = read_settings(precision, time)
    deadline = Deadline(settings.time_s)
    named = dict(example_inputs) if isinstance(example_inputs, Mapping) else {}
    inputs = () if named else tuple(example_inputs) if isinstance(example_inputs, list | tuple) else (example_inputs,)
    if isinstance(model, torch._dynamo.OptimizedModule):
        model = model._orig_mod
    if "_tunefork" in vars(type(model)):
        model = _sharing(model, type(model).__bases__[0])
    optimization = _Optimization(model, settings, _forms((inputs, named)))
    kind = optimization.subclass(type(model))
    tensors = (*model.parameters(), *tree_leaves((inputs, named)))
    devices, state = {it.device for it in tensors if getattr(it, "is_cuda", False)}, random.getstate()
    try:
        with backend.tuning_lock, torch.random.fork_rng(devices), warnings.catch_warnings():
            # That is so only of the copies that the example runs on.
            warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
            optimization.tune(model, (inputs, named), kind, deadline)
    except (ModelError, torch.OutOfMemoryError) as error:
        optimization.reason = str(error).partition("\n")[0]
        warnings.warn(f"tunefork leaves the model to PyTorch, as {optimization.reason}", stacklevel=2)
    finally:
        random.setstate(state)
    if optimization.reason:
        for name in {"forward", "__call__"} & {*vars(kind)}:
            delattr(kind, name)
    return _sharing(model, kind)


def _sharing(model: torch.nn.Module, kind: type) -> torch.nn.Module:
    other: Any = object.__new__(kind)
    object.__setattr__(other, "__dict__", vars(model))
    return other


def _account(graphs: Sequence[CompiledGraph]) -> list[str]:
    accounts = ("\n".join(it.account()) for graph in graphs for it in list(graph.specialisations.values()))
    return [*dict.fromkeys(accounts)]


def explain(model: Any = None) -> str:
    """What runs on tuned kernels and what on PyTorch, and why: for a model from `optimize`, or else for all that
    torch.compile has given to the back end."""
    optimization = vars(type(model)).get("_tunefork")
    lines = optimization.account() if optimization else _account(list(backend.compiled_graphs))
    return "\n".join(lines) or "nothing has run through tunefork yet"
