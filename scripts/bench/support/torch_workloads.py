"""The shipped tasks at their named shapes, as a PyTorch user would write them.

A workload draws its inputs and weights, and returns the function that computes the task from them. The same seed
gives the same values in any floating-point type, which is how the float64 answer is made.
"""

from collections.abc import Callable
from functools import partial
from math import prod

import torch
from torch import Tensor
from torch.nn import functional

Forward = Callable[[], Tensor]
Layer = Callable[[Tensor], Tensor]


class Draw:
    """Seeded tensors, and the layers that own some."""

    def __init__(self, device: str, dtype: torch.dtype) -> None:
        torch.manual_seed(1)
        self.device, self.dtype = device, dtype

    def normal(self, *size: int, deviation: float = 1.0) -> Tensor:
        return torch.empty(size, device=self.device).normal_(0.0, deviation).to(self.dtype)

    def uniform(self, *size: int, low: float, high: float) -> Tensor:
        return torch.empty(size, device=self.device).uniform_(low, high).to(self.dtype)

    def weights(self, *size: int) -> tuple[Tensor, Tensor]:
        """A weight and a bias, in the range that torch.nn starts its layers with."""
        bound = prod(size[1:]) ** -0.5
        return self.uniform(*size, low=-bound, high=bound), self.uniform(size[0], low=-bound, high=bound)

    def norm_relu(self, channels: int) -> Layer:
        mean, shift = (self.normal(channels, deviation=0.2) for _ in range(2))
        variance, scale = (self.uniform(channels, low=0.5, high=1.5) for _ in range(2))
        return lambda x: torch.relu(functional.batch_norm(x, mean, variance, scale, shift))

    def convolution(self, inputs: int, outputs: int, taps: int, stride: int = 1) -> Layer:
        """Square, padded by half its width, without bias."""
        weight, _ = self.weights(outputs, inputs, taps, taps)
        return lambda x: functional.conv2d(x, weight, None, stride, taps // 2)


def gemm_gelu(draw: Draw, m: int, k: int, n: int, collapsed: bool = False) -> Forward:
    x, subtract = draw.normal(m, k), draw.normal(n)
    weight, bias = draw.weights(n, k)

    def through_product() -> Tensor:
        row_means = torch.mean(functional.linear(x, weight, bias) - subtract, 1, keepdim=True)
        return x + functional.gelu(torch.logsumexp(row_means, 1, keepdim=True))

    def through_column_means() -> Tensor:
        shift = torch.mean(bias - subtract)
        return x + functional.gelu(torch.sum(x * torch.mean(weight, 0), 1, keepdim=True) + shift)

    return through_column_means if collapsed else through_product


def linear_gelu(draw: Draw, m: int, k: int, n: int) -> Forward:
    x = draw.normal(m, k)
    weight, bias = draw.weights(n, k)
    return lambda: functional.gelu(functional.linear(x, weight, bias))


def dilated_conv(draw: Draw, batch: int, channels: int, length: int, dilation: int) -> Forward:
    x, activate = draw.normal(batch, channels, length), draw.norm_relu(channels)
    weight, bias = draw.weights(channels, channels, 3)
    return lambda: x + functional.conv1d(activate(x), weight, bias, padding=dilation, dilation=dilation)


def gibbs(draw: Draw, chains: int, dim: int) -> Forward:
    """With P = L + U, U strictly upper, a sweep solves L (x' - mu) = sqrt(diag P) z - U (x - mu) for x'.

    That is much faster in PyTorch than a loop over the coordinates."""
    x, z, mu = draw.normal(chains, dim), draw.normal(chains, dim), draw.normal(dim)
    factor = draw.normal(dim, dim, deviation=0.1)
    precision = factor @ factor.T + 2 * torch.eye(dim, device=draw.device, dtype=draw.dtype)

    def sweep() -> Tensor:
        known = z * torch.sqrt(torch.diagonal(precision)) - (x - mu) @ torch.triu(precision, 1).T
        return torch.linalg.solve_triangular(torch.tril(precision).T, known, upper=True, left=False) + mu

    return sweep


def batch_norm(draw: Draw, batch: int, channels: int, side: int) -> Forward:
    x, activate = draw.normal(batch, channels, side, side), draw.norm_relu(channels)
    return lambda: activate(x)


def lenet5(draw: Draw, batch: int, classes: int) -> Forward:
    images = draw.normal(batch, 1, 32, 32)
    convolutions = [draw.weights(6, 1, 5, 5), draw.weights(16, 6, 5, 5)]
    hidden, last = [draw.weights(120, 400), draw.weights(84, 120)], draw.weights(classes, 84)

    def classify() -> Tensor:
        x = images
        for weight, bias in convolutions:
            x = functional.max_pool2d(torch.relu(functional.conv2d(x, weight, bias)), 2, 2)
        x = torch.flatten(x, 1)
        for weight, bias in hidden:
            x = torch.relu(functional.linear(x, weight, bias))
        return functional.linear(x, *last)

    return classify


def densenet201(draw: Draw, batch: int, classes: int) -> Forward:
    growth, width = 32, 64
    images = draw.normal(batch, 3, 224, 224)
    stem, stem_activate = draw.convolution(3, width, 7, stride=2), draw.norm_relu(width)
    blocks = []
    for depth, is_last in ((6, False), (12, False), (48, False), (32, True)):
        widths = range(width, width + depth * growth, growth)
        layers = [(draw.norm_relu(inputs), draw.convolution(inputs, growth, 3)) for inputs in widths]
        narrow = None if is_last else draw.convolution(widths.stop, widths.stop // 2, 1)
        blocks.append((layers, draw.norm_relu(widths.stop), narrow))
        width = widths.stop if is_last else widths.stop // 2
    head = draw.weights(classes, width)

    def classify() -> Tensor:
        x = functional.max_pool2d(stem_activate(stem(images)), 3, 2, 1)
        for layers, close, narrow in blocks:
            for activate, convolve in layers:
                x = torch.cat([x, convolve(activate(x))], 1)
            x = close(x)
            if narrow is not None:
                x = functional.avg_pool2d(narrow(x), 2, 2)
        return functional.linear(torch.flatten(functional.adaptive_avg_pool2d(x, 1), 1), *head)

    return classify


# By task, shape and form. Families named collapsed... are compared with the form of that name.
WORKLOADS: dict[tuple[str, str, str], Callable[[Draw], Forward]] = {
    ("gemm_gelu", "small", "direct"): partial(gemm_gelu, m=128, k=1024, n=512),
    ("gemm_gelu", "small", "collapsed"): partial(gemm_gelu, m=128, k=1024, n=512, collapsed=True),
    ("gemm_gelu", "large", "direct"): partial(gemm_gelu, m=2048, k=8192, n=8192),
    ("gemm_gelu", "large", "collapsed"): partial(gemm_gelu, m=2048, k=8192, n=8192, collapsed=True),
    ("linear_gelu", "small", "direct"): partial(linear_gelu, m=128, k=1024, n=512),
    ("linear_gelu", "large", "direct"): partial(linear_gelu, m=4096, k=4096, n=4096),
    ("dilated_conv", "large", "direct"): partial(dilated_conv, batch=32, channels=256, length=4096, dilation=128),
    ("gibbs", "small", "direct"): partial(gibbs, chains=4096, dim=32),
    ("gibbs", "large", "direct"): partial(gibbs, chains=1 << 20, dim=32),
    ("batch_norm", "small", "direct"): partial(batch_norm, batch=10, channels=1920, side=7),
    ("batch_norm", "large", "direct"): partial(batch_norm, batch=64, channels=64, side=112),
    ("lenet5", "small", "direct"): partial(lenet5, batch=1, classes=10),
    ("lenet5", "large", "direct"): partial(lenet5, batch=4096, classes=20),
    ("densenet201", "large", "direct"): partial(densenet201, batch=10, classes=10),
}
