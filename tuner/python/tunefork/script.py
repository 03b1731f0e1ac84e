"""The script of an imported model, and the file of those of its tensors that no distribution describes."""

import ctypes
import json
import math
import re
from pathlib import Path
from typing import Any

import torch

from tunefork.graph import TYPES
from tunefork.lowering import Lowered, TaskTensor
from tunefork.tracing import Trace

# A floating-point argument with more elements is drawn like its values, even if they are known.
_STORED_COUNT = 16
# Parameters that were loaded, not drawn, are kept as they are if they take no more than this in all.
_STORED_BYTES = 512 << 20
# Between the kurtosis of a uniform distribution, 1.8, and that of a normal one, 3.
_UNIFORM_KURTOSIS = 2.2
# A constant this large stands for infinity.
_SENTINEL = 1e4
_KEYWORDS = """and break do else elseif end false for function goto if in local nil not or repeat return then true until
    while""".split()  # noqa: SIM905


def _string(text: str) -> str:
    return '"' + re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\{ord(found[0]):03}", text) + '"'


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name not in _KEYWORDS else f"[{_string(name)}]"


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _elements(tensor: torch.Tensor) -> torch.Tensor:
    """In a row, and in a type that PyTorch computes with."""
    flat = _real(tensor.detach()).flatten()
    return flat.float() if flat.is_floating_point() and flat.itemsize == 1 else flat


def _holds_infinity(tensor: torch.Tensor | None) -> bool:
    return (
        tensor is not None
        and not tensor.is_meta
        and tensor.is_floating_point()
        and bool(_elements(tensor).isinf().any())
    )


def _is_mask(tensor: torch.Tensor | None) -> bool:
    """Of zeros and one other number. Values between the two would never compare equal to either."""
    if tensor is None or tensor.is_meta or not tensor.is_floating_point():
        return False
    flat = _elements(tensor)
    others = flat[flat != 0]
    return 0 < len(others) < len(flat) and len(flat) > _STORED_COUNT and bool((others == others[0]).all())


def _rounded(number: float, spread: float) -> str:
    """To the digits that a sample settles."""
    digits = 1 - math.floor(math.log10(spread * 1.02))
    return f"{round(number, digits) + 0.0:.12g}"


def _fitted(sample: torch.Tensor) -> str:
    wide = sample.double()
    low, high, mean, deviation = (float(it) for it in (wide.min(), wide.max(), wide.mean(), wide.std()))
    if not sample.is_floating_point() or (_is_mask(sample) and high - low == 1):
        return f"integers({int(low)}, {int(high)})"
    if float(((wide - mean) / deviation).pow(4).mean()) < _UNIFORM_KURTOSIS:
        return f"uniform({_rounded(low, (high - low) / 2)}, {_rounded(high, (high - low) / 2)})"
    if low >= 0:
        # What is never negative may go into a root or a logarithm.
        return f"uniform({low:.2g}, {min(2 * mean - low, high):.2g})"
    return f"normal({_rounded(mean, 10 * deviation)}, {_rounded(deviation, 3 * deviation)})"


def _around(value: float, tensor: TaskTensor) -> str:
    """For a tensor that starts as one value. A norm's scale of 1 or shift of 0 would hide a kernel that ignores it."""
    if isinstance(value, int) or not tensor.paths or abs(value) >= _SENTINEL:
        return f"constant({value!r})"
    if value:
        return "uniform({:.3g}, {:.3g})".format(*sorted((0.75 * value, 1.25 * value)))
    if not isinstance(tensor.example, torch.nn.Parameter):
        # It may be a variance.
        return "uniform(0, 0.2)"
    reach = max(100, math.prod(tensor.value.sizes[1:])) ** -0.5
    return f"uniform({-reach:.2g}, {reach:.2g})"


class Script:
    def __init__(self, trace: Trace, lowered: Lowered, stem: str) -> None:
        self.trace, self.lowered, self.stem = trace, lowered, stem
        self.stored: dict[str, torch.Tensor] = {}
        known = {it for it in trace.state.values() if not trace.sampler.is_random(it)}
        self.keeps_weights = trace.has_own_weights and sum(it.nbytes for it in known) <= _STORED_BYTES
        masks = {it.value for it in lowered.tensors.values() if _holds_infinity(it.example)}
        self.infinite = lowered.graph.infinite_values(masks)

    def _values(self, name: str, tensor: TaskTensor, exactly: bool) -> str:
        sampler, example = self.trace.sampler, tensor.example
        assert example is not None
        is_drawn = sampler.tracked_sample(example) is not None
        if not example.is_meta and (exactly or not is_drawn or example.dtype == torch.bool):
            flat = _elements(example)
            if bool((flat == flat[0]).all()) and bool(flat[0].isfinite()):
                return f"constant({flat[0].item() + 0!r})" if exactly else _around(flat[0].item() + 0, tensor)
            is_data = isinstance(example, torch.nn.Parameter) or tensor.argument is not None
            is_table = not (is_data and example.is_floating_point() and bool(flat.isfinite().all()))
            # Values that were drawn like these might be outside the model's domain.
            is_table |= tensor.argument is not None and sampler.has_structure(example)
            if exactly or is_table or len(flat) <= _STORED_COUNT or (self.keeps_weights and tensor.paths):
                self.stored[name] = example.movedim(1, -1) if tensor.is_channels_last else _real(example)
                return "stored"
        sample = _elements(sampler.sample(example)).nan_to_num(0, 0, 0)
        return _around(sample[0].item() + 0, tensor) if bool((sample == sample[0]).all()) else _fitted(sample)

    def _declaration(self, name: str, tensor: TaskTensor) -> str:
        value = tensor.value
        text = f'{tensor.role}("{TYPES[value.dtype]}", {", ".join(map(str, value.sizes))})'
        text += ":infinite()" if self.lowered.results.get(value) in self.infinite else ""
        if tensor.role == "output":
            return text
        limit = self.lowered.graph.index_limits.get(value)
        is_constant = tensor.argument is None and not tensor.paths
        if limit and tensor.argument is not None:
            text += f":promised(integers(0, {min(limit - 1, torch.iinfo(value.dtype).max)}))"
        else:
            exactly = limit is not None or is_constant or (not tensor.paths and _is_mask(tensor.example))
            method = "promised" if exactly or value.dtype == torch.bool else "from"
            text += f":{method}({self._values(name, tensor, exactly)})"
        is_saved = tensor.paths and tensor.paths[0] not in self.trace.unsaved
        return text + (":weight()" if is_saved and tensor.role == "input" else "")

    def text(self, name: str, source: str, fp32_products: bool) -> str:
        tensors = sorted(self.lowered.tensors.items(), key=lambda it: (it[1].argument is None, it[1].role == "output"))
        lines = [f"      {_key(key)} = {self._declaration(key, tensor)}," for key, tensor in tensors]
        stored = [f"local stored = safetensors({_string(self.stem + '.values.safetensors')})", ""]
        return "\n".join(
            [
                f"-- Imported from {_string(source)}. The graph file says what is computed, at these sizes alone.",
                *(stored if self.stored else []),
                "return task {",
                f"  name = {_string(name)},",
                "  shapes = { example = {} },",
                "  tensors = function()",
                "    return {",
                *lines,
                "    }",
                "  end,",
                f"  reference = graph({_string(self.stem + '.graph.json')}),",
                *["  fp32_products = true,"] * fp32_products,
                "  -- Kernels of your own go beside the generated ones, each as NAME = { params = ..., plan = ... }.",
                "  families = { auto = auto },",
                "}\n",
            ]
        )


def write_script(
    trace: Trace, lowered: Lowered, stem: str, source: str, folder: Path, fp32_products: bool = False
) -> None:
    """STEM.lua, its graph file and its stored values."""
    inputs = [tensor.value for tensor in lowered.tensors.values() if tensor.role != "output"]
    described = Script(trace, lowered, stem)
    (folder / f"{stem}.lua").write_text(described.text(stem[:100], source, fp32_products), "utf-8")
    (folder / f"{stem}.graph.json").write_text(lowered.graph.text(inputs, lowered.results), "utf-8")
    if described.stored:
        (folder / f"{stem}.values.safetensors").write_bytes(safetensors(described.stored))


def safetensors(tensors: dict[str, torch.Tensor]) -> bytes:
    header: dict[str, Any] = {}
    content = bytearray()
    for name, given in tensors.items():
        tensor = given.detach().cpu().contiguous()
        offsets = [len(content), len(content) + tensor.nbytes]
        header[name] = {
            "dtype": TYPES[tensor.dtype].upper().replace("F8", "F8_"),
            "shape": list(tensor.shape),
            "data_offsets": offsets,
        }
        content += ctypes.string_at(tensor.data_ptr(), tensor.nbytes)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + content
