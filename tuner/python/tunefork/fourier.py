"""Fourier transforms as matrix products. Here a tensor has a last dimension for its one or two parts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten

# A longer transform is two shorter ones, unless its length is a prime, whose matrix must then fit in memory.
_DIRECT_LENGTH, _LONGEST_PRIME = 512, 8192


def _rotations(turns: Tensor, length: int, parts_in: int, parts_out: int, dtype: torch.dtype) -> Tensor:
    """For each element, the matrix that turns a row of parts by `turns / length` of a circle."""
    lags = torch.arange(parts_out) - torch.arange(parts_in)[:, None]
    quarters = (4 * turns[..., None, None] - length * lags) % (4 * length)
    cosines = (quarters.double() * (math.pi / 2 / length)).cos()
    # A real result must stay so, or its angle might be either of two.
    return torch.where(quarters % (2 * length) == length, 0, cosines).to(dtype)


def _first_factor(length: int) -> int:
    """1 where it is not split."""
    return max(it for it in range(1, math.isqrt(length) + 1) if not length % it) if length > _DIRECT_LENGTH else 1


def _transform(x: Tensor, length: int, sign: int, count: int, parts: int) -> Tensor:
    """The first `count` results along the last dimension but one, in which zeros fill `x` up to `length`."""
    given, first = x.shape[-2], _first_factor(length)
    if first == 1:
        matrix = _rotations(
            sign * torch.arange(given)[:, None] * torch.arange(count), length, x.shape[-1], parts, x.dtype
        )
        return (x.flatten(-2) @ matrix.transpose(1, 2).reshape(given * x.shape[-1], -1)).unflatten(-1, (count, parts))
    second = length // first
    x = F.pad(x, (0, 0, 0, length - given)).unflatten(-2, (first, second)).transpose(-2, -3)
    x = _transform(x, first, sign, first, 2)
    twiddles = _rotations(sign * torch.arange(second)[:, None] * torch.arange(first), length, 2, 2, x.dtype)
    x = x[..., :1] * twiddles[..., 0, :] + x[..., 1:] * twiddles[..., 1, :]
    x = _transform(x.transpose(-2, -3), second, sign, -(count // -first), parts)
    return x.transpose(-2, -3).flatten(-3, -2)[..., :count, :]


def _is_covered(length: int) -> bool:
    first = _first_factor(length)
    return length <= _LONGEST_PRIME if first == 1 else _is_covered(first) and _is_covered(length // first)


def _along(x: Tensor, dim: int, length: int, normalization: int, *others: int) -> Tensor:
    return _transform(x.movedim(dim, -2), length, *others).movedim(-2, dim) * length ** (-normalization / 2)


def _of_complex(x: Tensor, dims: list[int], normalization: int, sign: int) -> Tensor:
    for dim in dims:
        x = _along(x, dim, x.shape[dim], normalization, sign, x.shape[dim], 2)
    return x


def _c2c(x: Tensor, dims: list[int], normalization: int, is_forward: bool) -> Tensor:
    parts = _of_complex(torch.view_as_real(x.resolve_conj()), dims, normalization, -1 if is_forward else 1)
    return torch.view_as_complex(parts.contiguous())


def _r2c(x: Tensor, dims: list[int], normalization: int, is_onesided: bool) -> Tensor:
    length = x.shape[dims[-1]]
    parts = _along(x[..., None], dims[-1], length, normalization, -1, length // 2 + 1 if is_onesided else length, 2)
    return torch.view_as_complex(_of_complex(parts, dims[:-1], normalization, -1).contiguous())


def _c2r(x: Tensor, dims: list[int], normalization: int, length: int) -> Tensor:
    """Each frequency but the first and the middle one stands for its mirror image too."""
    dim, count = dims[-1], length // 2 + 1
    parts = _of_complex(torch.view_as_real(x.resolve_conj()).narrow(dim, 0, count), dims[:-1], normalization, 1)
    images = torch.where(2 * torch.arange(count) % length == 0, 1, 2).view(count, *[1] * (x.dim() - dim))
    return _along(parts * images, dim, length, normalization, 1, length, 1)[..., 0].contiguous()


def _if_covered(transform: Callable[..., Tensor], x: Tensor, dims: list[int], normalization: int, last: Any) -> Any:
    lengths = [x.shape[dim] for dim in dims[:-1]] + [last if transform is _c2r else x.shape[dims[-1]]]
    return transform(x, dims, normalization, last) if all(map(_is_covered, lengths)) else NotImplemented


DECOMPOSITIONS = {
    op.default: functools.partial(_if_covered, transform)
    for op, transform in ((aten._fft_c2c, _c2c), (aten._fft_r2c, _r2c), (aten._fft_c2r, _c2r))
}
