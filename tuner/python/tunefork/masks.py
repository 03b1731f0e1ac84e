"""Masks that are computed from no tensor, such as a diagonal or a causal one. They are known while importing."""

import math
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental import proxy_tensor
from torch.utils._python_dispatch import _disable_current_modes

# For the mask and all that it is computed from.
_MOST_BYTES = 1 << 30


def _changes_operand(node: Node) -> bool:
    """In place, perhaps through views, as it can until the graph is made functional."""
    op = node.target
    if isinstance(op, torch._ops.OpOverload) and not op.is_view:
        return op._schema.is_mutable
    return any(map(_changes_operand, node.users))


def _value(mask: Node) -> torch.Tensor | None:
    needed, waiting = set(), [mask]
    while waiting:
        node = waiting.pop()
        if not isinstance(node.target, torch._ops.OpOverload) or torch.Tag.nondeterministic_seeded in node.target.tags:
            return None
        waiting += [it for it in node.all_input_nodes if it not in needed]
        needed.add(node)
    if any(_changes_operand(user) for it in needed for user in it.users if user not in needed):
        return None
    results = [it.meta.get("val") for it in needed if not it.target.is_view]
    if not all(torch.is_tensor(it) and isinstance(it.numel(), int) for it in results):
        return None
    if sum(it.numel() * it.itemsize for it in results) > _MOST_BYTES:
        return None
    values: dict[Node, Any] = {}
    for node in sorted(needed):
        values[node] = node.target(*map_arg(node.args, values.get), **map_arg(node.kwargs, values.get))
    return values[mask]


def selection(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor | None:
    """`x[mask]` while it is traced, if the number of its elements is known."""
    tracer = proxy_tensor.get_proxy_mode().tracer
    slot = proxy_tensor.get_proxy_slot(mask, tracer, None)
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        value = slot and _value(slot.proxy.node)
        count = 0 if value is None else int(value.sum())
    if not count or x.shape[: mask.dim()] != mask.shape:
        return None
    kept = mask.flatten()
    places = torch.where(kept, kept.cumsum(0) - 1, count)
    sources = places.new_zeros(count + 1).scatter(0, places, torch.arange(len(kept)))
    return x.flatten(0, mask.dim() - 1).index_select(0, sources[:count])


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
    """Attention is faster without a mask, or with `is_causal`. Under a tracer, transformers spells out even those."""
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
