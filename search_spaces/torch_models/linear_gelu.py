# The PyTorch module that linear_gelu.lua stands for. `tune export --format torch` derives ModelNew from it.
import torch


class Model(torch.nn.Sequential):
    def __init__(self, k: int, n: int) -> None:
        super().__init__(torch.nn.Linear(k, n), torch.nn.GELU())

    def bind(self, x: torch.Tensor) -> tuple[dict[str, torch.Tensor], dict[str, int]] | None:
        linear, gelu = self
        if x.dim() != 2 or gelu.approximate != "none":
            return None
        n, k = linear.weight.shape
        return {"x": x, "weight": linear.weight, "bias": linear.bias}, {"m": x.shape[0], "k": k, "n": n}
