"""Operators in terms of others: PyTorch's own decompositions, and ours for what it has none or a data-dependent one.

Each takes its operator's arguments, changes no tensor, and returns NotImplemented for a use that it cannot express."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import get_decompositions

from tunefork import fourier, grouping, resampling
from tunefork.rules import RULES, recurrence

aten = torch.ops.aten

# PyTorch's core set keeps these whole, or has no place for them, and they have no rule.
_FURTHER = """clamp_min clamp_max reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d native_layer_norm native_group_norm grid_sampler_2d
    affine_grid_generator col2im im2col linspace pixel_shuffle pixel_unshuffle channel_shuffle addmv glu
    _weight_norm_interface logaddexp""".split()  # noqa: SIM905
# These overloads have other arguments than their rules take, and decompose into ones that fit.
_OTHER_FORMS = ("var.default", "var.dim", "std.default", "std.dim", "var_mean.default", "var_mean.dim", "max.other",
                "min.other", "where.default")  # fmt: skip
_OWN: dict[Any, Callable[..., Any]] = {
    **{getattr(aten, name).input: functools.partial(recurrence.layers, it) for name, it in recurrence.CELLS.items()},
    aten.fmax.default: lambda a, b: torch.where(b.isnan() | (a > b), a, b),
    aten.fmin.default: lambda a, b: torch.where(b.isnan() | (a < b), a, b),
    aten.copysign.Tensor: lambda a, b: torch.where(b.signbit(), -a.abs(), a.abs()) * 1.0,
    aten.ldexp.Tensor: lambda a, b: a * b.exp2(),
    aten.addbmm.default: lambda x, a, b, **scales: x.addmm(a.transpose(0, 1).flatten(1), b.flatten(0, 1), **scales),
    aten.isin.Tensor_Tensor: lambda x, of, invert=False, **_: (x[..., None] == of.flatten()).any(-1) != invert,
    aten.dist.default: lambda a, b, order=2: torch.linalg.vector_norm(a - b, order),
    aten.signbit.default: lambda x: (x < 0) | (x.reciprocal() < 0),
    aten.take.default: lambda x, index: x.flatten()[index.flatten()].view(index.shape),
    aten.hypot.default: lambda a, b: (a * a + b * b).sqrt(),
    aten._int_mm.default: lambda a, b: (a.double() @ b.double()).int(),
    aten._pdist_forward.default: lambda x, order=2: torch.linalg.vector_norm(
        torch.sub(*x[_triangle_indices(True, len(x), len(x), 1)]), order, -1
    ),
    aten.median.default: lambda x: _median(x.flatten(), 0)[0],
}


def _of(*ops: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        _OWN.update(dict.fromkeys(ops, function))
        return function

    return declare


def _written(x: Tensor, part: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    places = view(torch.arange(x.numel()).view(x.shape))
    return x.flatten().scatter(0, places.flatten(), part.flatten().to(x.dtype)).view(x.shape)


@_of(aten.diagonal_scatter.default)
def _diagonal_scatter(x: Tensor, part: Tensor, *where: int) -> Tensor:
    return _written(x, part, lambda it: it.diagonal(*where))


@_of(aten.as_strided_scatter.default)
def _as_strided_scatter(x: Tensor, part: Tensor, *where: Any) -> Any:
    is_whole = x.is_contiguous() and not x.storage_offset()
    return _written(x, part, lambda it: it.as_strided(*where)) if is_whole else NotImplemented


def _pad(usual: Callable[..., Tensor], x: Tensor, amounts: list[int], *settings: Any) -> Tensor:
    """PyTorch pads in a circle by a copy of everything for each side."""
    if "circular" not in settings or min(amounts) < 0:
        return usual(x, amounts, *settings)
    for dim, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        x = x.index_select(-dim, torch.arange(-before, x.shape[-dim] + after) % x.shape[-dim])
    return x


@_of(aten.masked_scatter.default)
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(0, source.numel() - 1)
    return torch.where(mask, source.flatten()[places].view(x.shape), x)


@_of(aten.fake_quantize_per_tensor_affine_cachemask.default)
def _fake_quantize(x: Tensor, scale: Any, zero: Any, low: int, high: int) -> tuple[Tensor, Tensor]:
    levels = (x * (1 / scale)).round() + zero
    return ((levels.clamp(low, high) - zero) * scale).to(x.dtype), (levels >= low) & (levels <= high)


@_of(aten.fake_quantize_per_channel_affine_cachemask.default)
def _fake_quantize_channels(x: Tensor, scale: Tensor, zero: Tensor, dim: int, *limits: int) -> Any:
    shape = [-1, *[1] * (x.dim() - 1 - dim % x.dim())]
    return (
        NotImplemented if zero.is_floating_point() else _fake_quantize(x, scale.view(shape), zero.view(shape), *limits)
    )


@_of(aten.rrelu_with_noise_functional.default)
def _rrelu(x: Tensor, noise: Tensor, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, *_: Any) -> Any:
    return NotImplemented if training else (F.leaky_relu(x, (low + high) / 2), noise.clone())


@_of(aten.kthvalue.default)
def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    if not x.dim():
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    return tuple(it.narrow(dim, k - 1, 1) if keepdim else it.select(dim, k - 1) for it in x.topk(k, dim, False))


@_of(aten.median.dim)
def _median(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    values, places = _kthvalue(x, (torch.atleast_1d(x).shape[dim] + 1) // 2, dim, keepdim)
    has_nan = x.isnan().any(dim, keepdim)
    return values.where(~has_nan, x.amax(dim, keepdim)), places.where(~has_nan, x.argmax(dim, keepdim))


def _running(keeps: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Each round doubles how far back an element has looked."""
    values = torch.atleast_1d(x).movedim(dim, -1)
    own = torch.arange(values.shape[-1])
    places = own.expand(values.shape)
    for power in range((len(own) - 1).bit_length()):
        back = (own - (1 << power)).clamp(min=0)
        stays = keeps(values, values[..., back]) | values.isnan()
        values, places = values.where(stays, values[..., back]), places.where(stays, places[..., back])
    return values.movedim(-1, dim).reshape(x.shape).clone(), places.movedim(-1, dim).reshape(x.shape).clone()


_OWN[aten.cummax.default] = functools.partial(_running, torch.ge)
_OWN[aten.cummin.default] = functools.partial(_running, torch.le)


@_of(aten.logcumsumexp.default)
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    sums = torch.atleast_1d(x).movedim(dim, -1)
    for power in range((sums.shape[-1] - 1).bit_length()):
        sums = sums.logaddexp(F.pad(sums, (1 << power, -(1 << power)), value=-math.inf))
    return sums.movedim(-1, dim).reshape(x.shape).clone()


@_of(aten.searchsorted.Tensor)
def _searchsorted(edges: Tensor, x: Tensor, out_int32: bool = False, right: bool = False, **named: Any) -> Tensor:
    edges = edges if edges.dim() == 1 else edges[..., None, :]
    above = edges > x[..., None] if right or named.get("side") == "right" else edges >= x[..., None]
    return (~above).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


_OWN[aten.bucketize.Tensor] = lambda x, edges, **named: _searchsorted(edges, x, **named)


def _triangle_indices(upper: bool, rows: int, columns: int, offset: int = 0, **named: Any) -> Tensor:
    def edge(row: int) -> int:
        return min(max(row + offset + (not upper), 0), columns)

    edges = (torch.arange(rows) + offset + (not upper)).clamp(0, columns)
    ends = (columns - edges if upper else edges).cumsum(0)
    places = torch.arange(sum(columns - edge(row) if upper else edge(row) for row in range(rows)))
    row = _searchsorted(ends, places, right=True)
    column = places - ends[row] + (columns if upper else edges[row])
    return torch.stack((row, column)).to(named.get("dtype") or torch.int64)


_OWN[aten.triu_indices.default] = functools.partial(_triangle_indices, True)
_OWN[aten.tril_indices.default] = functools.partial(_triangle_indices, False)


@_of(aten._cdist_forward.default)
def _distances(a: Tensor, b: Tensor, order: float, _: Any) -> Any:
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], order, -1)


@_of(aten.bilinear.default)
def _bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    y = (F.linear(b, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2]) * a[..., None, :]).sum(-1)
    return y if bias is None else y + bias


def _maxima(x: Tensor, taps: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Takes, for each spatial dimension, the positions in each window. Gives the maxima and their flat positions."""
    rank, places = len(taps), torch.zeros((), dtype=torch.int64)
    for i, (size, positions) in enumerate(zip(x.shape[-rank:], taps, strict=True)):
        shape = [1] * (2 * rank)
        shape[i], shape[rank + i] = positions.shape
        places = places * size + positions.view(shape)
    places = places.flatten(rank)
    values, best = x.flatten(-rank)[..., places].max(-1)
    return values, places.expand(*best.shape, -1).gather(-1, best[..., None])[..., 0]


@_of(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(x: Tensor, counts: list[int]) -> tuple[Tensor, Tensor]:
    taps, sizes = [], x.shape[-len(counts) :]
    for size, count in zip(sizes, counts, strict=True):
        window = torch.arange(count)[:, None]
        reach = torch.arange(size // count + (2 if size % count else 0))
        taps.append(torch.minimum(window * size // count + reach, ((window + 1) * size - 1) // count))
    values, places = _maxima(x, taps)
    if not any(size % count for size, count in zip(sizes, counts, strict=True)):
        pool = getattr(aten, f"max_pool{len(counts)}d")
        values = pool(x, [size // count for size, count in zip(sizes, counts, strict=True)])
    return values, places


@_of(aten.max_pool2d_with_indices.default)
def _max_pool(x: Tensor, *given: Any, rank: int = 2) -> tuple[Tensor, Tensor]:
    values, taps = getattr(aten, f"max_pool{rank}d")(x, *given), []
    settings = [*given, *([], [0], [1])[len(given) - 1 :]][:4]
    for dim in range(-rank, 0):
        size, stride, padding, dilation = ((it or given[0])[dim % len(it or given[0])] for it in settings)
        start = torch.arange(values.shape[dim])[:, None] * stride - padding
        # A tap in the padding gives way to the nearest one inside.
        first, last = start % dilation, x.shape[dim] - 1 - (x.shape[dim] - 1 - start) % dilation
        taps.append((start + torch.arange(size) * dilation).clamp(first, last))
    return values, _maxima(x, taps)[1]


_OWN[aten.max_pool3d_with_indices.default] = functools.partial(_max_pool, rank=3)


@_of(aten.max_unpool2d.default, aten.max_unpool3d.default)
def _max_unpool(x: Tensor, places: Tensor, sizes: list[int], *_: Any) -> Tensor:
    rank = len(sizes)
    zeros = x.new_zeros(*x.shape[:-rank], math.prod(sizes))
    return zeros.scatter(-1, places.flatten(-rank), x.flatten(-rank)).unflatten(-1, sizes)


@_of(aten._native_multi_head_attention.default)
def _multi_head_attention(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, *others: Any) -> Any:
    """PyTorch's fast path, which torch.compile hands on."""
    weight, bias, out_weight, out_bias, *options = others
    # Unless there is no mask, and the weights of attention are not wanted.
    if len(options) < 2 or options[0] is not None or options[1]:
        return NotImplemented
    if query is key is value:
        parts = F.linear(query, weight, bias).chunk(3, -1)
    else:
        parts = map(F.linear, (query, key, value), weight.chunk(3), bias.chunk(3))
    mixed = F.scaled_dot_product_attention(*(it.unflatten(-1, (heads, -1)).transpose(1, 2) for it in parts))
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), query.new_empty(0)


@_of(aten._transformer_encoder_layer_fwd.default)
def _encoder_layer(x: Tensor, width: int, heads: int, *others: Any) -> Any:
    attention, (is_gelu, is_norm_first, epsilon), norms, layers = others[:4], others[4:7], others[7:11], others[11:15]
    if others[15:] and others[15] is not None:
        return NotImplemented

    def attend(y: Tensor) -> Tensor:
        return _multi_head_attention(y, y, y, width, heads, *attention, None, False)[0]

    def feed(y: Tensor) -> Tensor:
        return F.linear((F.gelu if is_gelu else F.relu)(F.linear(y, *layers[:2])), *layers[2:])

    for block, affine in ((attend, norms[:2]), (feed, norms[2:])):
        y = x + block(F.layer_norm(x, [width], *affine, epsilon) if is_norm_first else x)
        x = y if is_norm_first else F.layer_norm(y, [width], *affine, epsilon)
    return x


def table() -> dict[Any, Any]:
    found = dict(torch.export.default_decompositions())
    found.update(get_decompositions([getattr(aten, name) for name in _FURTHER]))
    for op in list(found):
        name = op.__name__
        if op.namespace == "aten" and name.partition(".")[0] in RULES and name not in _OTHER_FORMS:
            del found[op]
    found[aten.pad.default] = functools.partial(_pad, found[aten.pad.default])
    return {**found, **resampling.decompositions(found), **grouping.decompositions(), **fourier.DECOMPOSITIONS, **_OWN}
