"""A classifier in training mode, so that its batch norm updates its buffers."""

import torch
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self, width: int, gain: float = 2.0) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, width), nn.BatchNorm1d(width), nn.GELU(), nn.Linear(width, 3))
        self.scaled = lambda x: x * gain

    def forward(self, x: Tensor, keep: Tensor) -> dict[str, Tensor | None]:
        scores = self.scaled(self.layers(x)).masked_fill(~keep, -5.0)
        return {"total": scores.logsumexp((0, 1)), "positive": scores > 0, "nothing": None}


def get_init_inputs() -> list[int]:
    return [8]


def get_inputs() -> list[Tensor]:
    return [torch.randn(5, 6), torch.rand(5, 3) < 0.8]
