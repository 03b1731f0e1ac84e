"""Fifty convolutions with their norms: as many tensors as ResNet-50 has, but soon tuned."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU()) for _ in range(50)
        )
        self.eval()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for block in self.blocks:
            x = x + block(x) / 8
        return x


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(1, 64, 28, 28)]
