"""The file in torch_models/ from which an export makes ModelNew: the user's source, and where its tensors are."""

import inspect
import io
import tokenize
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_unflatten

from tunefork.lowering import Lowered, TaskTensor
from tunefork.tracing import Trace


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return f"float({str(value)!r})" if isinstance(value, float) and value - value != 0 else repr(value)


def _table(name: str, entries: dict[str, Any]) -> str:
    return f"{name} = {{\n" + "".join(f"    {key!r}: {value!r},\n" for key, value in entries.items()) + "}\n"


def _returned(leaf: Any) -> _Code:
    if not isinstance(leaf, TaskTensor):
        return _Code(_literal(leaf))
    return _Code(f"_Output({leaf.value.name!r}, {leaf.value.shape})")


def _argument(leaf: Any) -> _Code:
    return _Code(f"_Argument({tuple(leaf.shape)}, {leaf.dtype})" if isinstance(leaf, torch.Tensor) else _literal(leaf))


def _plain(given: Any) -> Any:
    """In containers that the binding can spell, which a named tuple's class is not."""
    if isinstance(given, dict):
        return {key: _plain(it) for key, it in given.items()}
    return tuple(map(_plain, given)) if isinstance(given, list | tuple) else given


def _spelling(spec: Any, leaves: Any) -> str:
    """Python that builds what forward returns, in its own containers."""
    children = spec.children() if hasattr(spec, "children") else spec.children_specs
    if spec.is_leaf():
        return repr(next(leaves))
    parts = "".join(f"{_spelling(child, leaves)}, " for child in children)
    kind, context = spec.type, spec.context
    if kind in (tuple, list):
        return f"({parts})" if kind is tuple else f"[{parts}]"
    if kind.__name__ == "namedtuple":
        return f"_Record({context.__module__!r}, {context.__qualname__!r}, {context._fields!r}, [{parts}])"
    if kind is dict:
        return f"dict(zip({context!r}, [{parts}]))"
    if kind.__module__ == "torch.return_types":
        return f"_Record({kind.__module__!r}, {kind.__name__!r}, None, [{parts}])"
    # Dataclasses list the fields that are None apart.
    names = context[0] if context and isinstance(context[0], list) else context
    return f"_Record({kind.__module__!r}, {kind.__qualname__!r}, {names!r}, [{parts}])"


def _source_of_saved(program: torch.export.ExportedProgram) -> str:
    """A Model that is made from the program."""
    source = (Path(__file__).parent / "saved_model.py.in").read_text()
    names: dict[str, Any] = {}
    exec(source.partition("class Model")[0], names)
    arguments = ", ".join(inspect.signature(program.module().forward).parameters)
    return source.replace("@fingerprint@", str(names["fingerprint"](program))).replace("@arguments@", arguments)


def binding(trace: Trace, lowered: Lowered, path: str) -> str:
    with io.StringIO(_source_of_saved(trace.saved)) if trace.saved else tokenize.open(path) as file:
        source = "".join(f"    {line!r}\n" for line in file)
    tensors = {name: it for name, it in lowered.tensors.items() if it.role != "output"}
    constants = {
        name: _Code(f"torch.tensor({_literal(it.example.tolist())}, dtype={it.example.dtype})")
        for name, it in tensors.items()
        if it.example is not None and it.argument is None and not it.paths
    }
    arguments, named = tree_unflatten(map(_argument, trace.arguments), trace.program.call_spec.in_spec)
    layers = trace.model.named_modules(remove_duplicate=False) if trace.model is not None else ()
    training = [name for name, layer in layers if layer.training]
    state = {name: (it.paths, _argument(it.example)) for name, it in tensors.items() if it.paths}
    head, _, tail = (Path(__file__).parent / "binding.py.in").read_text().partition("@tables@")
    return (
        f"{head}_SOURCE = (\n{source})\n"
        f"_IS_SAVED = {trace.saved is not None}\n"
        f"_EXAMPLE = {_plain([*arguments, *named.values()])!r}\n"
        + _table("_POSITIONS", {name: it.argument for name, it in tensors.items() if it.argument is not None})
        + _table("_STATE", state)
        + _table("_CONSTANTS", constants)
        + f"_CHANGED = {[name for name, it in tensors.items() if it.role == 'inout']!r}\n"
        f"_ATTRIBUTES = {[name for name in state if name in trace.attributes and tensors[name].role == 'input']!r}\n"
        f"_CHANNELS_LAST = frozenset({[name for name, it in lowered.tensors.items() if it.is_channels_last]!r})\n"
        f"_TRAINING = frozenset({training!r})\n"
        f"_RETURNED = {_spelling(trace.program.call_spec.out_spec, map(_returned, lowered.returned))}\n{tail}"
    )
