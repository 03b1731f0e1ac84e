"""A segment's exported module, called as the segment is."""

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from tunefork.recomputing import Bundler, recomputed
from tunefork.segments import Layout, Segment, digest, layout, name_of

MODULE, INTERFACE = "kernels.py", "interface.pt"
_Launch = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]
_forward_ad = torch.autograd.forward_ad


@functools.cache
def load_module(source: str) -> Any:
    module = types.ModuleType(f"tunefork_kernels_{digest(source)}")
    sys.modules[module.__name__] = module
    exec(compile(source, module.__name__, "exec", dont_inherit=True), vars(module))
    return module


def _is_plain(form: Layout) -> bool:
    """Whether the task has it as PyTorch does. Tasks are row-major, and have neither scalars nor complex numbers."""
    return bool(form.shape) and not form.dtype.is_complex and form.order == sorted(form.order)


def _for_task(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    tensor = tensor.permute(order)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else torch.atleast_1d(tensor)


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _is_statistic(node: torch.fx.Node) -> bool:
    """Of an input that is changed: whether no result depends on it, as on a training norm's running mean or count."""

    def only_updates(user: torch.fx.Node) -> bool:
        if user.target is torch.nn.functional.batch_norm:
            trains = user.args[5] if len(user.args) > 5 else user.kwargs.get("training")
            return trains is True and node in user.args[1:3]
        return name_of(user) == "add_" and user.all_input_nodes == [node] and not user.users

    return all(map(only_updates, node.users))


def _picker(positions: list[int], count: int) -> Callable[[Sequence[Any]], Sequence[Any]] | None:
    """None if it would pick all of so many items, in their order."""
    return None if positions == [*range(count)] else lambda items: [items[i] for i in positions]


class Kernels:
    def __init__(self, segment: Segment, folder: Path) -> None:
        self.module = load_module((folder / MODULE).read_text("utf-8"))
        interface = torch.load(folder / INTERFACE, map_location=segment.graph.device, weights_only=True)
        self.precision = interface["precision"] or self.module.DEFAULT_PRECISION
        self.device, self.changed = segment.graph.device, interface["changed"]
        self.input_count = len(segment.inputs)
        # The constants follow the segment's inputs.
        self.constants = tuple(_for_task(it, [*range(it.dim())]) for it in interface["constants"].values())
        places = interface["inputs"] | {name: len(segment.inputs) + i for i, name in enumerate(interface["constants"])}
        self.positions = [places[name] for name in self.module.INPUTS]
        created = [name for name in self.module.OUTPUTS if name not in places]
        self.pick_outputs = _picker([created.index(name) for name in interface["outputs"]], len(created))
        given, made = ([layout(it.meta["val"]) for it in nodes] for nodes in (segment.inputs, segment.outputs))
        self.views = {
            name: functools.partial(_for_task, order=given[i].order)
            for name, i in zip(self.module.INPUTS, self.positions, strict=True)
            if i < len(given) and not _is_plain(given[i])
        }
        forms = dict(zip(interface["outputs"], made, strict=True))
        self.forms = [(forms[name].shape, forms[name].strides, forms[name].dtype) for name in created]
        self.activations = segment.may_overlap(self.changed)
        self.have_grad = [it.meta["val"].requires_grad for it in segment.outputs]
        self.changes_history = any(segment.inputs[i].meta["val"].requires_grad for i in self.changed)
        # A backward pass needs them as they were, also if a later operator changes them.
        later = [i for i, it in enumerate(segment.inputs) if segment.graph.grad and it.meta["val"]._version]
        self.statistics = {i for i in self.changed if _is_statistic(segment.inputs[i])}
        self.copied = {*self.changed, *later}
        self.in_pytorch = segment.in_pytorch()
        # Once there has been a backward pass, more will follow, and running forward twice cannot be faster.
        self.is_trained = False
        # Why the last call that PyTorch took instead did not run the kernels.
        self.objection = ""

    def with_copies(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        copies = list(inputs)
        for i in self.copied:
            copies[i] = inputs[i].clone()
        return copies

    @functools.cached_property
    def launch(self) -> "_Binding":
        return _Binding(self, {})

    def _overlaps(self, inputs: Sequence[torch.Tensor]) -> bool:
        places = [_storage(inputs[i]) for i in self.activations]
        return len(set(places)) < len(places) and any(places.count(_storage(inputs[i])) > 1 for i in self.changed)

    def _with_gradients(self, fixed: Mapping[int, torch.Tensor], launch: _Launch) -> tuple[_Launch, Any]:
        """With its bundler and what it recomputes, if it saves just its inputs."""
        others = [i for i in range(self.input_count) if i not in fixed]
        weights = [i for i in fixed if i not in self.copied]
        watcher = self.module._watcher()
        bundler = Bundler([fixed[i] for i in weights], watcher and watcher.watch_writes)
        # Statistics are not saved, since the next call changes them. Any values of theirs give the same gradients.
        saved = sorted({*range(self.input_count)} - self.statistics - {*weights})
        is_plain = saved == others and not self.copied & {*others}
        ordinal, has_constants = self.device.index or 0, not all(self.have_grad)

        def recompute(known: Mapping[int, Any], aliases: list[torch.Tensor], arguments: list[torch.Tensor]) -> Any:
            # Not before the pass ends: a checkpoint in it must run forward as it did the first time.
            torch.autograd.Variable._execution_engine.queue_callback(lambda: setattr(self, "is_trained", True))
            inputs = dict(zip(weights + saved, aliases + arguments, strict=True))
            inputs |= {i: known[i].clone() for i in self.statistics}
            return self.in_pytorch(*map(inputs.get, range(self.input_count)))

        recompute_plainly = functools.partial(recompute, fixed)

        def call(inputs: Sequence[torch.Tensor]) -> Any:
            again, arguments = recompute_plainly, inputs
            if not is_plain:
                known = {**fixed, **dict(zip(others, inputs, strict=True))}
                arguments = [known[i].clone() if i in self.copied else known[i] for i in saved]
                again = functools.partial(recompute, {i: known[i] for i in self.statistics})
            made = tuple(launch(inputs))
            bundle = bundler.bundle(self.module._current_stream(ordinal))
            outputs = recomputed((again, bundle, made), bundle.tensor, *arguments)
            if has_constants:
                return [it if has_grad else it.detach() for it, has_grad in zip(outputs, self.have_grad, strict=True)]
            return outputs

        return call, (bundler, recompute_plainly) if is_plain else None

    def function(self, fixed: Mapping[int, torch.Tensor] = {}) -> Callable[..., Sequence[torch.Tensor]]:
        """It takes the inputs that are not `fixed`. Those are by position, and must be watched. It may have a
        `shortcut`, which gives the launcher's or None. `order` has each input's place among the example's tensors."""
        count, storages = self.input_count, collections.Counter(map(_storage, fixed.values()))
        general = self.function() if fixed else self.in_pytorch

        def on_all(*inputs: torch.Tensor) -> Sequence[torch.Tensor]:
            rest = iter(inputs)
            return general(*[fixed[i] if i in fixed else next(rest) for i in range(count)])

        def shares_memory(inputs: Sequence[torch.Tensor]) -> bool:
            return len({*map(_storage, inputs)}.difference(storages)) < len(inputs)

        if any(storages[_storage(fixed[i])] > 1 for i in self.changed if i in fixed):
            return on_all
        try:
            binding = _Binding(self, fixed) if fixed else None
        except self.module.UnsupportedError:
            return on_all
        launch = binding.__call__ if binding else lambda inputs: self.launch(inputs)
        has_gradients = self.changes_history or any(self.have_grad)
        with_gradients, plain = self._with_gradients(fixed, launch) if has_gradients else (None, None)
        overlaps = self.changed and (shares_memory if fixed else self._overlaps)

        def tuned_kernels(*inputs: torch.Tensor) -> Sequence[torch.Tensor]:
            try:
                if overlaps and overlaps(inputs):
                    objection = "a tensor that is changed in place shares its memory with another"
                elif _forward_ad._current_level >= 0:
                    objection = "forward-mode derivatives are on"
                elif not (with_gradients and torch.is_grad_enabled()):
                    return launch(inputs)
                elif self.changes_history:
                    objection = "a tensor that needs gradients is changed in place"
                elif self.is_trained:
                    objection = "backward passes follow, for which PyTorch would have to run it again"
                else:
                    return with_gradients(inputs)
            except (self.module.UnsupportedError, torch.OutOfMemoryError) as error:
                objection = str(error).partition("\n")[0]
            if not fixed:
                self.objection = objection
            return on_all(*inputs)

        def shortcut(example: Sequence[torch.Tensor], order: list[int], tests: list[Any]) -> Any:
            tracks = has_gradients and torch.is_grad_enabled()
            if self.changed or len(self.forms) != 1 or (tracks and (self.is_trained or not plain)):
                return None
            with contextlib.suppress(self.module.UnsupportedError):
                return (binding or self.launch).shortcut(example, order, tests, plain if tracks else None)

        vars(tuned_kernels)["shortcut"] = shortcut
        return tuned_kernels


class _Binding:
    """A call takes the inputs that are not `fixed`. The custom op would cost several times as much, and nothing traces
    this."""

    def __init__(self, kernels: Kernels, fixed: Mapping[int, torch.Tensor]) -> None:
        given, module = {**fixed, **dict(enumerate(kernels.constants, kernels.input_count))}, kernels.module
        places, views = dict(zip(module.INPUTS, kernels.positions, strict=True)), dict(kernels.views)
        weights = {name: views.pop(name, torch.Tensor.detach)(given[i]) for name, i in places.items() if i in given}
        self.launcher = module._Launcher(
            kernels.device, (), kernels.precision, weights, views=views, forms=kernels.forms
        )
        others = {i: place for place, i in enumerate(i for i in range(kernels.input_count) if i not in fixed)}
        self.picked = [others[i] for i in kernels.positions if i in others]
        self.pick_inputs, self.pick_outputs = _picker(self.picked, len(others)), kernels.pick_outputs

    def __call__(self, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        outputs = self.launcher(self.pick_inputs(inputs) if self.pick_inputs else inputs)
        return self.pick_outputs(outputs) if self.pick_outputs else outputs

    def shortcut(self, example: Sequence[torch.Tensor], order: list[int], tests: list[Any], tracking: Any) -> Any:
        def recompute(aliases: list[torch.Tensor], given: list[torch.Tensor]) -> Any:
            return tracking[1](aliases, [given[i] for i in order])

        sources = [order[i] for i in self.picked]
        return self.launcher.shortcut(example, sources, tests, tracking and (tracking[0], recomputed, recompute))
