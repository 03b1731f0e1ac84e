"""Which of torch.compile's guards a watch of the model's objects can stand for."""

import collections
import functools
import gc
import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch

_MODEL = "L['layer']"
_CONSTANTS = (type(None), bool, int, float, str, torch.dtype, torch.device, types.CodeType, types.BuiltinFunctionType)
# The sizes of more dimensions lie outside the tensor.
_MOST_WATCHED_DIMENSIONS = 5
_compiled = functools.lru_cache(1 << 16)(lambda source: compile(source, "guard", "eval"))


def _children(manager: Any) -> Iterator[Any]:
    pairs: Any = getattr(manager, "get_key_value_managers", dict)().values()
    return filter(None, (*manager.get_child_managers(), *(it for pair in pairs for it in pair)))


class _Uncopied(dict[Any, Any]):
    """In the place of `dict`: it gives a class's own dictionary, of which a guard would make a copy."""

    def __new__(cls, proxy: Any) -> Any:
        return gc.get_referents(proxy)[0] if isinstance(proxy, types.MappingProxyType) else dict(proxy)


def _holds_only_fields(kind: type) -> bool:
    """Whether all that an instance holds is in its dictionary."""
    is_plain = all(it.__module__ != "builtins" and not vars(it).get("__slots__") for it in kind.__mro__[:-1])
    return is_plain and bool(kind.__dictoffset__) and inspect.getattr_static(kind, "__new__") is object.__new__


class Coverage:
    """Follows the guards from the model down. One is covered if what it looks at is watched, and so is the place where
    that is held. The rest are `needed`, with the guards that lead to them. Both go by their sources."""

    def __init__(self, whole: Any, model: torch.nn.Module) -> None:
        self.scope = {**whole.closure_vars, "L": {"layer": model}, "dict": _Uncopied}
        self.objects: dict[int, Any] = {}
        self.kinds: set[type] = set()
        self.dictionaries: dict[int, dict[Any, Any]] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self._members: dict[int, set[int] | None] = {}
        self._alive: list[Any] = []
        self._covered: dict[str, bool] = collections.defaultdict(lambda: True)
        # By a guard that compares several sources: those.
        self._related: dict[str, list[str]] = collections.defaultdict(list)
        self._cover(whole.root, None)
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
            return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__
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

    def _members_of(self, source: str, holder: set[int] | None) -> set[int] | None:
        """By identity. None unless the guards on this source are covered."""
        if holder is None and source != _MODEL:
            return None
        try:
            value = eval(_compiled(source), self.scope)
        except Exception:
            return None
        # A method is made anew each time that it is looked up.
        value = value.__func__ if type(value) is types.MethodType and id(value) not in (holder or ()) else value
        if holder is not None and id(value) not in holder:
            return None
        if id(value) not in self._members:
            members = self._watch(value)
            self._alive.append(value)
            self._members[id(value)] = None if members is None else {id(value), *map(id, members)}
        if isinstance(value, torch.Tensor) and self._members[id(value)]:
            self.tensors[source] = value
            return set()
        return self._members[id(value)]

    def _cover(self, manager: Any, holder: set[int] | None) -> None:
        source = manager.get_source()
        members = self._members_of(source, holder)
        self._covered[source] &= members is not None
        for guard in manager.get_leaf_guards():
            if type(guard).__name__.endswith(("OBJECT_ALIASING", "OVERLAPPING")):
                self._related[repr(guard.verbose_code_parts())].append(source)
        for child in _children(manager):
            self._cover(child, members)

    def _note_needed(self, manager: Any) -> bool:
        below, source = [*map(self._note_needed, _children(manager))], manager.get_source()
        if any(below) or not self._covered[source]:
            self.needed.add(source)
        return source in self.needed
