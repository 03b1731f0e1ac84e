"""Decompositions of the operators that resample an image, where PyTorch has none or a slow one."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _repeated(general: Callable[..., Any], x: Tensor, sizes: list[int] | None, factors: list[float] | None) -> Any:
    """The nearest neighbour at whole factors is a view, and needs no index."""
    given = x.shape[2:]
    counts = factors or [wanted / size for wanted, size in zip(sizes or (), given, strict=True)]
    if any(count % 1 for count in counts):
        return general(x, sizes, factors)
    for dim, count in reversed(list(enumerate(counts, 2))):
        x = x.repeat_interleave(int(count), dim)
    return x


def nearest(table: dict[Any, Any]) -> dict[Any, Any]:
    """In the place of those in the table."""
    ops = [
        getattr(aten, f"{name}{rank}d").vec
        for name in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in "123"
    ]
    return {op: functools.partial(_repeated, table[op]) for op in ops if op in table}


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor) -> Tensor:
    inner = (1.5 * distance - 2.5) * distance * distance + 1
    outer = -0.5 * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance < 1, inner, torch.where(distance < 2, outer, 0))


def _antialiased(
    shape: Callable[[Tensor], Tensor], reach: int, x: Tensor, sizes: list[int], aligned: bool, *factors: float | None
) -> Any:
    """The filter has this shape up to `reach` pixels away, and is stretched as much as the image shrinks."""
    if not x.is_floating_point():
        return NotImplemented
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for dim, count, factor in reversed(list(zip((2, 3), sizes, (*factors, None, None), strict=False))):
        size = x.shape[dim]
        scale = (size - 1) / max(count - 1, 1) * (count > 1) if aligned else 1 / factor if factor else size / count
        stretch = max(scale, 1.0)
        centres = (torch.arange(count, dtype=y.dtype)[:, None] + 0.5) * scale
        places = (centres - reach * stretch + 0.5).floor() + torch.arange(2 * math.ceil(reach * stretch) + 1)
        weights = shape((places - centres + 0.5).abs() / stretch) * ((places >= 0) & (places < size))
        taps = y.movedim(dim, -1)[..., places.clamp(0, size - 1).long()]
        y = (taps * (weights / weights.sum(1, keepdim=True))).sum(-1).movedim(-1, dim)
    return y.to(x.dtype).contiguous()


def _coordinate(place: Tensor, size: int, padding: int, aligned: bool) -> Tensor:
    """From [-1, 1] to pixels. `padding` is 0 for zeros, 1 for the border and 2 for reflection."""
    low, span = (0, size - 1) if aligned else (-0.5, size)
    place = (place + 1) * (span / 2)
    if padding == 2 and span:
        place = span - (place.abs() % (2 * span) - span).abs()
    return (place + low).clamp(0, size - 1) if padding else place + low


def _sample_volume(x: Tensor, grid: Tensor, is_nearest: int, padding: int, aligned: bool) -> Tensor:
    def neighbours(coordinate: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
        low = coordinate.round() if is_nearest else coordinate.floor()
        found = [(low, 1.0)] if is_nearest else [(low, low + 1 - coordinate), (low + 1, coordinate - low)]
        return [(at.clamp(0, size - 1).long(), ((at >= 0) & (at < size)).to(x.dtype) * share) for at, share in found]

    _, height, width = sizes = x.shape[2:]
    coordinates = [
        _coordinate(grid[..., 2 - i].flatten(1)[:, None], size, padding, aligned) for i, size in enumerate(sizes)
    ]
    terms = []
    for (plane, a), (row, b), (column, c) in itertools.product(*map(neighbours, coordinates, sizes)):
        places = ((plane * height + row) * width + column).expand(-1, x.shape[1], -1)
        terms.append(x.flatten(2).gather(2, places) * (a * b * c))
    return functools.reduce(torch.add, terms).unflatten(2, grid.shape[1:4])


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._upsample_bilinear2d_aa.default: functools.partial(_antialiased, _triangle, 1),
    aten._upsample_bicubic2d_aa.default: functools.partial(_antialiased, _cubic, 2),
    aten.grid_sampler_3d.default: _sample_volume,
}
