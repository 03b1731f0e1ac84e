# The PyTorch module that gemm_gelu.lua stands for. `tune export --format torch` derives ModelNew from it.
import torch


class Model(torch.nn.Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(in_features, out_features, bias=bias)
        self.subtract = torch.nn.Parameter(torch.randn(out_features))
        self.register_load_state_dict_pre_hook(Model.accept_kernelbench_names)

    def accept_kernelbench_names(self, state: dict[str, torch.Tensor], prefix: str, *_: object) -> None:
        """KernelBench calls the layer `gemm`."""
        for name in ("weight", "bias"):
            if f"{prefix}gemm.{name}" in state:
                state[f"{prefix}linear.{name}"] = state.pop(f"{prefix}gemm.{name}")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        row_means = torch.mean(self.linear(x) - self.subtract, 1, keepdim=True)
        return x + torch.nn.functional.gelu(torch.logsumexp(row_means, 1, keepdim=True))

    def bind_weights(self) -> dict[str, torch.Tensor]:
        bias = {} if self.linear.bias is None else {"bias": self.linear.bias}
        return {"weight": self.linear.weight, "subtract": self.subtract, **bias}

    def bind(self, x: torch.Tensor) -> tuple[dict[str, torch.Tensor], dict[str, int]] | None:
        if x.dim() != 2:
            return None
        linear = self.linear
        tensors = {"x": x} if linear.bias is not None else {"x": x, "bias": torch.zeros_like(self.subtract)}
        return tensors, {"m": x.shape[0], "k": linear.in_features, "n": linear.out_features}
