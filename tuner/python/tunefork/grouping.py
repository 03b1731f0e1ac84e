"""Decompositions of the operators on groups whose sizes depend on values: bags, bins and the experts of a mixture."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _arrivals(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """How many elements are sent to each place. An index that is broadcast is counted once."""
    for other in range(x.dim()):
        if other != dim % x.dim() and not index.stride(other) and index.shape[other] == x.shape[other]:
            x, index = x.narrow(other, 0, 1), index.narrow(other, 0, 1)
    return torch.zeros_like(x, dtype=torch.int64).scatter_add(dim, index, torch.ones_like(index, dtype=torch.int64))


def _scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, kind: str, include_self: bool = True) -> Any:
    """What is left is a maximum that includes `x`, for which there is a rule."""
    if kind == "prod" or (kind == "amax" and include_self):
        return NotImplemented
    wide = x.dtype if x.is_floating_point() else torch.float64
    if kind == "amin":
        return (-(-x.to(wide)).scatter_reduce(dim, index, -source.to(wide), "amax", include_self=include_self)).to(
            x.dtype
        )
    counts = _arrivals(x, dim, index) + include_self
    if kind == "amax":
        found = torch.full_like(x, -math.inf, dtype=wide).scatter_reduce(dim, index, source.to(wide), kind)
    else:
        found = (x if include_self else torch.zeros_like(x)).scatter_add(dim, index, source)
    if kind == "mean":
        found = found.div(counts.clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor")
    return (found if include_self else torch.where(counts > 0, found, x)).to(x.dtype)


def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, kind: str, include_self: bool = True) -> Any:
    spread = index.view(-1, *[1] * (x.dim() - 1 - dim % x.dim())).expand(source.shape)
    return _scatter_reduce(x, dim, spread, source, kind, include_self)


def _bags_of(starts: Tensor, count: int) -> Tensor:
    """For each of so many elements, the number of the last bag that starts at it or before it."""
    starts = starts.long()
    return starts.new_zeros(count + 1).scatter_add(0, starts, torch.ones_like(starts))[:count].cumsum(0) - 1


def _repeat_interleave(counts: Tensor, output_size: int | None = None) -> Any:
    return NotImplemented if output_size is None else _bags_of(counts.cumsum(0) - counts, output_size).to(counts.dtype)


def _embedding_bag(table: Tensor, index: Tensor, starts: Tensor, *given: Any) -> Any:
    """Only derivatives need its other three results."""
    defaults: tuple[Any, ...] = (False, 0, False, None, False, -1)
    _, mode, _, weights, has_end, padding = given + defaults[len(given) :]
    rows, count = F.embedding(index, table), len(starts) - has_end
    # What is in no bag goes to one more.
    bags = _bags_of(starts, len(index))
    bags = (bags.where(index != padding, count) if padding >= 0 else bags)[:, None].expand(rows.shape)
    rows = rows if weights is None else rows * weights[:, None]
    zeros = table.new_zeros(count + 1, table.shape[1])
    return _scatter_reduce(zeros, 0, bags, rows, ("sum", "mean", "amax")[mode], False)[:count], *[index.clone()] * 3


def _histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if low == high:
        return NotImplemented
    x, is_inside = x.flatten(), ((x >= low) & (x <= high)).flatten()
    places = ((x - low) * bins / (high - low)).where(is_inside, 0).clamp(max=bins - 1).long()
    return x.new_zeros(bins).scatter_add(0, places, is_inside.to(x.dtype))


def _grouped_product(x: Tensor, weights: Tensor, ends: Any = None, bias: Any = None, dtype: Any = None) -> Any:
    """Each group of rows meets its own matrix. The groups are padded to whole tiles, of which there are at most twice
    as many as groups, so all is one batch of products with at most twice the arithmetic."""
    if (x.dim(), weights.dim()) != (2, 3) or ends is None or bias is not None:
        return NotImplemented
    count, groups = len(x), len(weights)
    height = -(-count // groups)
    tile_count = min(count, (count + groups * (height - 1)) // height)
    starts = F.pad(ends.long(), (1, 0))
    first_tiles = F.pad(((starts[1:] - starts[:-1] + height - 1) // height).cumsum(0), (1, 0))
    # How far padding moves each group's rows.
    shifts = first_tiles * height - starts
    rows, tiles = torch.arange(count), torch.arange(tile_count)
    of_row, of_tile = ((at[:, None] >= edges[1:-1]).sum(1) for at, edges in ((rows, starts), (tiles, first_tiles)))
    sources = (tiles * height - shifts[of_tile])[:, None] + torch.arange(height)
    products = torch.bmm(x[sources.clamp(0, count - 1)], weights[of_tile]).flatten(0, 1)
    found = products[(rows + shifts[of_row]).clamp(max=len(products) - 1)]
    return found.where(rows[:, None] < starts[-1], 0).to(dtype or x.dtype)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Of those that this PyTorch, and the packages that the model has imported, have."""
    by_name: dict[str, Callable[..., Any]] = {
        "aten.scatter_reduce.two": _scatter_reduce,
        "aten.index_reduce.default": _index_reduce,
        "aten.repeat_interleave.Tensor": _repeat_interleave,
        "aten._embedding_bag.default": _embedding_bag,
        "aten._embedding_bag_forward_only.default": _embedding_bag,
        "aten.histc.default": _histogram,
        "aten._grouped_mm.default": _grouped_product,
        "transformers.grouped_mm_fallback.default": _grouped_product,
    }
    found = {}
    for name, function in by_name.items():
        space, packet, overload = name.split(".")
        if hasattr(getattr(torch.ops, space), packet):
            found[getattr(getattr(getattr(torch.ops, space), packet), overload)] = function
    return found
