"""Operators along a dimension: reductions, scans, softmax and sorting."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tunefork.errors import UncoveredError
from tunefork.graph import Value
from tunefork.rules.elementwise import converted
from tunefork.rules.registry import Call, rule
from tunefork.rules.views import axis, merged

Dims = Sequence[int] | int | None


def reduce(call: Call, op: str, x: Value, dims: Dims, *more: Any) -> Value:
    listed = [dims] if isinstance(dims, int) else dims or range(len(x.sizes))
    x, dim = merged(call, x, sorted(axis(x, dim) for dim in listed))
    kept = call.graph.add(op, x, dim + 1, *more, shape=[*x.sizes[:dim], 1, *x.sizes[dim + 1 :]])
    return call.graph.reshape(kept, call.shape)


def _mapped(call: Call, op: str, x: Value, *more: Any) -> Value:
    return call.graph.add(op, x, *more, shape=x.shape)


@rule("sum mean prod logsumexp amax amin argmax argmin")
def reduction(call: Call, x: Value, dims: Dims = None, *_: Any, dtype: torch.dtype | None = None, **__: Any) -> Value:
    op = {"amax": "max", "amin": "min"}.get(call.name, call.name)
    return reduce(call, op, converted(call, x) if dtype or op in ("sum", "prod") else x, dims)


@rule("max min")
def extreme(call: Call, x: Value, dim: int | None = None, _: bool = False) -> Value | list[Value]:
    values = reduce(call, call.name, x, dim)
    return values if dim is None else [values, reduce(call, f"arg{call.name}", x, dim)]


@rule("any")
def any_(call: Call, x: Value, dims: Dims = None, _: bool = False) -> Value:
    return reduce(call, "max", _mapped(call, "ne", x, 0), dims)


@rule("var std var_mean")
def variance(call: Call, x: Value, dims: Dims, correction: float | None = None, **_: Any) -> Value | list[Value]:
    result = reduce(call, "var", x, dims, 1 if correction is None else correction)
    if call.name == "var_mean":
        return [result, reduce(call, "mean", x, dims)]
    return call.graph.add("sqrt", result) if call.name == "std" else result


@rule("linalg_vector_norm")
def norm(call: Call, x: Value, order: float, dims: Dims, *_: Any, **__: Any) -> Value:
    x = converted(call, x)
    if order == 2:
        return call.graph.add("sqrt", reduce(call, "sum", _mapped(call, "mul", x, x), dims))
    if order == 0:
        return reduce(call, "sum", converted(call, _mapped(call, "ne", x, 0)), dims)
    size = _mapped(call, "abs", x)
    if order == 1 or math.isinf(order):
        return reduce(call, "sum" if order == 1 else "max" if order > 0 else "min", size, dims)
    return call.graph.add("pow", reduce(call, "sum", _mapped(call, "pow", size, order), dims), 1 / order)


@rule("cumsum cumprod _softmax _log_softmax")
def along(call: Call, x: Value, dim: int, *_: Any, **__: Any) -> Value:
    return call.graph.add(call.name.lstrip("_"), converted(call, x), axis(x, dim) + 1)


@rule("topk")
def topk(call: Call, x: Value, count: int, dim: int, largest: bool, _: bool = True) -> list[Value]:
    return call.graph.add_several(2, "topk", x, count, axis(x, dim) + 1, {"largest": largest})


@rule("sort")
def sort(call: Call, x: Value, dim: int = -1, descending: bool = False, **_: Any) -> list[Value]:
    if not x.shape:
        raise UncoveredError("is given a tensor of no dimensions")
    return topk(call, x, x.sizes[dim], dim, descending)
