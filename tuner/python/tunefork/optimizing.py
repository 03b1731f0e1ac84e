"""tunefork.optimize and tunefork.explain."""

import copy
import functools
import random
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tunefork import backend
from tunefork.backend import CompiledGraph, Specialisation
from tunefork.errors import ModelError
from tunefork.kernels import Kernels
from tunefork.settings import Deadline, Settings, read_settings, say
from tunefork.shortcut import GRAPH_NAME, HOOKS, Shortcut

# What entering a graph adds to a call: the model's only one, and one of several. Its guards on each layer cost less
# than eager PyTorch's call of that layer.
_DIRECT_ENTRY_US, _ENTRY_US = 10, 30
# A shortcut takes milliseconds to make. For a model that keeps changing, ever more calls pass before the next.
_MOST_PATIENCE_CALLS = 1024
_Untuned = list[tuple[Specialisation, Sequence[Any]]]


def _forms(inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    given = (*inputs, *map(named.get, sorted(named))) if named else inputs
    return [(it.shape, it.dtype, it.is_cuda, it.is_contiguous()) for it in given if isinstance(it, torch.Tensor)]


def _kernels_in(graphs: Sequence[CompiledGraph]) -> list[Kernels]:
    placements = [it.placement for graph in graphs for it in list(graph.specialisations.values())]
    return [kernels for it in placements if it for kernels in it.kernels.values()]


def _copied(model: torch.nn.Module, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
    """The example runs on a copy, since a call may change statistics, caches and its own arguments."""
    if "forward" in vars(model):
        raise ModelError("its forward is set on the instance; give that to torch.compile")
    attributes = [it for layer in model.modules() for it in (*vars(layer).values(), *layer._buffers.values())]
    # deepcopy alone refuses tensors that have a history.
    computed = [it for it in (*attributes, *inputs, *named.values()) if torch.is_tensor(it) and not it.is_leaf]
    try:
        return copy.deepcopy((model, inputs, named), {id(it): it.detach().clone() for it in computed})
    except (TypeError, RuntimeError) as error:
        raise ModelError(f"it cannot be copied to run its example: {error}") from error


def _has_fast_path(layer: torch.nn.Module) -> bool:
    if not isinstance(layer, torch.nn.TransformerEncoderLayer) or layer.training:
        return False
    return layer.self_attn.batch_first and any(it.requires_grad for it in layer.parameters())


def _with_recurrent_layers(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """torch.compile leaves them out by default, since its own back end would unroll them."""

    def call(*inputs: Any, **named: Any) -> Any:
        with torch._dynamo.config.patch(allow_rnn=True):
            return compiled(*inputs, **named)

    return call


class _Optimization:
    """The graphs of one model, and its forward through them."""

    def __init__(self, model: torch.nn.Module, settings: Settings, forms: list[Any]) -> None:
        self.settings, self.forms, self.plain = settings, forms, type(model).forward
        self.graphs: list[CompiledGraph] = []
        # By training, gradients and autocast: the kernels that the first such call met.
        self.modes: dict[tuple[bool, bool, bool], list[Kernels]] = {}
        # While the example runs: what has no stored results, with copies of its arguments.
        self.untuned: _Untuned | None = None
        # Why no call goes through the graphs, and why some did not.
        self.reason, self.objection = "", ""
        # torch.compile does not notice a layer's first hook.
        tables = [getattr(layer, name) for layer in model.modules() if layer is not model for name in HOOKS]
        shared = [getattr(torch.nn.modules.module, f"_global{name}") for name in HOOKS]
        self.hook_tables = [it for it in tables + shared if not it]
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

    def _entry(self, variables: dict[str, Any], kernels: Kernels, may_shorten: bool) -> Callable[..., Any] | None:
        """Asks torch.compile's guards as it would itself, without the switches that it throws on the way in and out."""
        entries = torch._C._dynamo.eval_frame._debug_get_cache_entry_list(self.own.__code__)
        entry = next((it for it in entries if self.direct(it.code) and it.guard_manager.check(variables)), None)
        if entry and may_shorten:
            count = self.calls_without_shortcut = self.calls_without_shortcut + 1
            if (count.bit_count() == 1 or not count % _MOST_PATIENCE_CALLS) and kernels.module._watcher():
                shortcut = Shortcut(variables["layer"], entry, self.own, kernels.module)
                variables["layer"]._tunefork_shortcuts[torch.is_grad_enabled()] = shortcut
                return shortcut.run
        return entry and self.direct(entry.code)

    def _compile(self, module: torch.fx.GraphModule, _inputs: Any) -> Callable[..., Any]:
        self.graphs.append(CompiledGraph(module, self.settings, self._note_untuned))
        return self.graphs[-1].__call__

    def _note_untuned(self, specialisation: Specialisation, arguments: Sequence[Any]) -> None:
        if self.untuned is not None:
            kept = [it.clone() if type(it) is torch.Tensor else it for it in arguments]
            self.untuned.append((specialisation, kept))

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
            mode = layer.training, torch.is_grad_enabled(), torch.is_autocast_enabled("cuda")
            kernels = self.modes.get(mode)
            is_usual = kernels and not kernels[0].is_trained and not any(self.hook_tables)
            if kernels and is_usual and (direct := self._entry(variables, kernels[0], not shortcut)):
                return direct(layer, *inputs, **named)
            if _forms(inputs, named) != self.forms:
                self.objection = "their tensors were not like the example's"
            elif any(self.hook_tables):
                self.objection = "a layer had gained a hook"
            elif mode not in self.modes:
                return self._first_call(mode, layer, inputs, named)
            elif all(it.is_trained for it in self.modes[mode]):
                self.objection = "no kernels take part in their mode, or backward passes follow"
            else:
                return self.compiled(layer, *inputs, **named)
            return self.plain(layer, *inputs, **named)

        def call(layer: torch.nn.Module, *inputs: Any, **named: Any) -> Any:
            """Module's own takes a tenth of a short call to find that there are no hooks."""
            if not is_compiling() and not is_tracing() and type(layer).forward is forward:
                shortcut = getattr(layer, "_tunefork_shortcuts", (None, None))[is_grad_enabled()]
                if (
                    shortcut
                    and shortcut.is_bare
                    and shortcut.takes({"layer": layer, "inputs": inputs, "named": named, "plain": plain})
                ):
                    return shortcut.run(layer, *inputs, **named)
            return kind.__call__(layer, *inputs, **named)

        def reduce(layer: torch.nn.Module, protocol: int) -> Any:
            return object.__new__, (kind,), layer.__getstate__()

        def apply(layer: torch.nn.Module, *arguments: Any, **named: Any) -> Any:
            """Moving a model must free the memory that it leaves."""
            object.__setattr__(layer, "_tunefork_shortcuts", [None, None])
            return kind._apply(layer, *arguments, **named)

        members: dict[str, Any] = {"forward": forward, "__reduce_ex__": reduce, "_apply": apply}
        members |= {"__module__": kind.__module__, "_tunefork": self}
        members |= {"__call__": call} if kind.__call__ is torch.nn.Module.__call__ else {}
        # Outside the dictionary that it shares with the model.
        return type(kind)(kind.__name__, (kind,), members | {"__slots__": ("_tunefork_shortcuts",)})

    def _first_call(self, mode: Any, layer: torch.nn.Module, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
        known = len(self.graphs)
        result = self.compiled(layer, *inputs, **named)
        # A mode that makes no difference to the model gets no graphs of its own.
        graphs = self.graphs[known:] or self.graphs
        # A graph is not looked up during a capture or another's tuning, and the example's are yet to be tuned.
        if self.untuned is None and all(it.specialisations for it in graphs):
            self.modes[mode] = _kernels_in(graphs)
        return result

    def _trace(self, twin: torch.nn.Module, inputs: Sequence[Any], named: Mapping[str, Any]) -> _Untuned:
        untuned: _Untuned = []
        self.untuned = untuned
        try:
            twin.forward(*inputs, **named)
            return untuned
        except torch._dynamo.exc.TorchDynamoException as error:
            failure = ModelError(f"torch.compile cannot trace it: {error}")
        finally:
            self.untuned = None
        # If the example is at fault, this says so in the model's own words.
        self.plain(twin, *inputs, **named)
        raise failure

    def tune(
        self, model: torch.nn.Module, kind: type, inputs: Sequence[Any], named: Mapping[str, Any], deadline: Deadline
    ) -> None:
        twin, inputs, named = _copied(model, inputs, named)
        twin = _sharing(twin, kind)
        with torch.no_grad():
            untuned = self._trace(twin, inputs, named)
        graphs = [*self.graphs]
        # Such a layer is one operator without gradients, and others with them.
        if torch.is_grad_enabled() and any(map(_has_fast_path, model.modules())):
            untuned += self._trace(twin, inputs, named)
        sizes = [len(it.placement.graph.operators) if it.placement else 0 for it, _ in untuned]
        for i, (specialisation, arguments) in enumerate(untuned):
            specialisation.tune(arguments, deadline.share(sizes[i] / (sum(sizes[i:]) or 1)))
        saved_us = sum(it.saved_us() for graph in graphs for it in graph.specialisations.values())
        self.modes[model.training, False, torch.is_autocast_enabled("cuda")] = _kernels_in(graphs)
        if saved_us <= (_DIRECT_ENTRY_US if len(graphs) == 1 else _ENTRY_US * len(graphs)):
            self.reason = f"the kernels save {saved_us:.0f} µs, which does not pay for entering the graphs"
            self.reason = self.reason if saved_us else "no tuned kernels take part"
        if untuned or self.reason:
            say("\n".join(["done", *self.account()]))

    def account(self) -> list[str]:
        lines = _account(self.graphs)
        if self.reason:
            return [*lines, f"PyTorch runs the whole model, as {self.reason}"]
        return [*lines, f"PyTorch took some calls whole, as {self.objection}"] if self.objection else lines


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
    if "_tunefork" in vars(type(model)):
        model = _sharing(model, type(model).__bases__[0])
    optimization = _Optimization(model, settings, _forms(inputs, named))
    kind = optimization.subclass(type(model))
    tensors = (*model.parameters(), *inputs, *named.values())
    devices, state = {it.device for it in tensors if getattr(it, "is_cuda", False)}, random.getstate()
    try:
        with backend.tuning_lock, torch.random.fork_rng(devices), warnings.catch_warnings():
            # That is so only of the copies that the example runs on.
            warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
            optimization.tune(model, kind, inputs, named, deadline)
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
    return [line for graph in graphs for it in list(graph.specialisations.values()) for line in it.account()]


def explain(model: Any = None) -> str:
    """What runs on tuned kernels and what on PyTorch, and why: for a model from `optimize`, or else for all that
    torch.compile has given to the back end."""
    optimization = vars(type(model)).get("_tunefork")
    lines = optimization.account() if optimization else _account(list(backend.compiled_graphs))
    return "\n".join(lines) or "nothing has run through tunefork yet"
