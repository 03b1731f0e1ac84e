"""Reductions, scans, sorting and losses."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Model(nn.Module):
    def forward(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        most, top, ordered = x.max(1), x.topk(2, largest=False), x.sort(0, descending=True)
        floats = [
            x.sum(), x.mean((0, 2), keepdim=True), x.amin((1, 2)), x.var(1), x.std((0, 1), correction=0), x.prod(0),
            x.norm(), x.norm(3, dim=1), F.normalize(x, 1, 2)[0], x.cumsum(1)[0], x.log_softmax(0)[1], most.values,
            top.values, ordered.values[1], F.cross_entropy(x[0], labels), F.smooth_l1_loss(x[0], x[1]),
        ]  # fmt: skip
        integers = [most.indices, top.indices, ordered.indices[0], x.argmin(), (x > 0).sum(2), (x > -1).all(1).long()]
        return torch.cat([it.flatten() for it in floats]), torch.cat([it.flatten() for it in integers])


def get_inputs() -> list[Tensor]:
    return [torch.randn(3, 4, 5), torch.tensor([4, -100, 0, 2])]
