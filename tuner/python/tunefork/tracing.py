"""From a model's file to a functional graph of ATen operators, with the example behind each of its inputs."""

import copy
import inspect
import random
import sys
import types
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map_only

from tunefork import masks
from tunefork.errors import ModelError, quietly
from tunefork.rules import recurrence
from tunefork.sampling import OnProcessor, Sampler

# A constructor that reads the values of a large tensor runs again with all of them real, if they take no more.
_RETRY_BYTES = 2 << 30
_CELLS = {getattr(torch, name): cell for name, cell in recurrence.CELLS.items()}


@dataclass
class Trace:
    program: ExportedProgram
    sampler: Sampler
    # The leaves of the example's arguments.
    arguments: list[Any]
    # By every name that the model has for them. Tied weights are one object.
    state: dict[str, torch.Tensor]
    # None for a saved program.
    model: torch.nn.Module | None = None
    # The names in `state` that a checkpoint does not have.
    unsaved: set[str] = field(default_factory=set)
    # Those of them that are neither parameters nor buffers.
    attributes: set[str] = field(default_factory=set)
    # A saved program as it was loaded.
    saved: ExportedProgram | None = None
    # Whether the weights are those that the result is meant for, and not just some of their kind.
    has_own_weights: bool = False


def _are_plain_rows(index: torch.Tensor, **named: Any) -> bool:
    return index.dim() == 2 and all(named.get(it) is None for it in ("offsets", "max_norm", "padding_idx"))


def _bags_in_rows(index: torch.Tensor, table: torch.Tensor, mode: str = "mean", **named: Any) -> torch.Tensor:
    """PyTorch makes offsets of the rows, after which the bags could be of any size and must be scattered."""
    rows, weights = torch.nn.functional.embedding(index, table), named.get("per_sample_weights")
    rows = rows if weights is None else rows * weights[..., None]
    return {"sum": rows.sum, "mean": rows.mean, "max": rows.amax}[mode](1)


class _Tracing(OnProcessor):
    # Kept, since the autocast of PyTorch 2.6 swallows errors while it is traced.
    refusal: Exception | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_autocast_enabled("cuda") and any(map(torch.is_tensor, args)):
            self.refusal = NotImplementedError("autocast is on; give the layers the types that you want instead")
            raise self.refusal
        if function in (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward):
            raise NotImplementedError("forward takes derivatives, which are not covered")
        if getattr(function, "__self__", None) is torch.Tensor.data:
            if len(args) > 1:
                raise NotImplementedError("a tensor's .data is assigned to; use copy_")
            # Export crashes on what .data gives.
            return args[0].detach()
        is_masked = function is torch.Tensor.__getitem__ and getattr(args[1], "dtype", None) == torch.bool
        if is_masked and args[1].dim() and (selected := masks.selection(*args)) is not None:
            return selected
        if function in _CELLS and isinstance(args[3], bool):
            return recurrence.layers(_CELLS[function], *args)
        if function is torch.nn.functional.embedding_bag and _are_plain_rows(args[0], **kwargs):
            return _bags_in_rows(*args, **kwargs)
        return super().__torch_function__(function, types, args, kwargs)


def _construct(path: str, sampler: Sampler) -> tuple[torch.nn.Module, tuple[Any, ...]]:
    module = sys.modules["tunefork_model"] = types.ModuleType("tunefork_model")
    module.__file__ = path
    # Equal files give equal graphs.
    torch.manual_seed(0)
    random.seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)
    with sampler.watching():
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
        for name in ("Model", "get_inputs"):
            if not callable(getattr(module, name, None)):
                raise ModelError(f"{path} has no {name}; a model's file defines Model, get_inputs and get_init_inputs")
        model = module.Model(*getattr(module, "get_init_inputs", list)())
        inputs = module.get_inputs()
    if not isinstance(model, torch.nn.Module):
        raise ModelError(f"{path}: Model must be a torch.nn.Module")
    if lazy := [name for name, it in model.named_parameters() if torch.nn.parameter.is_lazy(it)]:
        raise ModelError(f"{path}: {lazy[0]} has no size until the first call; use a layer that is not lazy")
    if not isinstance(inputs, list | tuple):
        raise ModelError(f"{path}: get_inputs must return a list of forward's arguments, not a {type(inputs).__name__}")
    return model, tuple(inputs)


def _fake_state(model: torch.nn.Module, mode: FakeTensorMode) -> tuple[dict[str, torch.Tensor], set[str]]:
    """Puts tensors without memory in the place of the model's, and returns those. A plain attribute becomes a buffer,
    so that it is an input like them."""
    state: dict[str, torch.Tensor] = {}
    unsaved, fakes = set(), {}
    layers = list(model.named_modules(remove_duplicate=False))
    for prefix, layer in layers:
        for name, value in list(vars(layer).items()):
            if isinstance(value, torch.Tensor):
                delattr(layer, name)
                layer.register_buffer(name, value, persistent=False)
        for name, tensor in (*layer._parameters.items(), *layer._buffers.items()):
            if tensor is not None:
                key = f"{prefix}.{name}" if prefix else name
                state[key], fakes[id(tensor)] = tensor, _fake(tensor, mode)
                if name in layer._non_persistent_buffers_set:
                    unsaved.add(key)
    for key, tensor in state.items():
        prefix, _, name = key.rpartition(".")
        setattr(model.get_submodule(prefix), name, fakes[id(tensor)])
    return state, unsaved


def _fake(tensor: torch.Tensor, mode: FakeTensorMode) -> torch.Tensor:
    with mode:
        fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
        return torch.nn.Parameter(fake, requires_grad=False) if isinstance(tensor, torch.nn.Parameter) else fake


def _generator_states() -> str:
    return repr((random.getstate(), "numpy" in sys.modules and sys.modules["numpy"].random.get_state()))


def _export(path: str, model: torch.nn.Module, inputs: tuple[Any, ...]) -> ExportedProgram:
    # The fast path is one opaque operator for a whole layer.
    slow_path = mock.patch.object(torch.backends.mha, "_is_fastpath_enabled", False)
    before = _generator_states()
    # This reads the mask's values, only to choose a faster way to apply it.
    undetected = mock.patch("torch.nn.modules.transformer._detect_is_causal_mask", lambda _, told, *__: told is True)
    unvalidated = mock.patch.object(torch.distributions.Distribution, "_validate_args", False)
    with slow_path, torch.no_grad(), _Tracing() as tracing, undetected, unvalidated, quietly():
        program = torch.export.export(model, inputs, strict=False)
    if tracing.refusal:
        raise tracing.refusal
    if _generator_states() != before:
        line = inspect.unwrap(model.forward).__code__.co_firstlineno
        raise ModelError(f"{path}:{line}: forward draws random numbers, with Python's random or NumPy's")
    return program


def _settings(model: torch.nn.Module) -> dict[tuple[torch.nn.Module, str], str | float]:
    fields = [(layer, *field) for layer in model.modules() for field in vars(layer).items()]
    return {(layer, name): it for layer, name, it in fields if isinstance(it, str | int | float) and it == it}


def _kept_tensors(model: torch.nn.Module) -> dict[int, str]:
    """By identity, those in the layers' plain attributes, or in the containers and objects there."""
    return {
        id(leaf): name
        for layer in model.modules()
        for name, it in vars(layer).items()
        for part in tree_leaves(it if name not in ("_parameters", "_buffers", "_modules") else ())
        for leaf in tree_leaves((part, getattr(part, "__dict__", None)))
        if torch.is_tensor(leaf)
    }


class _Twice(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, earlier: tuple[Any, ...], later: tuple[Any, ...]) -> Any:
        """Buffers may carry state, so the earlier call gets its own."""
        buffers = {name: it.clone() for name, it in self.model.named_buffers()}
        torch.func.functional_call(self.model, buffers, earlier)
        return self.model(*later)


def _remembers(path: str, model: torch.nn.Module, inputs: tuple[Any, ...]) -> bool:
    """Whether a call's arguments reach the next one's results through an attribute. A table or a log does no harm."""
    program = _export(path, _Twice(model), (inputs, tree_map_only(torch.Tensor, torch.clone, inputs)))
    given = [it for it in program.graph.find_nodes(op="placeholder") if it.name in program.graph_signature.user_inputs]
    reached = {it for it in given if it.name.startswith("earlier")}
    for node in program.graph.nodes:
        reached.update([node] if reached.intersection(node.all_input_nodes) else [])
    return any(it.op == "output" for it in reached)


def _export_any_call(path: str, model: torch.nn.Module, inputs: tuple[Any, ...]) -> ExportedProgram:
    """A graph stands for every call, so what forward leaves in Python's attributes must not change the next one."""
    before, left, kept = _settings(model), {}, _kept_tensors(model)
    added: set[str] = set()

    def note(*_: Any) -> None:
        left.update(_settings(model))
        added.update(name for key, name in _kept_tensors(model).items() if key not in kept)

    with model.register_forward_hook(note):
        program = _export(path, model, inputs)
        changed = {key: it for key, it in left.items() if before.get(key) != it}
        for (layer, name), value in changed.items():
            setattr(layer, name, value)
        is_same = not changed or _export(path, model, inputs).graph_module.code == program.graph_module.code
        is_steady = is_same and all(left[key] == it for key, it in changed.items())
    if not is_steady or (added and _remembers(path, model, inputs)):
        line = inspect.unwrap(model.forward).__code__.co_firstlineno
        names = ", ".join(sorted(added) if is_steady else dict.fromkeys(name for _, name in changed))
        raise ModelError(f"{path}:{line}: forward changes {names} from call to call; keep such state in a buffer")
    return program


# Without a GPU, PyTorch would turn autocast off, and the graph would not have the model's types. The rest would fail.
@mock.patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False)
@mock.patch("torch.cuda.is_bf16_supported", lambda *_, **__: True)
@mock.patch.multiple(torch.cuda, synchronize=mock.Mock(), set_device=mock.Mock())
@mock.patch("torch.set_default_device", mock.Mock())
def trace_source(path: str) -> Trace:
    sys.path.insert(0, str(Path(path).resolve().parent))
    sampler = Sampler()
    try:
        model, inputs = _construct(path, sampler)
    except (RuntimeError, TypeError):
        if not 0 < sampler.skipped_bytes <= _RETRY_BYTES:
            raise
        sampler = Sampler(all_real=True)
        model, inputs = _construct(path, sampler)
    return trace_module(path, model, inputs, sampler)


def trace_module(path: str, model: torch.nn.Module, inputs: tuple[Any, ...], sampler: Sampler) -> Trace:
    """The model is left without its values."""
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    layers = model.named_modules(remove_duplicate=False)
    attributes = {f"{prefix}.{name}".lstrip(".") for prefix, it in layers for name in vars(it)}
    state, unsaved = _fake_state(model, mode)
    program = _export_any_call(path, model, tree_map_only(torch.Tensor, lambda it: _fake(it, mode), copy.copy(inputs)))
    return Trace(program, sampler, tree_leaves(inputs), state, model, unsaved, attributes & set(state))


def trace_saved(path: str) -> Trace:
    try:
        with quietly():
            program = saved = torch.export.load(path)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{path} is damaged, or no program that PyTorch {torch.__version__} can load: {cause}"
        ) from error
    if program.example_inputs is None:
        raise ModelError(f"{path} was saved without its example inputs")
    if program.range_constraints and any(isinstance(size, torch.SymInt) for size in _input_sizes(program)):
        # Traced again, at the example's sizes.
        program = torch.export.export(program.module(), *program.example_inputs, strict=False)
    state = {name: it for name, it in {**program.state_dict, **program.constants}.items() if torch.is_tensor(it)}
    first: dict[Any, torch.Tensor] = {}
    for name, it in state.items():
        state[name] = it if it.is_meta else first.setdefault((it.data_ptr(), it.shape, it.stride(), it.dtype), it)
    return Trace(
        program, Sampler(), tree_leaves(program.example_inputs), state, unsaved=set(program.constants), saved=saved
    )


def _input_sizes(program: ExportedProgram) -> list[Any]:
    values = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    return [size for value in values if isinstance(value, torch.Tensor) for size in value.shape]
