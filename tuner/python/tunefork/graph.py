"""A graph of `ref` operators as it is being built, and its file. docs/formats.md describes the file."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

FORMAT, VERSION = "tunefork-graph", 1
TYPES = {
    torch.float32: "f32", torch.float64: "f64", torch.float16: "f16", torch.bfloat16: "bf16", torch.bool: "bool",
    torch.int8: "i8", torch.uint8: "u8", torch.int16: "i16", torch.uint16: "u16", torch.int32: "i32",
    torch.uint32: "u32", torch.int64: "i64", torch.uint64: "u64", torch.float8_e4m3fn: "f8e4m3",
    torch.float8_e5m2: "f8e5m2",
}  # fmt: skip
# What these return holds only elements of their first operand.
_VIEWS = ("reshape", "permute", "expand", "slice", "flip", "cast")
# These make finite values of masked ones.
_FINITE = ("exp", "softmax", "attention", "sigmoid", "tanh", "max_pool")


@dataclass(eq=False)
class Value:
    """A tensor of the task, or a result of a node. The shape is PyTorch's, so it may be empty; a value inside the
    expansion of one ATen operator may not know it."""

    shape: tuple[int, ...] | None = None
    dtype: torch.dtype | None = None
    name: str | None = None
    node: "Node | None" = None

    @property
    def sizes(self) -> tuple[int, ...]:
        """As the graph has them."""
        assert self.shape is not None
        return self.shape or (1,)


@dataclass(eq=False)
class Node:
    op: str
    args: list[Any]
    place: str
    results: list[Value] = field(default_factory=list)


def _values_in(item: Any) -> list[Value]:
    if isinstance(item, dict | list | tuple):
        return [value for it in (item.values() if isinstance(item, dict) else item) for value in _values_in(it)]
    return [item] if isinstance(item, Value) else []


def ancestors(roots: Sequence[Value], only_integers: bool = False) -> set[Value]:
    """The roots, and all that they are computed from."""
    found, waiting = set(), list(roots)
    while waiting:
        value = waiting.pop()
        if value not in found and not (only_integers and value.dtype and value.dtype.is_floating_point):
            found.add(value)
            waiting += _values_in(value.node.args) if value.node else []
    return found


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        # Of the nodes that are added from now on.
        self.place = ""
        # The tensors whose elements are indices, each with the least size that it indexes; 0 if the index is computed.
        self.index_limits: dict[Value, int] = {}

    def add_several(self, count: int, op: str, *args: Any) -> list[Value]:
        # `ref` takes no NaN for a number.
        operands = [self.add("div", 0, 0) if isinstance(it, float) and math.isnan(it) else it for it in args]
        node = Node(op, operands, self.place)
        while node.args[-1] is None:
            node.args.pop()
        node.results = [Value(node=node) for _ in range(count)]
        self.nodes.append(node)
        return node.results

    def add(self, op: str, *args: Any, shape: Sequence[int] | None = None) -> Value:
        (result,) = self.add_several(1, op, *args)
        result.shape = None if shape is None else tuple(shape)
        return result

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape != tuple(shape) and x.node and x.node.op == "reshape":
            x = x.node.args[0]
        return x if x.shape == tuple(shape) else self.add("reshape", x, *(shape or [1]), shape=shape)

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        return self.add("permute", x, *(dim + 1 for dim in order), shape=[x.sizes[dim] for dim in order])

    def expand(self, x: Value | float, shape: Sequence[int]) -> Value:
        if not isinstance(x, Value):
            return self.add("full", x, *(shape or [1]), shape=shape)
        if x.shape is not None and math.prod(x.shape) == math.prod(shape):
            return self.reshape(x, shape)
        return self.add("expand", x, *(shape or [1]), shape=shape)

    def slice(self, x: Value, dim: int, start: int, count: int, step: int = 1) -> Value:
        if count == x.sizes[dim]:
            return x
        shape = [*x.sizes[:dim], count, *x.sizes[dim + 1 :]]
        return self.add("slice", x, dim + 1, start, count, step if step > 1 else None, shape=shape)

    def concat(self, parts: Sequence[Value], dim: int) -> Value:
        parts = [part for part in parts if 0 not in part.sizes]
        shape = [*parts[0].sizes[:dim], sum(part.sizes[dim] for part in parts), *parts[0].sizes[dim + 1 :]]
        return parts[0] if len(parts) == 1 else self.add("concat", parts, dim + 1, shape=shape)

    def note_index(self, index: Value, size: int) -> None:
        while index.node and index.node.op in _VIEWS:
            index = index.node.args[0]
        if index.name:
            self.index_limits[index] = min(size, self.index_limits.get(index, size))
        else:
            self.index_limits.update({it: 0 for it in ancestors([index], only_integers=True) if it.name})

    def infinite_values(self, inputs: set[Value]) -> set[Value]:
        """Those that an infinity in these inputs, or one that the graph states, may reach: masked scores, say."""
        found = set(inputs)
        for node in self.nodes:
            states = any(isinstance(it, float) and math.isinf(it) for it in node.args)
            if node.op not in _FINITE and (states or found.intersection(_values_in(node.args))):
                found.update(it for it in node.results if not it.dtype or it.dtype.is_floating_point)
        return found

    def text(self, inputs: Sequence[Value], outputs: dict[Value, Value]) -> str:
        """The file, with one line for each input and node. Nodes that no output needs are left out."""
        live = ancestors(list(outputs.values()))
        nodes = [node for node in self.nodes if live.intersection(node.results)]
        numbers = {value: i + 1 for i, value in enumerate(value for node in nodes for value in node.results)}

        def encode(item: Any) -> Any:
            if isinstance(item, Value):
                return f"%{numbers[item]}" if item.node else f"@{item.name}"
            if isinstance(item, dict):
                return {key: encode(it) for key, it in item.items() if it is not None}
            if isinstance(item, list | tuple):
                return [encode(it) for it in item]
            return str(item) if isinstance(item, float) and math.isinf(item) else item

        def tensor_fields(tensor: Value) -> dict[str, Any]:
            return {"name": tensor.name, "type": TYPES[tensor.dtype], "shape": tensor.sizes}

        def node_fields(node: Node) -> dict[str, Any]:
            shapes = None if any(it.shape is None for it in node.results) else [it.sizes for it in node.results]
            return {
                "results": node.results,
                "op": node.op,
                "args": node.args,
                "shapes": shapes,
                "at": node.place or None,
            }

        def lines(items: Sequence[Any]) -> str:
            return ",".join("\n" + json.dumps(encode(item), separators=(",", ":")) for item in items)

        return (
            f'{{"format":"{FORMAT}","version":{VERSION},\n'
            f'"inputs":[{lines([tensor_fields(it) for it in inputs])}\n],\n'
            f'"nodes":[{lines([node_fields(node) for node in nodes])}\n],\n'
            f'"outputs":[{lines([{**tensor_fields(it), "value": value} for it, value in outputs.items()])}\n]}}\n'
        )
