# The PyTorch module that batch_norm.lua stands for. `tune export --format torch` derives ModelNew from it.
import torch


class Model(torch.nn.Sequential):
    def __init__(self, channels: int, relu: bool = True) -> None:
        super().__init__(torch.nn.BatchNorm2d(channels), *([torch.nn.ReLU()] if relu else []))

    def bind(self, x: torch.Tensor) -> tuple[dict[str, torch.Tensor], dict[str, int]] | None:
        norm = self[0]
        if x.dim() != 4 or norm.eps != 1e-5:
            return None
        tensors = {"x": x, "gamma": norm.weight, "beta": norm.bias}
        tensors.update(mean=norm.running_mean, variance=norm.running_var)
        n, c, h, w = x.shape
        return tensors, {"n": n, "c": c, "h": h, "w": w, "relu": len(self) - 1}
