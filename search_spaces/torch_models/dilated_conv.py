# The PyTorch module that dilated_conv.lua stands for. `tune export --format torch` derives ModelNew from it.
import torch


class Model(torch.nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(channels)
        self.conv = torch.nn.Conv1d(channels, channels, kernel_size=3, dilation=dilation, padding=dilation)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.add(x, self.conv(torch.relu(self.norm(x))))

    def bind(self, x: torch.Tensor) -> tuple[dict[str, torch.Tensor], dict[str, int]] | None:
        norm, conv = self.norm, self.conv
        if x.dim() != 3 or norm.eps != 1e-5:
            return None
        tensors = {"x": x, "weight": conv.weight, "bias": conv.bias, "gamma": norm.weight, "beta": norm.bias}
        tensors.update(mean=norm.running_mean, variance=norm.running_var)
        n, channels, length = x.shape
        return tensors, {"n": n, "channels": channels, "length": length, "dilation": conv.dilation[0]}
