"""Which of torch.compile's guards a watch of the model's objects can stand for."""

import collections
import functools
import gc
import inspect
import re
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

_CONSTANTS = (type(None), bool, int, float, str, torch.dtype, torch.device, types.CodeType, types.BuiltinFunctionType)
# The sizes of more dimensions lie outside the tensor.
_MOST_WATCHED_DIMENSIONS = 5
# Of what is no part of the model, these are watched, and empty dictionaries. Other objects may change in every call,
# for reasons of their own.
_LASTING = (*_CONSTANTS, tuple, types.FunctionType, types.CellType, type, property)
_SCOPES = types.ModuleType, dict
# These ask only which object it is.
_OF_IDENTITY = {"ID_MATCH", "TYPE_MATCH", "OBJECT_ALIASING"}
_compiled = functools.lru_cache(1 << 16)(lambda source: compile(source, "guard", "eval"))


def _children(manager: Any) -> Iterator[Any]:
    pairs: Any = getattr(manager, "get_key_value_managers", dict)().values()
    return filter(None, (*manager.get_child_managers(), *(it for pair in pairs for it in pair)))


def _kind(guard: Any) -> str:
    return type(guard).__name__


def _mentions(guard: Any, word: str) -> bool:
    return all(word in it.partition("#")[0] for it in guard.verbose_code_parts() or [""])


def state_tests(root: Any) -> list[tuple[Callable[[], bool], bool]] | None:
    """What a launcher's shortcut needs to stand for these guards, which hold now. None if they ask about more than
    PyTorch's state, and what a launcher asks of positional tensors."""

    def is_of_arguments(manager: Any) -> bool:
        source, guards = manager.get_source(), manager.get_leaf_guards()
        if re.fullmatch(r"L\['inputs']\[\d+]", source):
            known = "TENSOR_MATCH", "NO_TENSOR_ALIASING", "DIMENSION_DYNAMIC_MARKING_GUARD"
            return not any(_children(manager)) and all(_kind(it) in known or _mentions(it, "_dynamo_") for it in guards)
        return source in ("L['inputs']", "L['named']") and all(map(is_of_arguments, _children(manager)))

    has_epilogue = any(it.verbose_code_parts() for it in root.get_epilogue_lambda_guards())
    if has_epilogue or not all(map(is_of_arguments, _children(root))):
        return None
    # A shortcut runs under no mode, and saves its tensors through whatever hooks there are.
    met = "GLOBAL_STATE", "TORCH_FUNCTION_MODE_STACK", "DEFAULT_DEVICE"
    others = [it for it in root.get_leaf_guards() if _kind(it) not in met and not _mentions(it, "saved_tensors_hooks")]
    tests = torch._C._dynamo.guards.GlobalStateGuard().check, *(functools.partial(it, {}) for it in others)
    return [(it, True) for it in tests]


class _Uncopied(dict[Any, Any]):
    """In the place of `dict`: it gives a class's own dictionary, of which a guard would make a copy."""

    def __new__(cls, proxy: Any) -> Any:
        return gc.get_referents(proxy)[0] if isinstance(proxy, types.MappingProxyType) else dict(proxy)


def _holds_only_fields(kind: type) -> bool:
    """Whether all that an instance holds is in its dictionary."""
    is_plain = all(it.__module__ != "builtins" and not vars(it).get("__slots__") for it in kind.__mro__[:-1])
    return is_plain and bool(kind.__dictoffset__) and inspect.getattr_static(kind, "__new__") is object.__new__


class Coverage:
    """Follows the guards down from the model, its `forward` and the globals. One is covered if what it looks at is
    watched, and so is the place where that is held. The rest are `needed`, with the guards that lead to them. Both go
    by their sources."""

    def __init__(self, whole: Any, roots: dict[str, Any], variables: dict[str, Any]) -> None:
        self.scope = {**whole.closure_vars, "L": roots, "G": variables, "dict": _Uncopied}
        self.roots = {f"L[{name!r}]" for name in roots}
        # By source: a module's variables, or a dictionary that is not the model's. Only their `items` are watched.
        self._scopes = {"G": variables}
        self.items: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        self.objects: dict[int, Any] = {}
        self.kinds: set[type] = set()
        self.dictionaries: dict[int, dict[Any, Any]] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self._members: dict[int, set[int] | None] = {}
        self._alive: list[Any] = []
        self._covered: dict[str, bool] = collections.defaultdict(lambda: True)
        # By a guard that compares several sources: those.
        self._related: dict[str, list[str]] = collections.defaultdict(list)
        self._cover(whole.root, "", None)
        for sources in self._related.values():
            if not all(map(self._covered.get, sources)):
                self._covered |= dict.fromkeys(sources, False)
        self.needed: set[str] = set()
        self._note_needed(whole.root)

    def _of_kind(self, kind: type) -> list[Any]:
        self.kinds.add(kind)
        tables = [_Uncopied(vars(it)) for it in kind.__mro__]
        return [kind, kind.__mro__, *tables, *(it for table in tables for it in table.values())]

    def _watch(self, value: Any) -> Iterable[Any] | None:
        """Returns the members that cannot then be replaced unnoticed, or None if it cannot be watched."""
        kind = type(value)
        if isinstance(value, torch.Tensor):
            is_plain = kind in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided
            return () if is_plain and value.dim() <= _MOST_WATCHED_DIMENSIONS else None
        if kind in _CONSTANTS or kind is tuple:
            return value if kind is tuple else ()
        if kind in (dict, collections.OrderedDict):
            self.dictionaries[id(value)] = value
            return (*value, *value.values())
        if kind is property:
            return (value.fget,)
        if isinstance(value, type):
            return self._of_kind(value)
        if kind is types.FunctionType:
            self.objects[id(value)] = value
            tables = [it for it in (vars(value), value.__kwdefaults__) if it is not None]
            self.dictionaries |= {id(it): it for it in tables}
            own = value.__code__, value.__name__, value.__defaults__, value.__kwdefaults__, value.__closure__
            return *own, *(value.__defaults__ or ()), *tables, *(it for table in tables for it in table.values())
        if kind is types.CellType:
            self.objects[id(value)] = value
            return gc.get_referents(value)
        if not isinstance(value, torch.nn.Module) and not _holds_only_fields(kind):
            return None
        fields = vars(value)
        tables = [
            fields,
            *map(fields.get, ("_parameters", "_buffers", "_modules") * isinstance(value, torch.nn.Module)),
        ]
        self.objects[id(value)] = value
        self.dictionaries |= {id(it): it for it in tables if isinstance(it, dict)}
        return (
            fields,
            *(it for table in tables if isinstance(table, dict) for it in table.values()),
            *self._of_kind(kind),
        )

    def _holder_in_scope(self, source: str, parent: str) -> set[int] | None:
        """Watches the variable that the source names."""
        found = re.fullmatch(r"\.(\w+)|\['(\w+)']", source.removeprefix(parent))
        name, variables = found and found[found.lastindex or 0], self._scopes[parent]
        if not name or name not in variables or not isinstance(variables[name], (*_LASTING, *_SCOPES)):
            return None
        self.items[id(variables), name] = variables, name, variables[name]
        return {id(variables[name])}

    def _members_of(self, manager: Any, holder: set[int] | None) -> set[int] | None:
        """By identity. None unless the guards on this source are covered."""
        source = manager.get_source()
        if source == "G":
            return None if manager.get_leaf_guards() else set()
        if holder is None and source not in self.roots:
            return None
        try:
            value = eval(_compiled(source), self.scope)
        except Exception:
            return None
        # A method is made anew each time that it is looked up.
        value = value.__func__ if type(value) is types.MethodType and id(value) not in (holder or ()) else value
        if holder is not None and id(value) not in holder:
            return None
        is_foreign = "L['layer']" not in source
        if type(value) is types.ModuleType or (type(value) is dict and is_foreign and value):
            self._scopes[source], self.objects[id(value)] = value if type(value) is dict else vars(value), value
            # That of a dictionary's keys has no leaves.
            is_plain = _kind(manager) == "GuardManager" and {*map(_kind, manager.get_leaf_guards())} <= _OF_IDENTITY
            return set() if is_plain else None
        if is_foreign and not isinstance(value, _LASTING) and not (isinstance(value, dict) and not value):
            return None
        if id(value) not in self._members:
            members = self._watch(value)
            self._alive.append(value)
            self._members[id(value)] = None if members is None else {id(value), *map(id, members)}
        if isinstance(value, torch.Tensor) and self._members[id(value)]:
            self.tensors[source] = value
            return set()
        return self._members[id(value)]

    def _cover(self, manager: Any, parent: str, holder: set[int] | None) -> None:
        source = manager.get_source()
        members = self._members_of(manager, self._holder_in_scope(source, parent) if parent in self._scopes else holder)
        self._covered[source] &= members is not None
        for guard in manager.get_leaf_guards():
            if _kind(guard).endswith(("OBJECT_ALIASING", "OVERLAPPING")):
                self._related[repr(guard.verbose_code_parts())].append(source)
        for child in _children(manager):
            self._cover(child, source, members)

    def _note_needed(self, manager: Any) -> bool:
        below, source = [*map(self._note_needed, _children(manager))], manager.get_source()
        if any(below) or not self._covered[source]:
            self.needed.add(source)
        return source in self.needed
