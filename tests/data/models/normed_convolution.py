import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(8, 32, 3, padding=1), nn.BatchNorm2d(32)

    def forward(self, x):
        return nn.functional.avg_pool2d(self.norm(self.convolution(x)).tanh(), 2)


def get_inputs():
    return [torch.randn(32, 8, 64, 64)]
