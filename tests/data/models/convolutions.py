"""Convolutions, pooling and norms."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(4, 6, (3, 2), stride=(1, 2), padding=1, groups=2),
            nn.BatchNorm2d(6).eval(),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.ConvTranspose2d(6, 4, 3, stride=2, padding=1, output_padding=1, bias=False),
            nn.InstanceNorm2d(4, affine=True),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.GroupNorm(2, 4),
            nn.AdaptiveAvgPool2d((3, 2)),
        )
        self.volume = nn.Sequential(nn.Conv3d(2, 2, 2, dilation=(1, 2, 1)), nn.MaxPool3d(2), nn.LayerNorm((2, 3)))
        self.line = nn.Sequential(nn.Conv1d(4, 3, 3, padding="same"), nn.AvgPool1d(2), nn.AdaptiveMaxPool1d(3))

    def forward(self, x: Tensor) -> list[Tensor]:
        return [self.image(x), self.volume(x[None]), self.line(x[0, :, 0]), F.adaptive_avg_pool2d(x, 1)]


def get_inputs() -> list[Tensor]:
    return [torch.rand(2, 4, 6, 7).to(memory_format=torch.channels_last)]
