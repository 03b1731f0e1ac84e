"""A segment as a task: what the importer makes of it, and the precision class that PyTorch would allow it."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch.fx import Node

from tunefork import graph, tracing
from tunefork.errors import ModelError, explain
from tunefork.kernels import INTERFACE
from tunefork.lowering import Lowered, lower
from tunefork.sampling import Sampler
from tunefork.script import write_script
from tunefork.segments import Segment, layout
from tunefork.settings import tf32_switches

STEM = "segment"
_MOST_COPIED_COUNT = 1 << 18
_CONVOLUTIONS, _PRODUCTS = ("conv", "conv_transpose"), ("linear", "matmul", "attention")
_NARROW: dict[torch.dtype | None, str] = {torch.bfloat16: "bf16", torch.float16: "fp16"}


def _is_uniform(tensor: torch.Tensor) -> bool:
    is_plain = tensor.is_floating_point() and tensor.itemsize > 1 and tensor.numel() > 1 and not tensor.is_meta
    return is_plain and bool(tensor.amin() == tensor.amax()) and bool(tensor.amax().isfinite())


def _is_bulk(weight: torch.Tensor) -> bool:
    """Whether a sample says all that the script needs of it. Copying and reading a large model takes many seconds."""
    is_large = weight.is_floating_point() and weight.itemsize > 1 and weight.numel() > _MOST_COPIED_COUNT
    return is_large and bool(torch.stack(weight.detach().aminmax()).isfinite().all())


class _RowMajor(torch.nn.Module):
    """A segment, with each tensor's dimensions in the order of its memory, so that none has to be copied."""

    def __init__(self, segment: Segment, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.function = segment.in_pytorch(on_any_device=True)
        self.orders, self.output_orders = (
            [layout(it.meta["val"]).order for it in nodes] for nodes in (segment.inputs, segment.outputs)
        )
        weights = {i for i, node in enumerate(segment.inputs) if node in segment.graph.weights}
        # As buffers these are drawn round their value. New statistics or an empty cache would hide a wrong kernel.
        uniform = {i for i, it in enumerate(tensors) if i not in weights and _is_uniform(it)}
        self.positions = [i for i in range(len(tensors)) if i not in weights and i not in uniform]
        ordered = [it.detach().permute(order).contiguous() for it, order in zip(tensors, self.orders, strict=True)]
        self.examples = tuple(ordered[i] for i in self.positions)
        for i in sorted(weights):
            self.register_parameter(f"weight_{i}", torch.nn.Parameter(ordered[i], requires_grad=False))
        for i in sorted(uniform):
            self.register_buffer(f"weight_{i}", ordered[i])

    def forward(self, *arguments: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(self.positions, arguments, strict=True))
        tensors = [given[i] if i in given else getattr(self, f"weight_{i}") for i in range(len(self.orders))]
        inputs = [
            it if order == sorted(order) else it.permute([order.index(dim) for dim in range(len(order))])
            for it, order in zip(tensors, self.orders, strict=True)
        ]
        pairs = zip(self.function(*inputs), self.output_orders, strict=True)
        outputs = [it if order == sorted(order) else it.permute(order) for it, order in pairs]
        return [torch.view_as_real(it) if it.is_complex() else it for it in outputs]


def _lower(
    segment: Segment, tensors: Sequence[torch.Tensor], sampler: Sampler
) -> tuple[_RowMajor, tracing.Trace, Lowered]:
    try:
        model = _RowMajor(segment, tensors)
        with torch.autocast(segment.graph.device.type, enabled=False):
            trace = tracing.trace_module(STEM, model, model.examples, sampler)
            return model, trace, lower(trace, STEM)
    except Exception as error:
        refusal = explain(error, STEM)
        # The place is in generated code.
        words = str(refusal).partition("\n")[0].partition(": ")[2]
        raise ModelError(words.partition(": ")[2] if words.startswith("in ") else words, refusal.uncovered) from error


def uncovered(segment: Segment, node: Node) -> str | None:
    """Why nothing runs this one of its operators."""
    alone = Segment(segment.graph, [node, *(it for it in node.users if isinstance(node.meta["val"], tuple | list))])
    values = [it.meta["val"] for it in alone.inputs]
    try:
        _lower(alone, [torch.empty(it.shape, dtype=it.dtype, device="meta") for it in values], Sampler())
    except ModelError as error:
        return str(error) if error.uncovered else None
    return None


def _is_outer(node: graph.Node) -> bool:
    """Such a product, as of rotary angles, has no sum, and no class rounds it."""
    return node.op == "matmul" and (node.args[0].shape or ())[-1:] == (1,)


def _own_precision(lowered: Lowered) -> tuple[str | None, bool]:
    """The roughest class that PyTorch allows every product, and whether that holds for the convolutions alone. None is
    the class that the outputs imply."""
    nodes = lowered.graph.nodes
    products = [it for it in nodes if it.op in (*_CONVOLUTIONS, *_PRODUCTS) and not _is_outer(it)]
    types = {value.dtype for node in products for value in (*node.results, *node.args[:2])} - {None}
    if any(it.dtype == torch.float64 for it in lowered.results):
        return None, False
    if types != {torch.float32}:
        # The outputs' own class may be bf16, which would round all operands.
        return "fp32" if len(types) > 1 else _NARROW.get(next(iter(types), None)), False
    convolutions = sum(it.op in _CONVOLUTIONS for it in products)
    recurrences = sum(it.op == "recurrent" for it in nodes)
    # One of the products gives each recurrent layer its inputs.
    counts = convolutions, len(products) - convolutions - recurrences, recurrences
    refused = [count and not is_allowed for count, is_allowed in zip(counts, tf32_switches(), strict=True)]
    if not any(refused):
        return "tf32", False
    return ("tf32", True) if convolutions and not refused[0] else ("fp32", False)


def import_segment(
    segment: Segment, tensors: Sequence[torch.Tensor], precision: str | None, folder: Path
) -> str | None:
    """Writes its script and the interface of its kernels, and returns the class to tune. Raises ModelError."""
    sampler = Sampler()
    pairs = zip(segment.inputs, tensors, strict=True)
    examples = [
        sampler.stand_in(it) if node in segment.graph.weights and _is_bulk(it) else it.cpu() for node, it in pairs
    ]
    model, trace, lowered = _lower(segment, examples, sampler)
    folder.mkdir(exist_ok=True)
    precision, fp32_products = (precision, False) if precision else _own_precision(lowered)
    write_script(trace, lowered, STEM, "a PyTorch model", folder, fp32_products)
    given = {name: it for name, it in lowered.tensors.items() if it.role != "output"}
    inputs = {name: int(name.removeprefix("weight_")) for name, it in given.items() if it.paths}
    inputs |= {name: model.positions[it.argument] for name, it in given.items() if it.argument is not None}
    interface = {
        "inputs": inputs,
        "constants": {name: it.example for name, it in given.items() if name not in inputs},
        "changed": [inputs[name] for name, it in given.items() if it.role == "inout"],
        "outputs": [it.value.name for it in lowered.returned],
        "precision": precision,
    }
    torch.save(interface, folder / INTERFACE)
    return precision
