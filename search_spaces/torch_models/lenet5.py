# The PyTorch module that lenet5.lua stands for. `tune export --format torch` derives ModelNew from it.
import torch


class Model(torch.nn.Module):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.conv1 = torch.nn.Conv2d(1, 6, kernel_size=5)
        self.conv2 = torch.nn.Conv2d(6, 16, kernel_size=5)
        self.fc1 = torch.nn.Linear(400, 120)
        self.fc2 = torch.nn.Linear(120, 84)
        self.fc3 = torch.nn.Linear(84, num_classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for convolution in (self.conv1, self.conv2):
            x = torch.max_pool2d(torch.relu(convolution(x)), 2)
        return self.fc3(torch.relu(self.fc2(torch.relu(self.fc1(torch.flatten(x, 1))))))

    def bind_weights(self) -> dict[str, torch.Tensor]:
        return dict(self.named_parameters())

    def bind(self, x: torch.Tensor) -> tuple[dict[str, torch.Tensor], dict[str, int]] | None:
        if x.shape[1:] != (1, 32, 32):
            return None
        return {"x": x}, {"batch": x.shape[0], "classes": self.fc3.out_features}
