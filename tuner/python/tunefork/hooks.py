# What a module's call does besides `forward`. Exported modules hold a copy of this file.
from collections.abc import Iterable, Sequence
from typing import Any

import torch

BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
HOOKS = ("_forward_hooks", "_forward_pre_hooks", *BACKWARD_HOOKS)


def hook_tables(layers: Iterable[torch.nn.Module], kinds: Sequence[str] = HOOKS) -> list[dict[int, Any]]:
    """Those of the layers, and the global ones."""
    shared = [getattr(torch.nn.modules.module, f"_global{kind}") for kind in kinds]
    return [getattr(layer, kind) for layer in layers for kind in kinds] + shared


def calls_only(model: torch.nn.Module, forward: Any, call: Any) -> bool:
    """Whether `call`, as the model's `__call__`, does nothing but run hooks and `forward`."""
    own = call, model._call_impl
    is_pytorchs = all(getattr(it, "__globals__", None) is vars(torch.nn.modules.module) for it in own)
    is_forward = type(model).forward is forward and "forward" not in vars(model)
    return is_pytorchs and is_forward and model._compiled_call_impl is None
