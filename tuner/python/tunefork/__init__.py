"""Makes PyTorch models faster with tuned kernels: see `optimize`. It also holds the importer that `tune` runs."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunefork.optimizing import explain, optimize

__all__ = ["explain", "optimize"]


def __getattr__(name: str) -> Any:
    """The `tune` command starts in this package too, and must not wait for PyTorch to load."""
    if name not in __all__:
        raise AttributeError(f"module 'tunefork' has no attribute {name!r}")
    return getattr(importlib.import_module("tunefork.optimizing"), name)


def _offer_back_end() -> None:
    """torch.compile finds the back end of an installed package by itself, but not that of one on sys.path."""
    from importlib import metadata

    if not metadata.entry_points(group="torch_dynamo_backends", name="tunefork"):
        from torch._dynamo import register_backend

        register_backend(importlib.import_module("tunefork.backend").compile_graph, "tunefork")


if "torch" in sys.modules:
    _offer_back_end()
