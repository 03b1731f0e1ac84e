# The PyTorch module that densenet201.lua stands for. `tune export --format torch` derives ModelNew from it.
import torch

# The only one that the kernels have.
GROWTH = 32


def norm_relu_conv(channels: int, outputs: int, size: int) -> list[torch.nn.Module]:
    conv = torch.nn.Conv2d(channels, outputs, size, padding=size // 2, bias=False)
    return [torch.nn.BatchNorm2d(channels), torch.nn.ReLU(), conv]


class DenseBlock(torch.nn.Module):
    def __init__(self, channels: int, depth: int, growth: int) -> None:
        super().__init__()
        widths = range(channels, channels + growth * depth, growth)
        self.layers = torch.nn.ModuleList(torch.nn.Sequential(*norm_relu_conv(width, growth, 3)) for width in widths)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = torch.cat((x, layer(x)), dim=1)
        return x


class Transition(torch.nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.transition = torch.nn.Sequential(*norm_relu_conv(channels, channels // 2, 1), torch.nn.AvgPool2d(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.transition.forward(x)


class Model(torch.nn.Module):
    def __init__(self, growth_rate: int = GROWTH, num_classes: int = 1000) -> None:
        super().__init__()
        self.growth_rate = growth_rate
        channels = 64
        stem = torch.nn.Conv2d(3, channels, 7, stride=2, padding=3, bias=False)
        pool = torch.nn.MaxPool2d(3, stride=2, padding=1)
        self.features = torch.nn.Sequential(stem, torch.nn.BatchNorm2d(channels), torch.nn.ReLU(), pool)
        self.dense_blocks, self.transition_layers = torch.nn.ModuleList(), torch.nn.ModuleList()
        for depth in (6, 12, 48, 32):
            if self.dense_blocks:
                self.transition_layers.append(Transition(channels))
                channels //= 2
            self.dense_blocks.append(DenseBlock(channels, depth, growth_rate))
            channels += growth_rate * depth
        self.final_bn = torch.nn.BatchNorm2d(channels)
        self.classifier = torch.nn.Linear(channels, num_classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.dense_blocks[0](self.features(x))
        for i, transition in enumerate(self.transition_layers):
            x = self.dense_blocks[i + 1](transition(x))
        return self.classifier.forward(torch.relu(self.final_bn(x)).mean(dim=(2, 3)))

    def bind_weights(self) -> dict[str, torch.Tensor]:
        tensors = {
            **dict(self.named_parameters(remove_duplicate=False)),
            **dict(self.named_buffers(remove_duplicate=False)),
        }
        return {name: it for name, it in tensors.items() if not name.endswith("num_batches_tracked")}

    def bind(self, x: torch.Tensor) -> tuple[dict[str, torch.Tensor], dict[str, int]] | None:
        if x.shape[1:] != (3, 224, 224) or self.growth_rate != GROWTH:
            return None
        return {"x": x}, {"batch": x.shape[0], "classes": self.classifier.out_features}
