import torch


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(8, 8, bias=False, dtype=torch.float64)
        self.nested = torch.nn.Sequential(torch.nn.Identity())
        self.gain = 2.0

    def amplify(self, x: torch.Tensor) -> torch.Tensor:
        return self.gain * x

    def forward(self, signal: torch.Tensor, offset: float = 0.0) -> torch.Tensor:
        return self.amplify(self.nested(self.linear(signal))) + offset

    def bind(self, x: torch.Tensor) -> tuple[dict[str, torch.Tensor], dict[str, int]]:
        return {"x": x, "weight": self.linear.weight}, {"m": x.shape[0]}
