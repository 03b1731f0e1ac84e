"""A depthwise convolution."""

import torch


class Model(torch.nn.Conv2d):
    def __init__(self) -> None:
        super().__init__(64, 64, 3, padding=1, groups=64)


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(16, 64, 128, 128)]
