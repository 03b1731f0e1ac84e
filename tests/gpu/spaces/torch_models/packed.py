import torch


class Model(torch.nn.Module):
    def __init__(self, n: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(n))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * (2 * self.weight)

    def bind(self, x: torch.Tensor) -> tuple[dict[str, torch.Tensor], dict[str, int]]:
        return {"x": x, "weight": self.weight}, {"m": x.shape[0], "n": x.shape[1]}
