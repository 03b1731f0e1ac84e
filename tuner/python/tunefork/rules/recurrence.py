"""Recurrent layers. PyTorch would trace each step; here a layer is a product for all steps, then one operator."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from tunefork.graph import Value
from tunefork.rules.registry import Call, rule

CELLS = {"lstm": "lstm", "gru": "gru", "rnn_tanh": "tanh", "rnn_relu": "relu"}

torch.library.define(
    "tunefork::recurrent",
    "(Tensor gates, Tensor weight, Tensor? bias, Tensor hidden, Tensor? memory, str cell, bool reverse)"
    " -> (Tensor, Tensor)",
)


@torch.library.register_fake("tunefork::recurrent")
def _results(gates: Tensor, weight: Tensor, bias: Tensor | None, hidden: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return gates.new_empty(len(gates), *hidden.shape), gates.new_empty(hidden.shape)


@rule("recurrent")
def recurrent(call: Call, gates: Value, weight: Value, *settings: Any) -> list[Value]:
    options = dict(zip(("bias", "hidden", "memory", "cell", "reverse"), settings, strict=True))
    return call.graph.add_several(2 if options["memory"] else 1, "recurrent", gates, weight, options)


def _unrolled(gates: Tensor, weight: Tensor, bias: Tensor | None, hidden: Tensor, memory: Any, *rest: Any) -> Any:
    """An LSTM whose hidden units are projected."""
    (projection, is_reversed), states = rest, []
    for given in gates.unbind()[:: -1 if is_reversed else 1]:
        admit, keep, new, show = (given + linear(hidden, weight, bias)).chunk(4, 1)
        memory = keep.sigmoid() * memory + admit.sigmoid() * new.tanh()
        hidden = linear(show.sigmoid() * memory.tanh(), projection)
        states.append(hidden)
    return torch.stack(states[:: -1 if is_reversed else 1]), memory


def layers(cell: str, x: Tensor, start: Any, weights: list[Tensor], *settings: Any) -> Any:
    """As torch.lstm and its kin compute."""
    has_bias, count, dropout, is_training, both_ways, batch_first = settings
    hidden, memory = start if cell == "lstm" else (start, None)
    ways, each = 1 + both_ways, len(weights) // len(hidden)
    x, last_hidden, last_memory = x.transpose(0, 1) if batch_first else x, [], []
    for layer in range(count):
        x, outputs = torch.dropout(x, dropout, True) if layer and is_training and dropout else x, []
        for i in range(layer * ways, (layer + 1) * ways):
            own, is_reversed = weights[i * each : (i + 1) * each], i % ways == 1
            input_bias, bias = own[2:4] if has_bias else (None, None)
            given = linear(x, own[0], input_bias), own[1], bias, hidden[i], None if memory is None else memory[i]
            if each % 2:
                y, last = _unrolled(*given, own[-1], is_reversed)
            else:
                y, last = torch.ops.tunefork.recurrent(*given, cell, is_reversed)
            outputs.append(y)
            last_hidden.append(y[0 if is_reversed else -1])
            last_memory.append(last)
        x = torch.cat(outputs, 2)
    results = x.transpose(0, 1) if batch_first else x, torch.stack(last_hidden)
    return (*results, torch.stack(last_memory)) if cell == "lstm" else results
