"""What a rule is given, and how it is declared."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from tunefork.graph import Graph


@dataclass
class Call:
    """One use of an operator. `shape` and `dtype` are those of its first result."""

    graph: Graph
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    # PyTorch's tensor, without values, for the first argument.
    first: Any = None


# A rule takes the Call, then the operator's arguments in the order of its schema, with the defaults filled in; those
# that are only keywords come by name. It returns a value or a list of them, in which None is one that it cannot give.
Rule = Callable[..., Any]
# By the operator's name without its namespace and overload.
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def declare(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return declare
