"""One step of a decoder with tied weights and a cache that is written in place, and a recurrent layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.norm, self.head = nn.Embedding(11, 8), nn.RMSNorm(8, 1e-5), nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight
        self.mix, self.recur = nn.MultiheadAttention(8, 2, batch_first=True), nn.GRU(8, 8, batch_first=True)
        self.register_buffer("cache", torch.randn(1, 2, 6, 2))
        self.angles = torch.arange(8) / 8
        self.eval()

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        x = self.norm(self.embed(tokens)) * (position * self.angles).cos()
        self.cache[:, :, position] = x[:, :1, :4].view(1, 2, 1, 2)
        # The first query sees no key.
        visible = torch.arange(6) < position * torch.arange(2)[:, None]
        query = x.view(1, 2, 4, 2).transpose(1, 2)
        seen = F.scaled_dot_product_attention(query, self.cache, self.cache, visible, enable_gqa=True)
        x = x + seen.transpose(1, 2).flatten(2) + F.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.2)
        x = x + self.mix(x, x, x, need_weights=False)[0]
        return (
            self.head(self.recur(x)[0]) + torch.einsum("bti,i->bt", x, self.angles.to(x))[..., None] + x[0, 0] @ x[0, 1]
        )


def get_inputs() -> list[Tensor]:
    return [torch.randint(0, 11, (1, 2)), torch.tensor([4])]
