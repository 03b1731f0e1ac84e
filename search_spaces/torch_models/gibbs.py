# The PyTorch module that gibbs.lua stands for. `tune export --format torch` derives ModelNew from it.
import torch


class Model(torch.nn.Module):
    precision: torch.Tensor
    mu: torch.Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        factor = torch.randn(dim, dim) / 10
        self.register_buffer("precision", torch.addmm(torch.eye(dim), factor, factor.T, beta=2))
        self.register_buffer("mu", torch.randn(dim))

    def forward(self, x: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        """The sweep as a triangular system."""
        matrix = self.precision
        known = noise * torch.sqrt(torch.diagonal(matrix)) - (x - self.mu) @ torch.triu(matrix, 1).T
        return self.mu + torch.linalg.solve_triangular(torch.tril(matrix).T, known, upper=True, left=False)

    def bind(self, x: torch.Tensor, noise: torch.Tensor) -> tuple[dict[str, torch.Tensor], dict[str, int]] | None:
        if x.dim() != 2:
            return None
        tensors = {"x": x, "noise": noise, "precision": self.precision, "mu": self.mu}
        return tensors, {"chains": x.shape[0], "dim": x.shape[1]}
