"""Masks of attention that depend on no tensor. Under a tracer, transformers spells out even those that hide nothing."""

import math
from typing import Any

import torch
from torch.fx import Node, map_arg

# For the mask and all that it is computed from.
_MOST_BYTES = 1 << 30


def _value(mask: Node) -> torch.Tensor | None:
    needed, waiting = set(), [mask]
    while waiting:
        node = waiting.pop()
        if not isinstance(node.target, torch._ops.OpOverload) or torch.Tag.nondeterministic_seeded in node.target.tags:
            return None
        waiting += [it for it in node.all_input_nodes if it not in needed]
        needed.add(node)
    results = [it.meta.get("val") for it in needed if not it.target.is_view]
    if not all(torch.is_tensor(it) and isinstance(it.numel(), int) for it in results):
        return None
    if sum(it.numel() * it.itemsize for it in results) > _MOST_BYTES:
        return None
    values: dict[Node, Any] = {}
    for node in sorted(needed):
        values[node] = node.target(*map_arg(node.args, values.get), **map_arg(node.kwargs, values.get))
    return values[mask]


def _causality(mask: Node, scores: tuple[int, int]) -> bool | None:
    """The `is_causal` that has the same effect, if one has."""
    value = _value(mask)
    if value is None or (value.dtype != torch.bool and not bool(((value == 0) | (value == -math.inf)).all())):
        return None
    seen = value if value.dtype == torch.bool else value == 0
    if bool(seen.all()):
        return False
    return bool((seen == torch.ones(scores, dtype=torch.bool).tril()).all()) or None


def drop_idle_masks(graph: torch.fx.Graph) -> None:
    """Kernels are faster without a mask, or with `is_causal`, than with one that says the same."""
    known: dict[Any, bool | None] = {}
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.scaled_dot_product_attention.default):
        given: list[Any] = [*node.args, *[None, 0.0, False][len(node.args) - 3 :]]
        queries, keys, values, mask, dropout, is_causal = given
        if mask is None or is_causal:
            continue
        key = mask, (queries.meta["val"].shape[-2], keys.meta["val"].shape[-2])
        known[key] = known[key] if key in known else _causality(*key)
        if known[key] is not None:
            node.args = queries, keys, values, None, dropout, known[key]
