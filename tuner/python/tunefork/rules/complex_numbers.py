"""Complex tensors inside a model, as in rotary embeddings. Each is a pair of real values."""

from dataclasses import dataclass, replace
from typing import Any

from torch.utils._pytree import tree_map

from tunefork.errors import UncoveredError
from tunefork.graph import Value
from tunefork.rules.elementwise import converted
from tunefork.rules.registry import RULES, Call
from tunefork.rules.views import select

# These do the same to both parts.
_LINEAR = """clone alias detach view _unsafe_view squeeze unsqueeze permute expand slice select cat flip repeat index
    index_select embedding gather _to_copy neg add sub sum mean""".split()  # noqa: SIM905


@dataclass
class Pair:
    real: Any
    imaginary: Any


def split(call: Call, x: Value) -> Pair:
    """`x` has the parts in its last dimension."""
    parts = [select(call, x, -1, i) for i in range(2)]
    parts[0].dtype = parts[1].dtype = call.dtype
    return Pair(*parts)


def _pair(x: Any) -> Pair:
    return x if isinstance(x, Pair) else Pair(x, 0) if isinstance(x, Value) else Pair(x.real, x.imag)


def apply(whole: Call, arguments: list[Any], named: dict[str, Any]) -> Any:
    """For an operator that takes or gives a complex tensor."""
    call, name, x = replace(whole, dtype=whole.dtype.to_real()), whole.name, arguments[0]
    graph, add = call.graph, call.graph.add

    def part(value: Value) -> Value:
        value.shape, value.dtype = call.shape if value.shape is None else value.shape, value.dtype or call.dtype
        return value

    if name == "view_as_complex":
        return split(call, x)
    if name == "view_as_real":
        return graph.concat([graph.reshape(it, [*call.shape[:-1], 1]) for it in vars(x).values()], len(call.shape) - 1)
    if name == "abs":
        return add("sqrt", add("add", add("mul", x.real, x.real), add("mul", x.imaginary, x.imaginary)))
    if name == "complex":
        return Pair(*(part(graph.expand(it, call.shape)) for it in arguments))
    if name in ("_conj", "_conj_physical"):
        return Pair(x.real, part(add("neg", x.imaginary)))
    if name in ("polar", "exp"):
        size, angle = arguments if name == "polar" else (add("exp", x.real), x.imaginary)
        return Pair(*(part(add("mul", size, add(it, angle))) for it in ("cos", "sin")))
    if name == "mul":
        a, b = map(_pair, arguments)
        real = add("sub", add("mul", a.real, b.real), add("mul", a.imaginary, b.imaginary))
        return Pair(part(real), part(add("add", add("mul", a.real, b.imaginary), add("mul", a.imaginary, b.real))))
    if name == "_to_copy" and isinstance(x, Value):
        return Pair(part(converted(call, x)), part(graph.expand(0, call.shape)))
    if name in ("add", "sub"):
        arguments = list(map(_pair, arguments))
    is_mixed = name == "cat" and not all(isinstance(it, Pair) for it in x)
    if name not in _LINEAR or not whole.dtype.is_complex or is_mixed or isinstance(arguments[0], Value):
        raise UncoveredError("is not covered for complex numbers")

    def applied(field: str) -> Value:
        given = tree_map(lambda it: getattr(it, field) if isinstance(it, Pair) else it, arguments)
        if name in ("add", "sub"):
            given = [graph.expand(it, call.shape) for it in given]
        return part(RULES[name](call, *given, **named))

    return Pair(applied("real"), applied("imaginary"))
