"""Runs exported launchers on PyTorch's tensors, against float64 PyTorch and the spans that `tune` reported."""

import ctypes
import importlib.util
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from support.torch_timing import median_span_us

# Tune's tensors lie side by side. PyTorch scatters small ones, and the TLB's misses then add about 0.1 us to a span.
NEIGHBOURHOOD_BYTES = 16 << 20
Sizes = dict[str, int]
# For each task: from a shape to the model's arguments and its inputs' sizes; and a shape that nobody tunes.
MODELS: dict[str, tuple[Callable[..., tuple[list[int], list[list[int]]]], Sizes]] = {
    "gemm_gelu": (lambda m, k, n: ([k, n], [[m, k]]), {"m": 1000, "k": 333, "n": 77}),
    "linear_gelu": (lambda m, k, n: ([k, n], [[m, k]]), {"m": 1000, "k": 333, "n": 77}),
    "dilated_conv": (
        lambda n, channels, length, dilation: ([channels, dilation], [[n, channels, length]]),
        {"n": 3, "channels": 37, "length": 501, "dilation": 7},
    ),
    "gibbs": (lambda chains, dim: ([dim], [[chains, dim]] * 2), {"chains": 1001, "dim": 37}),
    "batch_norm": (lambda n, c, h, w, relu: ([c, relu], [[n, c, h, w]]), {"n": 3, "c": 37, "h": 5, "w": 9, "relu": 0}),
    "lenet5": (lambda batch, classes: ([classes], [[batch, 1, 32, 32]]), {"batch": 37, "classes": 7}),
    "densenet201": (lambda batch, classes: ([32, classes], [[batch, 3, 224, 224]]), {"batch": 3, "classes": 7}),
}


def load_module(path: Path) -> Any:
    specification = importlib.util.spec_from_file_location(path.stem, path)
    assert specification and specification.loader
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


class Case:
    """One task, shape and precision: a model with random weights, its inputs, and the right answer."""

    def __init__(self, module: Any, task: str, sizes: Sizes, precision: str) -> None:
        torch.set_grad_enabled(False)
        warnings.filterwarnings("error", "ModelNew")
        arguments, shapes = MODELS[task][0](**sizes)
        with torch.device("cuda"):
            self.model = module.ModelNew(*arguments, precision=precision).eval()
            self.inputs = [torch.randn(shape) for shape in shapes]
            original = module.Model(*arguments).eval().double()
        # A fresh batch norm is an identity.
        for layer in self.model.modules():
            if hasattr(layer, "running_var"):
                for statistic in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                    statistic.uniform_(0.5, 1.5)
        original.load_state_dict(self.model.state_dict())
        self.wanted = original(*(tensor.double() for tensor in self.inputs))
        self.module, self.precision = module, module.PRECISIONS.index(precision)
        self.output = torch.empty(self.wanted.shape, device="cuda")
        self.room = torch.empty(NEIGHBOURHOOD_BYTES, dtype=torch.uint8, device="cuda")
        for tensor in (*self.inputs, self.output, *self.model.parameters(), *self.model.buffers()):
            tensor.data = self.beside_the_others(tensor)

    def beside_the_others(self, tensor: Tensor) -> Tensor:
        """A copy next to the case's other tensors, if there is room for it."""
        if tensor.nbytes > len(self.room):
            return tensor
        place, self.room = self.room[: tensor.nbytes], self.room[(tensor.nbytes + 1023) // 1024 * 1024 :]
        return place.view(tensor.dtype).view(tensor.shape).copy_(tensor)

    def error(self, output: Tensor) -> float:
        return float(torch.dist(output.double(), self.wanted) / self.wanted.norm())

    def run_model(self) -> Tensor:
        self.output = self.model(*self.inputs)
        return self.output

    def native(self, path: Path) -> tuple[Callable[[], Tensor], Callable[[int], float]]:
        """Functions that launch a built header, and that measure its host time with the workspace moving so far."""
        library, (tensors, sizes) = ctypes.CDLL(str(path)), self.model.bind(*self.inputs)
        tensors = getattr(self.model, "bind_weights", dict)() | tensors
        library.shim_overhead_us.restype = ctypes.c_double
        shape = (ctypes.c_int64 * len(sizes))(*(sizes[name] for name in self.module.DIMENSIONS))
        size = ctypes.c_size_t()
        if status := library.shim_prepare(shape, self.precision, ctypes.byref(size)):
            raise RuntimeError(f"loading gave CUDA error {status}")
        workspace = self.beside_the_others(torch.empty(size.value, dtype=torch.uint8, device="cuda"))

        def pointers(shift: int) -> Any:
            """With the inputs and the output moved, and the weights where they are."""
            bound = [tensors.get(name, self.output) for name, _, _ in self.module.TENSORS]
            moving = {tensor.data_ptr() for tensor in (*self.inputs, self.output)}
            addresses = [tensor.data_ptr() + shift * (tensor.data_ptr() in moving) for tensor in bound]
            return (ctypes.c_void_p * len(addresses))(*addresses)

        def invoke(function: Any, *more: Any) -> Any:
            stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
            scratch = ctypes.c_void_p(workspace.data_ptr())
            return function(shape, self.precision, pointers(0), scratch, size, stream, *more)

        def launch() -> Tensor:
            if status := invoke(library.shim_launch):
                raise RuntimeError(f"the launch gave CUDA error {status}")
            return self.output

        return launch, lambda shift: min(invoke(library.shim_overhead_us, pointers(256), shift) for _ in range(3))

    def measure(self, launch: Callable[[], Tensor]) -> tuple[float, float, float]:
        """The error of a launch, the error after replays of its graph, and their span."""
        self.output.fill_(torch.nan)
        error = self.error(launch())
        self.output.fill_(torch.nan)
        span_us = median_span_us(launch, as_finalist=True)
        return error, self.error(self.output), span_us
