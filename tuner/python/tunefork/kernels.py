"""A segment's exported module, called as the segment is."""

import functools
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from tunefork.segments import Layout, Segment, digest, layout

MODULE, INTERFACE = "kernels.py", "interface.pt"
# A launcher, and the positions of the inputs that a call gives it.
_Binding = tuple[Callable[[Sequence[torch.Tensor]], list[torch.Tensor]], list[int]]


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


class _Recomputed(torch.autograd.Function):
    """Kernels forward. Backward, PyTorch runs the segment again, on copies of what it changes."""

    @staticmethod
    def forward(context: Any, kernels: "Kernels", inputs: Sequence[torch.Tensor], *saved: torch.Tensor) -> Any:
        context.kernels = kernels
        context.save_for_backward(*saved)
        # PyTorch forbids changing in place a view that was made here.
        outputs = tuple(it.detach() for it in kernels.launch(inputs))
        context.mark_non_differentiable(*(it for it, has in zip(outputs, kernels.have_grad, strict=True) if not has))
        context.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(context: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        kernels, needs = context.kernels, context.needs_input_grad[2:]
        # Not before the pass ends: a checkpoint in it must run forward as it did the first time.
        torch.autograd.Variable._execution_engine.queue_callback(lambda: setattr(kernels, "is_trained", True))
        with torch.enable_grad(), torch.autocast("cuda", enabled=False):
            # One input may be computed from another. Their aliases keep each one's gradient to this segment.
            inputs = [it.view_as(it) for it in kernels.with_copies(context.saved_tensors)]
            pairs = zip(kernels.in_pytorch(*inputs), given, strict=True)
            reached = [(output, grad) for output, grad in pairs if grad is not None and output.requires_grad]
        if not reached:
            return (None,) * (2 + len(needs))
        outputs, grads = zip(*reached, strict=True)
        wanted = [it for it, is_needed in zip(inputs, needs, strict=True) if is_needed]
        options = {"allow_unused": True, "create_graph": torch.is_grad_enabled()}
        found = iter(torch.autograd.grad(outputs, wanted, grads, **options))
        return None, None, *(next(found) if is_needed else None for is_needed in needs)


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
        self.output_positions = [created.index(name) for name in interface["outputs"]]
        given, made = ([layout(it.meta["val"]) for it in nodes] for nodes in (segment.inputs, segment.outputs))
        self.views = {
            name: functools.partial(_for_task, order=given[i].order)
            for name, i in zip(self.module.INPUTS, self.positions, strict=True)
            if i < len(given) and not _is_plain(given[i])
        }
        forms = dict(zip(interface["outputs"], made, strict=True))
        self.forms = [(forms[name].shape, forms[name].strides, forms[name].dtype) for name in created]
        self.activations = [
            i for i, node in enumerate(segment.inputs) if i in self.changed or node not in segment.graph.weights
        ]
        self.have_grad = [it.meta["val"].requires_grad for it in segment.outputs]
        self.changes_history = any(segment.inputs[i].meta["val"].requires_grad for i in self.changed)
        # A backward pass needs them as they were, also if a later operator changes them.
        later = [i for i, it in enumerate(segment.inputs) if segment.graph.grad and it.meta["val"]._version]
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

    def _binding(self, fixed: Mapping[int, torch.Tensor]) -> _Binding:
        """The custom op would cost several times as much, and nothing traces this."""
        given = {**fixed, **dict(enumerate(self.constants, self.input_count))}
        places, views = dict(zip(self.module.INPUTS, self.positions, strict=True)), dict(self.views)
        weights = {name: views.pop(name, torch.Tensor.detach)(given[i]) for name, i in places.items() if i in given}
        launcher = self.module._Launcher(self.device, (), self.precision, weights, views=views, forms=self.forms)
        return launcher, [i for i in self.positions if i not in given]

    @functools.cached_property
    def general(self) -> _Binding:
        return self._binding({})

    def launch(self, inputs: Sequence[torch.Tensor], binding: _Binding | None = None) -> list[torch.Tensor]:
        launcher, positions = binding or self.general
        results = launcher([*map(inputs.__getitem__, positions)])
        return [*map(results.__getitem__, self.output_positions)]

    def _overlaps(self, inputs: Sequence[torch.Tensor]) -> bool:
        places = [_storage(inputs[i]) for i in self.activations]
        return len(set(places)) < len(places) and any(places.count(_storage(inputs[i])) > 1 for i in self.changed)

    def function(self, fixed: Mapping[int, torch.Tensor] | None = None) -> Callable[..., Sequence[torch.Tensor]]:
        """With `fixed` inputs, by position, it is for calls without gradients."""
        general = self._general_function()
        storages = [*map(_storage, (fixed or {}).values())]
        if not fixed or any(storages.count(_storage(fixed[i])) > 1 for i in self.changed if i in fixed):
            return general
        try:
            binding = self._binding(fixed)
        except self.module.UnsupportedError:
            return general
        taken, others = set(storages), [i for i in range(self.input_count) if i not in fixed]

        def bound_kernels(*inputs: torch.Tensor) -> Sequence[torch.Tensor]:
            is_apart = not self.changed or len({_storage(inputs[i]) for i in others} - taken) == len(others)
            if is_apart and torch.autograd.forward_ad._current_level < 0:
                try:
                    return self.launch(inputs, binding)
                except (self.module.UnsupportedError, torch.OutOfMemoryError):
                    pass
            return general(*inputs)

        return bound_kernels

    def _general_function(self) -> Callable[..., Sequence[torch.Tensor]]:
        """A graph's node can call only what has a name."""
        needs_grad = self.changes_history or any(self.have_grad)

        def tuned_kernels(*inputs: torch.Tensor) -> Sequence[torch.Tensor]:
            try:
                if self.changed and self._overlaps(inputs):
                    self.objection = "a tensor that is changed in place shares its memory with another"
                elif torch.autograd.forward_ad._current_level >= 0:
                    self.objection = "forward-mode derivatives are on"
                elif not (needs_grad and torch.is_grad_enabled()):
                    return self.launch(inputs)
                elif self.changes_history:
                    self.objection = "a tensor that needs gradients is changed in place"
                elif self.is_trained:
                    self.objection = "backward passes follow, for which PyTorch would have to run it again"
                else:
                    return _Recomputed.apply(self, inputs, *self.with_copies(inputs))
            except (self.module.UnsupportedError, torch.OutOfMemoryError) as error:
                self.objection = str(error).partition("\n")[0]
            return self.in_pytorch(*inputs)

        return tuned_kernels
