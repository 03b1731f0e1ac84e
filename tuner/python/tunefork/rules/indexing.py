"""Operators that read or write at positions which a tensor gives."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from tunefork.errors import UncoveredError
from tunefork.graph import Value
from tunefork.rules.elementwise import converted, number
from tunefork.rules.registry import Call, rule
from tunefork.rules.views import axis, merged

Indices = Sequence[Value | None]


@rule("embedding")
def embedding(call: Call, table: Value, index: Value, *_: Any) -> Value:
    return index_select(call, table, 0, index)


@rule("index_select")
def index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    dim = axis(x, dim)
    call.graph.note_index(index, x.sizes[dim])
    shape = [*x.sizes[:dim], *index.sizes, *x.sizes[dim + 1 :]]
    return call.graph.reshape(call.graph.add("index_select", x, dim + 1, index, shape=shape), call.shape)


def _cropped(call: Call, x: Value, sizes: Sequence[int], but: int | None = None) -> Value:
    for dim, size in enumerate(sizes):
        x = x if dim == but else call.graph.slice(x, dim, 0, size)
    return x


@rule("gather")
def gather(call: Call, x: Value, dim: int, index: Value, **_: Any) -> Value:
    dim = axis(x, dim)
    call.graph.note_index(index, x.sizes[dim])
    return call.graph.add("gather", _cropped(call, x, index.sizes, but=dim), dim + 1, index)


@rule("scatter scatter_add scatter_reduce")
def scatter(call: Call, x: Value, dim: int, index: Value, source: Any, reduce: str | None = None, **_: Any) -> Value:
    op = {None: call.name, "add": "scatter_add", "amax": "scatter_max"}.get(reduce)
    if not op:
        raise UncoveredError(f"is not covered with reduce={reduce!r}")
    if 0 in index.sizes:
        return x
    dim = axis(x, dim)
    call.graph.note_index(index, x.sizes[dim])
    source = _cropped(call, source, index.sizes) if isinstance(source, Value) else number(source)
    return call.graph.add(op, x, dim + 1, index, source)


def _flat_index(call: Call, x: Value, indices: Indices) -> tuple[list[int], Value]:
    """The dimensions that are indexed, and the one index into all of them together."""
    add, used = call.graph.add, {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in used.values()):
        raise UncoveredError("takes a mask, so the number of elements depends on its values; use torch.where")
    for dim, index in used.items():
        call.graph.note_index(index, x.sizes[dim])
    if len(used) == 1:
        return list(used), next(iter(used.values()))
    flat = None
    for dim, index in used.items():
        place = add("cast", index, "i64")
        place = add("where", add("lt", place, 0), add("add", place, x.sizes[dim]), place)
        flat = place if flat is None else add("add", add("mul", flat, x.sizes[dim]), place)
    assert flat is not None
    flat.shape = tuple(torch.broadcast_shapes(*(index.shape for index in used.values())))
    return list(used), flat


def _is_grid(indices: Indices) -> bool:
    """Whether they are neighbours, and each varies only along its own dimension of the result, as in resizing."""
    used = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    rank, last = len(used), used[-1][0]
    shapes = [(1,) * (rank - len(index.sizes)) + index.sizes for _, index in used]
    return (
        last - used[0][0] + 1 == rank > 1
        and max(len(index.shape or ()) for _, index in used) == rank
        and all(index.dtype in (torch.int32, torch.int64) for _, index in used)
        and all(math.prod(shape) == shape[i] for i, shape in enumerate(shapes))
    )


@rule("index _unsafe_index")
def index(call: Call, x: Value, indices: Indices) -> Value:
    if _is_grid(indices):
        for dim, places in enumerate(indices):
            if places is not None:
                count = math.prod(places.sizes)
                step = replace(call, shape=(*x.sizes[:dim], count, *x.sizes[dim + 1 :]))
                x = index_select(step, x, dim, call.graph.reshape(places, [count]))
        return x
    dims, flat = _flat_index(call, x, indices)
    x, dim = merged(call, x, dims)
    shape = [*x.sizes[:dim], *flat.sizes, *x.sizes[dim + 1 :]]
    return call.graph.reshape(call.graph.add("index_select", x, dim + 1, flat, shape=shape), call.shape)


@rule("index_put _unsafe_index_put")
def index_put(call: Call, x: Value, indices: Indices, values: Value, accumulate: bool) -> Value:
    graph, values, last = call.graph, converted(call, values), indices[-1]
    if last and last.dtype == torch.bool and not any(indices[:-1]) and math.prod(values.sizes) == 1:
        mask = graph.reshape(last, [*last.sizes, *[1] * (len(x.sizes) - len(indices) + 1 - len(last.sizes))])
        value = graph.reshape(values, [1])
        return graph.add("where", mask, graph.add("add", x, value) if accumulate else value, x)
    dims, flat = _flat_index(call, x, indices)
    target, dim = merged(call, x, dims)
    before, after, count = target.sizes[:dim], target.sizes[dim + 1 :], math.prod(flat.sizes)
    selected, shape = [*before, *(flat.shape or ()), *after], [*before, count, *after]
    values = graph.expand(graph.reshape(values, values.sizes[-len(selected) :] if selected else []), selected)
    places = graph.expand(graph.reshape(flat, [count, *[1] * len(after)]), shape)
    op = "scatter_add" if accumulate else "scatter"
    written = graph.add(op, target, dim + 1, places, graph.reshape(values, shape), shape=target.shape)
    if dims == list(range(dims[0], dims[-1] + 1)):
        return graph.reshape(written, call.shape)
    order = [*dims, *(it for it in range(len(x.sizes)) if it not in dims)]
    written = graph.reshape(written, [x.sizes[it] for it in order])
    return graph.permute(written, [order.index(it) for it in range(len(order))])
