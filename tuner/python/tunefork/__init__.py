"""Makes PyTorch models faster with tuned kernels: see `optimize`. It also holds the importer that `tune` runs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunefork.optimizing import explain, optimize

__all__ = ["explain", "optimize"]


def __getattr__(name: str) -> Any:
    """The `tune` command starts in this package too, and must not wait for PyTorch to load."""
    if name not in __all__:
        raise AttributeError(f"module 'tunefork' has no attribute {name!r}")
    return getattr(importlib.import_module("tunefork.optimizing"), name)
