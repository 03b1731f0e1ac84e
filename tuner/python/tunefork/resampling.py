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


def _sample(x: Tensor, grid: Tensor, is_nearest: int, padding: int, aligned: bool) -> Tensor:
    """Places and shares are found once for all channels."""

    def neighbours(coordinate: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
        low = coordinate.round() if is_nearest else coordinate.floor()
        found = [(low, 1.0)] if is_nearest else [(low, low + 1 - coordinate), (low + 1, coordinate - low)]
        return [(at.clamp(0, size - 1).long(), torch.where((at >= 0) & (at < size), share, 0.0)) for at, share in found]

    sizes, terms, grid = x.shape[2:], [], grid.to(torch.promote_types(grid.dtype, torch.float32))
    coordinates = [
        _coordinate(grid[..., -1 - i].flatten(1)[:, None], size, padding, aligned) for i, size in enumerate(sizes)
    ]
    for corner in itertools.product(*map(neighbours, coordinates, sizes)):
        places, share = corner[0]
        for (at, factor), size in zip(corner[1:], sizes[1:], strict=True):
            places, share = places * size + at, share * factor
        terms.append(x.flatten(2).gather(2, places.expand(-1, x.shape[1], -1)) * share)
    return functools.reduce(torch.add, terms).unflatten(2, grid.shape[1:-1]).to(x.dtype)


def decompositions(table: dict[Any, Any]) -> dict[Any, Callable[..., Any]]:
    """Some leave the other uses of their operator to PyTorch's, in the table."""

    def sample_plane(x: Tensor, grid: Tensor, mode: int, *others: Any) -> Any:
        is_bicubic = mode == 2
        return (table[aten.grid_sampler_2d.default] if is_bicubic else _sample)(x, grid, mode, *others)

    names = [f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in "123"]
    nearest = [getattr(aten, name).vec for name in names]
    return {
        **{op: functools.partial(_repeated, table[op]) for op in nearest if op in table},
        aten._upsample_bilinear2d_aa.default: functools.partial(_antialiased, _triangle, 1),
        aten._upsample_bicubic2d_aa.default: functools.partial(_antialiased, _cubic, 2),
        aten.grid_sampler_2d.default: sample_plane,
        aten.grid_sampler_3d.default: _sample,
    }
