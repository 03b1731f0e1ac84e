"""Saves a PyTorch state dict in the two forms that `tune --weights` reads, with no package but NumPy."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy
import torch

SAFETENSORS_TYPES = {torch.float32: "F32", torch.int64: "I64"}


def save_safetensors(state: Mapping[str, torch.Tensor], folder: Path) -> Path:
    header, data = {}, bytearray()
    for name, tensor in state.items():
        start = len(data)
        data += tensor.cpu().numpy().tobytes()
        kind = SAFETENSORS_TYPES[tensor.dtype]
        header[name] = {"dtype": kind, "shape": list(tensor.shape), "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path = folder / "weights.safetensors"
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def save_arrays(state: Mapping[str, torch.Tensor], folder: Path) -> Path:
    for name, tensor in state.items():
        numpy.save(folder / f"{name}.npy", tensor.cpu().contiguous().numpy())
    return folder
