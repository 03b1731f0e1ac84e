"""Operators that rearrange elements by their positions alone."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tunefork.errors import UncoveredError
from tunefork.graph import Value
from tunefork.rules.elementwise import converted, number
from tunefork.rules.registry import Call, rule


def axis(x: Value, dim: int) -> int:
    return dim % len(x.sizes)


@rule("clone alias detach lift_fresh_copy view_of")
def identity(call: Call, x: Value, **_: Any) -> Value:
    return x


@rule("view _unsafe_view squeeze unsqueeze")
def reshape(call: Call, x: Value, *_: Any) -> Value:
    if x.dtype != call.dtype:
        raise UncoveredError("reads the bits of one type as another")
    return call.graph.reshape(x, call.shape)


@rule("permute")
def permute(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return call.graph.permute(x, [axis(x, dim) for dim in dims])


@rule("expand")
def expand(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return call.graph.expand(x, call.shape)


@rule("broadcast_in_dim")
def broadcast_in_dim(call: Call, x: Value, shape: Sequence[int], dims: Sequence[int]) -> Value:
    sizes = dict(zip(dims, x.sizes, strict=False))
    return call.graph.expand(call.graph.reshape(x, [sizes.get(i, 1) for i in range(len(shape))]), shape)


@rule("slice")
def slice_(call: Call, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    kept = range(x.sizes[dim])[start:end:step]
    return call.graph.slice(x, axis(x, dim), kept.start, len(kept), step)


@rule("select")
def select(call: Call, x: Value, dim: int, index: int) -> Value:
    return call.graph.reshape(call.graph.slice(x, axis(x, dim), index % x.sizes[dim], 1), call.shape)


@rule("split_with_sizes")
def split(call: Call, x: Value, sizes: Sequence[int], dim: int) -> list[Value]:
    starts = itertools.accumulate(sizes, initial=0)
    return [call.graph.slice(x, axis(x, dim), start, size) for start, size in zip(starts, sizes, strict=False)]


@rule("cat")
def cat(call: Call, parts: Sequence[Value], dim: int) -> Value:
    return call.graph.concat([converted(call, part) for part in parts], dim % len(call.shape))


@rule("slice_scatter")
def slice_scatter(call: Call, x: Value, part: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    graph, dim = call.graph, axis(x, dim)
    kept, part = range(x.sizes[dim])[start:end:step], converted(call, part)
    if not kept:
        return x
    if step > 1:
        places = graph.add("arange", len(kept), kept.start, step)
        places = graph.expand(graph.reshape(places, [len(kept), *[1] * (len(x.sizes) - dim - 1)]), part.sizes)
        return graph.add("scatter", x, dim + 1, places, part)
    after = graph.slice(x, dim, kept.stop, x.sizes[dim] - kept.stop)
    return graph.concat([graph.slice(x, dim, 0, kept.start), part, after], dim)


@rule("select_scatter")
def select_scatter(call: Call, x: Value, part: Value, dim: int, index: int) -> Value:
    dim, index = axis(x, dim), index % x.sizes[dim]
    part = call.graph.reshape(converted(call, part), [*x.sizes[:dim], 1, *x.sizes[dim + 1 :]])
    return slice_scatter(call, x, part, dim, index, index + 1, 1)


@rule("flip")
def flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        x = call.graph.add("flip", x, axis(x, dim) + 1, shape=x.shape)
    return x


@rule("repeat")
def repeat(call: Call, x: Value, counts: Sequence[int]) -> Value:
    graph, sizes = call.graph, [*[1] * len(counts), *x.sizes][-len(counts) :]
    # Each dimension that is repeated gets one more before it.
    pairs = [pair for count, size in zip(counts, sizes, strict=True) for pair in ((1, count), (size, size))]
    pairs = [pair for pair in pairs if pair[1] > 1]
    spread = graph.expand(graph.reshape(x, [size for size, _ in pairs]), [size for _, size in pairs])
    return graph.reshape(spread, call.shape)


@rule("constant_pad_nd")
def pad(call: Call, x: Value, amounts: Sequence[int], value: float) -> Value:
    for i, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        dim = len(x.sizes) - 1 - i
        x = call.graph.slice(x, dim, max(-before, 0), x.sizes[dim] + min(before, 0) + min(after, 0))
        before, after = max(before, 0), max(after, 0)
        if before or after:
            shape = [*x.sizes[:dim], x.sizes[dim] + before + after, *x.sizes[dim + 1 :]]
            x = call.graph.add("pad", x, dim + 1, before, after, number(value), shape=shape)
    return x


@rule("tril triu")
def triangle(call: Call, x: Value, offset: int) -> Value:
    return call.graph.add(call.name, x, offset)


@rule("diagonal")
def diagonal(call: Call, x: Value, offset: int, first: int, second: int) -> Value:
    rank, pair = len(x.sizes), [axis(x, first), axis(x, second)]
    x = call.graph.permute(x, [*(dim for dim in range(rank) if dim not in pair), *pair])
    x = call.graph.slice(x, rank - 2, max(-offset, 0), call.shape[-1])
    return call.graph.add("diagonal", call.graph.slice(x, rank - 1, max(offset, 0), call.shape[-1]))


@rule("unfold")
def unfold(call: Call, x: Value, dim: int, size: int, step: int) -> Value:
    graph, dim = call.graph, axis(x, dim)
    starts = graph.reshape(graph.add("arange", call.shape[dim], 0, step), [call.shape[dim], 1])
    places = graph.add("add", starts, graph.add("arange", size))
    windows = graph.add("index_select", x, dim + 1, places, shape=[*call.shape[: dim + 1], size, *x.sizes[dim + 1 :]])
    return graph.permute(windows, [*(i for i in range(len(call.shape)) if i != dim + 1), dim + 1])


@rule("as_strided")
def as_strided(call: Call, x: Value, sizes: Sequence[int], strides: Sequence[int], offset: int | None) -> Value:
    graph, given = call.graph, call.first
    order = sorted(range(given.dim()), key=lambda dim: -given.stride(dim))
    start = 0 if offset is None else offset - given.storage_offset()
    last = start + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if not given.permute(order).is_contiguous() or start < 0 or last >= given.numel():
        raise UncoveredError("is covered only within a tensor that has no gaps")
    places = graph.expand(start, [1])
    for dim, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        steps = graph.reshape(graph.add("arange", size, 0, stride), [size, *[1] * (len(sizes) - dim - 1)])
        places = graph.add("add", places, steps)
    return graph.add("index_select", graph.reshape(graph.permute(x, order), [given.numel()]), 1, places)


def merged(call: Call, x: Value, dims: Sequence[int]) -> tuple[Value, int]:
    """With these dimensions made one, in the order given, and where that is: first, unless they are neighbours."""
    first, count = dims[0], len(dims)
    if list(dims) != list(range(first, first + count)):
        x, first = call.graph.permute(x, [*dims, *(dim for dim in range(len(x.sizes)) if dim not in dims)]), 0
    sizes = x.sizes
    shape = [*sizes[:first], math.prod(sizes[first : first + count]), *sizes[first + count :]]
    return call.graph.reshape(x, shape), first
