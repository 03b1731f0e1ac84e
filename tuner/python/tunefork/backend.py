"""torch.compile(model, backend="tunefork"). A graph is tuned at its first call, when there are real tensors."""

import collections
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InliningInstructionTranslator, InstructionTranslator

from tunefork.errors import ModelError, place_of_node
from tunefork.placement import Placement, describe
from tunefork.segments import FixedGraph
from tunefork.settings import Deadline, Settings, read_settings, tf32_switches
from tunefork.vmaps import fold_vmaps

DEVICE_TYPE = "cuda"
# Tunings would disturb each other's timings.
tuning_lock = threading.RLock()
# All that torch.compile has handed over and still holds, in order.
compiled_graphs: weakref.WeakKeyDictionary["CompiledGraph", None] = weakref.WeakKeyDictionary()


def _trace_unlisted_modules() -> None:
    """Older versions of torch.compile import a function's module by its name to read a global, and so fail on a model
    from runpy, exec or a file's loader. They do take globals that have no name."""
    find = InliningInstructionTranslator.get_globals_source_and_value

    def find_anywhere(translator: Any, name: str) -> Any:
        scope = translator.f_globals
        module_name = scope.get("__name__")
        is_listed = getattr(sys.modules.get(module_name), "__dict__", None) is scope
        if is_listed or module_name is None or module_name.startswith(("torch.", "<torch_package")):
            return find(translator, name)
        del scope["__name__"]
        try:
            return find(translator, name)
        finally:
            scope["__name__"] = module_name

    InliningInstructionTranslator.get_globals_source_and_value = find_anywhere


_trace_unlisted_modules()


class Specialisation:
    """A graph at one set of sizes. It runs on PyTorch alone until it has a placement."""

    def __init__(self, module: torch.fx.GraphModule, arguments: Sequence[Any], settings: Settings) -> None:
        self.function: Callable[..., Any] = module.forward
        self.placement: Placement | None = None
        self.shapes = [list(it.shape) for it in arguments if type(it) is torch.Tensor]
        self.reason, self.needs_tuning = "it was not tuned for these sizes, types and modes", False
        self._attempt(lambda: self._open(module, arguments, settings))

    def _open(self, module: torch.fx.GraphModule, arguments: Sequence[Any], settings: Settings) -> None:
        devices = [it.device for it in arguments if isinstance(it, torch.Tensor) and it.device.type == DEVICE_TYPE]
        if not devices:
            raise ModelError("it has no CUDA tensor")
        self.placement = Placement(FixedGraph(module, arguments, devices[0]), settings)
        self.needs_tuning = not self.placement.load()
        self.function = self.placement.function()

    def tune(self, arguments: Sequence[Any], deadline: Deadline) -> None:
        def run() -> None:
            assert self.placement is not None
            self.placement.tune(arguments, deadline)
            self.function = self.placement.function()

        self._attempt(run)

    def _attempt(self, action: Callable[[], None]) -> None:
        """Whatever goes wrong, the model must still run."""
        try:
            action()
        except ModelError as error:
            self.placement, self.reason = None, str(error)
        except Exception as error:
            self.placement, self.reason = None, f"{type(error).__name__}: {error}".partition("\n")[0]
            warnings.warn(f"tunefork leaves a graph to PyTorch: {self.reason}", stacklevel=2)

    def saved_us(self) -> float:
        verdicts = self.placement.verdicts if self.placement else []
        return sum(it.pytorch_us - it.tuned_us for it in verdicts if not it.reason)

    def account(self) -> list[str]:
        shapes = ", ".join([*map(str, self.shapes[:4]), *["..."] * (len(self.shapes) > 4)])
        lines = [f"graph of {shapes or 'weights alone'}"]
        if not self.placement or not self.placement.verdicts:
            return [*lines, f"  PyTorch   all of it: {self.reason}"]
        rows: dict[tuple[str, str, str], list[torch.fx.Node]] = {}
        for verdict in self.placement.verdicts:
            nodes = self.placement.graph.operators[verdict.first : verdict.first + verdict.count]
            why, kernels = verdict.reason, self.placement.kernels.get(verdict.first)
            if kernels:
                why = (
                    f"{verdict.tuned_us:.0f} µs in {kernels.precision}, where PyTorch takes {verdict.pytorch_us:.0f} µs"
                )
                why += f". PyTorch took some calls: {kernels.objection}" if kernels.objection else ""
            rows.setdefault(("tunefork" if kernels else "PyTorch", describe(nodes), why), []).append(nodes[0])
        for (runner, what, why), starts in rows.items():
            place = place_of_node(starts[0], "").rpartition("/")[2].removeprefix(": in ")
            where = (f" at {place}" if place else "") + (f", {len(starts)} times" if len(starts) > 1 else "")
            lines.append(f"  {runner:9} {what}{where}: {why}")
        return lines


Tuner = Callable[[Specialisation, Sequence[Any]], None]


def _take_floats(module: torch.fx.GraphModule) -> set[int]:
    """torch.compile passes a float that may vary, such as a norm's epsilon, in a tensor. The graph is changed to take
    the floats themselves, at the positions that are returned."""
    positions = set()
    for i, source in enumerate(module.graph.find_nodes(op="placeholder")):
        is_wrapped = getattr(source.meta.get("grapharg"), "pass_arg_as_tensor", False)
        if is_wrapped and source.users and all(it.target == "item" for it in source.users):
            for user in list(source.users):
                user.replace_all_uses_with(source)
                module.graph.erase_node(user)
            source.meta["example_value"] = None
            positions.add(i)
    if positions:
        module.recompile()
    return positions


class CompiledGraph:
    """`tuner` is given the first specialisation that has no stored results. Other sizes get only what is stored."""

    def __init__(self, module: torch.fx.GraphModule, settings: Settings, tuner: Tuner) -> None:
        fold_vmaps(module)
        self.module, self.settings, self.tuner = module, settings, tuner
        self.floats = _take_floats(module)
        self.specialisations: dict[Any, Specialisation] = {}
        # What the last call ran.
        self.latest: Specialisation | None = None
        examples = [it.meta.get("example_value") for it in module.graph.find_nodes(op="placeholder")]
        self.varying = [
            i
            for i, it in enumerate(examples)
            if not isinstance(it, torch.Tensor) or any(isinstance(n, torch.SymInt) for n in (*it.shape, *it.stride()))
        ]

    def __call__(self, *arguments: Any) -> Any:
        key: Any = tf32_switches()
        if self.floats:
            arguments = tuple(it.item() if i in self.floats else it for i, it in enumerate(arguments))
        if self.varying:
            varying = map(arguments.__getitem__, self.varying)
            key = key, *((it.shape, it.stride()) if isinstance(it, torch.Tensor) else it for it in varying)
        found = self.latest = self.specialisations.get(key) or self._specialise(key, arguments)
        return found.function(*arguments) if found else self.module.forward(*arguments)

    def _specialise(self, key: Any, arguments: Sequence[Any]) -> Specialisation | None:
        is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        # Following a graph takes far longer than running it, so sizes that keep changing are not looked up for ever.
        is_unsettled = len(self.specialisations) >= torch._dynamo.config.cache_size_limit
        if is_capturing or is_unsettled or not tuning_lock.acquire(blocking=False):
            return None
        try:
            made = Specialisation(self.module, arguments, self.settings)
            if made.needs_tuning and not self.specialisations:
                self.tuner(made, arguments)
            return self.specialisations.setdefault(key, made)
        finally:
            tuning_lock.release()


class _Budgets:
    """The time of one torch.compile. The graphs between a model's breaks share it; a recompilation has it anew."""

    def __init__(self) -> None:
        self.compilations: collections.Counter[Any] = collections.Counter()
        self.spent_s: collections.defaultdict[int, float] = collections.defaultdict(float)

    def tuner(self, code: Any, time_s: float, share: float) -> Tuner:
        self.compilations[code] += 1
        generation = self.compilations[code]

        def tune(specialisation: Specialisation, arguments: Sequence[Any]) -> None:
            left_s = max(0.0, time_s - self.spent_s[generation])
            rest = Deadline(left_s)
            specialisation.tune(arguments, rest.share(share))
            self.spent_s[generation] += left_s - rest.left_s

        return tune


_budgets: weakref.WeakKeyDictionary[Any, _Budgets] = weakref.WeakKeyDictionary()


def compile_graph(
    module: torch.fx.GraphModule, _inputs: Any, options: dict[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """`options` takes the `precision` and `time` of `optimize`. A `mode` is for PyTorch's own back end."""
    if unknown := sorted(set(options or ()) - {"precision", "time"}):
        raise ValueError(f"tunefork's options are precision and time, not {', '.join(unknown)}")
    settings, frame = read_settings(**options or {}), InstructionTranslator.current_tx()
    budgets = _budgets.setdefault(frame.output.compiler_fn, _Budgets())
    share = 0.5 if module.compile_subgraph_reason.graph_break else 1
    graph = CompiledGraph(module, settings, budgets.tuner(frame.f_code, settings.time_s, share))
    compiled_graphs[graph] = None
    return graph.__call__
