"""Operators on each element, of floats, integers and booleans."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Model(nn.Module):
    def forward(self, x: Tensor, y: Tensor, n: Tensor, small: Tensor, scale: float) -> tuple[Tensor, ...]:
        floats = [
            F.elu(x, 0.5), F.selu(x), F.leaky_relu(x, 0.2), F.mish(x), F.softplus(x, 2, 1), F.hardswish(x),
            F.hardsigmoid(x), F.gelu(x, approximate="tanh"), F.silu(x), F.logsigmoid(x), F.relu6(9 * x), x.asinh(),
            torch.add(x, y, alpha=scale), 1 - x, 2 / (1 + x * x), 2**x, x.abs().log10(), x.clamp(max=y),
            torch.max(x, y), torch.div(x, y, rounding_mode="trunc"), x % 0.75, x.round(decimals=1),
            torch.where(x > y, x, 0.5), x * torch.tensor([1.0, -2.0, 3.0, 0.5]), x + torch.linspace(0, 1, 4), n / 4 + x,
            (x.tanh() / 2).atanh(), (2 + y * x * x * y).acosh(), torch.lerp(x, y, 0.3),
        ]  # fmt: skip
        integers = [n // 3, n % 3, torch.div(n, 3, rounding_mode="trunc"), (3 * x).long(), n + torch.arange(2, 10, 2)]
        truths = [(x > 0) & (n < 2), (x > 0) ^ (y > 0), (x > 0) + (n > 0), n.bool(), ~(x < y) | (n == 1)]
        return torch.stack(floats), torch.stack(integers), torch.stack(truths), 3 * small - small.flip(0)


def get_inputs() -> list[Tensor | float]:
    small = torch.randint(0, 256, (7,), dtype=torch.uint8)
    return [torch.randn(3, 4), torch.randn(4), torch.randint(-9, 9, (3, 4)), small, 1.5]
