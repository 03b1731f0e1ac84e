# Gradients for the results of kernels, which keep no activations: the backward pass computes them again in PyTorch.
# Exported modules hold a copy of this file.
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

_Gradients = list[torch.Tensor | None]


class _Gathered(torch.autograd.Function):
    """Hands the weights the gradients that the calls of a backward pass have left for them."""

    @staticmethod
    def forward(context: Any, pending: dict[int, _Gradients], *weights: torch.Tensor) -> torch.Tensor:
        context.pending = pending
        return torch.empty(0, dtype=torch.float32, device=weights[0].device)

    @staticmethod
    def backward(context: Any, *_: torch.Tensor) -> Any:
        missing = [None] * (len(context.needs_input_grad) - 1)
        return None, *context.pending.pop(torch._C._current_graph_task_id(), missing)


def _versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    return [0 if it.is_inference() else it._version for it in tensors]


class Bundle:
    """Weights as one input of autograd's graph, which takes half a microsecond for each input of a call. It serves any
    number of calls on one stream, while no weight is written, or starts or ceases to need gradients."""

    def __init__(self, weights: Sequence[torch.Tensor], bundler: "Bundler") -> None:
        self.weights, self.versions, self.bundler = weights, _versions(weights), weakref.ref(bundler)
        self.trained = [i for i, it in enumerate(weights) if it.requires_grad]
        # By backward pass.
        self.pending: dict[int, _Gradients] = {}
        self.tensor = _Gathered.apply(self.pending, *(weights[i] for i in self.trained)) if self.trained else None

    def aliases(self) -> list[torch.Tensor]:
        if _versions(self.weights) != self.versions:
            raise RuntimeError("a weight that gradients depend on has been modified by an inplace operation")
        return [it.view_as(it) if it.layout is torch.strided else it.clone() for it in self.weights]

    def leave(self, gradients: _Gradients) -> torch.Tensor | None:
        """Returns what stands for them, as the gradient of `tensor`."""
        # A model that trains may go on without the kernels, and on another stream.
        if bundler := self.bundler():
            bundler.kept = None
        task = torch._C._current_graph_task_id()
        if task in self.pending:
            pairs = zip(self.pending[task], gradients, strict=True)
            gradients = [a if b is None else b if a is None else a + b for a, b in pairs]
        self.pending[task] = gradients
        # A pass may stop short of the weights.
        torch.autograd.Variable._execution_engine.queue_callback(lambda: self.pending.pop(task, None))
        return None if self.tensor is None else torch.empty_like(self.tensor)


class Bundler:
    """Keeps a bundle while it serves. `watch_writes(weights)` gives a test of whether none has been written since."""

    def __init__(self, weights: Sequence[torch.Tensor], watch_writes: Callable[..., Callable[[], bool]] | None) -> None:
        self.weights, self.watch_writes = weights, watch_writes
        # The stream, that test, the bundle and its tensor. The launcher's shortcut reads it too.
        self.kept: tuple[int, Callable[[], bool], Bundle, torch.Tensor | None] | None = None

    def bundle(self, stream: int) -> Bundle:
        kept = self.kept
        if kept and kept[0] == stream and kept[1]():
            return kept[2]
        # Autograd accumulates a weight's gradient on the stream of the oldest graph that still holds it.
        kept = self.kept = None
        bundle = Bundle(self.weights, self)
        if self.watch_writes and not torch.is_inference_mode_enabled():
            self.kept = stream, self.watch_writes(self.weights), bundle, bundle.tensor
        return bundle


class _Recomputed(torch.autograd.Function):
    """`recompute(weights, arguments)` gives the same as `outputs`, which must be no views and in no other use."""

    @staticmethod
    def forward(context: Any, call: tuple[Any, Bundle, tuple[torch.Tensor, ...]], _: Any, *inputs: Any) -> Any:
        context.recompute, context.bundle, outputs = call
        context.save_for_backward(*inputs)
        if len(outputs) > 1:
            context.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(context: Any, *given: torch.Tensor | None) -> Any:
        bundle, needs, has_graph = context.bundle, context.needs_input_grad[2:], torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast("cuda", enabled=False):
            # Derivatives stop at these, so no tensor's hooks or history are met twice.
            weights, arguments = bundle.aliases(), [it.clone() for it in context.saved_tensors]
            wanted = [weights[i] for i in bundle.trained]
            wanted += [it for it, is_needed in zip(arguments, needs, strict=True) if is_needed]
            pairs = zip(context.recompute(weights, arguments), given, strict=True)
            reached = [(output, it) for output, it in pairs if it is not None and output.requires_grad]
        live = [it for it in wanted if it.requires_grad]
        if not reached or not live:
            return (None,) * (2 + len(needs))
        outputs, gradients = zip(*reached, strict=True)
        results = iter(torch.autograd.grad(outputs, live, gradients, create_graph=has_graph, allow_unused=True))
        found = (next(results) if it.requires_grad else None for it in wanted)
        left = bundle.leave([next(found) for _ in bundle.trained])
        return None, left, *(next(found) if is_needed else None for is_needed in needs)


# Takes (recompute, bundle, outputs), the bundle's tensor, and the arguments. It is what `apply` calls when no transform
# of torch.func is active, after looking at each argument in Python.
recomputed = vars(torch._C._FunctionBase)["apply"].__get__(None, _Recomputed)
