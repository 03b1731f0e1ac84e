"""Rearranging, indexing, and writing through views."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Model(nn.Module):
    def forward(self, x: Tensor, rows: Tensor, columns: Tensor, state: Tensor) -> Tensor:
        edited, put, summed, masked = x.clone(), x.clone(), x.clone(), x.clone()
        edited[1, :, ::2] = 7
        edited.transpose(0, 2)[1:3].mul_(2)
        put[rows, :, columns] = x[0, :, 0]
        summed[:, rows] += 1
        masked[x > 0.5] = -1
        state[1:] += x[0, 0, :2]
        picks = rows.view(1, 2, 1).expand(2, 2, 3)
        parts = [
            edited, put, summed, masked, x.permute(2, 0, 1)[-3::2, -1], x.chunk(2, 2)[1], x.unbind(1)[2],
            x.roll(2, 1), x[0].repeat(2, 1, 2), x.repeat_interleave(2, 0)[3], x.diagonal(1, 2, 0), x[0].triu(1),
            F.pad(x, (2, -1, 0, 1), value=3)[0], F.pad(x, (2, 1), mode="reflect")[0], x.unfold(2, 3, 2)[1],
            x[rows, :, columns], x[:, rows[:, None], columns], x[..., columns - 5], x.gather(1, picks),
            x.scatter_add(1, picks, x), x.index_add(2, columns, x[..., :2]), torch.cat((x[:0], x[2:])),
            x.as_strided((2, 3), (7, 2), 5),
            F.interpolate(x[None, :1], scale_factor=2), F.interpolate(x[None, :1], (3, 7), mode="bilinear"),
        ]  # fmt: skip
        return torch.cat([part.flatten() for part in parts])


def get_inputs() -> list[Tensor]:
    return [torch.randn(3, 4, 5), torch.tensor([2, 0]), torch.tensor([1, 4]), torch.randn(3)]
