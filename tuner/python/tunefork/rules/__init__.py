"""ATen operators as `ref` operators. What has no rule here reaches those that do by PyTorch's decompositions."""

from tunefork.rules import elementwise, indexing, layers, recurrence, reductions, views
from tunefork.rules.registry import RULES, Call

__all__ = ["RULES", "Call", "elementwise", "indexing", "layers", "recurrence", "reductions", "views"]
