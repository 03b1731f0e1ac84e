"""Complex tensors inside a model, as in rotary embeddings and spectra. Each is a pair of real values."""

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
    index_select embedding gather _to_copy neg add sub sum mean cumsum unfold diagonal tril triu copy slice_scatter
    select_scatter index_put constant_pad_nd where full full_like empty empty_like scalar_tensor""".split()  # noqa: SIM905
# By operator, the arguments that are complex in meaning, though they may be given as real.
_PROMOTED = {"add": (0, 1), "sub": (0, 1), "copy": (1,), "where": (1, 2), "constant_pad_nd": (2,), "full": (1,),
             "full_like": (1,), "scalar_tensor": (0,), "slice_scatter": (1,), "select_scatter": (1,),
             "index_put": (2,), "_to_copy": (0,)}  # fmt: skip


@dataclass
class Pair:
    real: Any
    imaginary: Any


def split(call: Call, x: Value) -> Pair:
    """`x` has the parts in its last dimension."""
    parts = [select(call, x, -1, i) for i in range(2)]
    parts[0].dtype = parts[1].dtype = call.dtype
    return Pair(*parts)


def _pair(call: Call, x: Any) -> Pair:
    if isinstance(x, Value):
        zeros = call.graph.expand(0, x.sizes)
        zeros.shape = x.shape
        return Pair(x, converted(call, zeros))
    return x if isinstance(x, Pair) else Pair(x.real, x.imag)


def _product(call: Call, op: str, a: Any, b: Any) -> Pair:
    """One of the two may be real."""
    add = call.graph.add
    if isinstance(a, Value):
        return Pair(*(add(op, a, it) for it in vars(_pair(call, b)).values()))
    if isinstance(b, Value | int | float):
        return Pair(add(op, a.real, b), add(op, a.imaginary, b))
    a, b = _pair(call, a), _pair(call, b)
    real = add("sub", add(op, a.real, b.real), add(op, a.imaginary, b.imaginary))
    return Pair(real, add("add", add(op, a.real, b.imaginary), add(op, a.imaginary, b.real)))


def _arithmetic(call: Call, x: Any, y: Any = None, *_: Any) -> Any:
    """None for an operator that it does not know."""
    name, add = call.name, call.graph.add

    def square(z: Pair) -> Value:
        return add("add", add("mul", z.real, z.real), add("mul", z.imaginary, z.imaginary))

    def inverse(z: Any) -> Any:
        if isinstance(z, Pair):
            size = square(z)
            return Pair(add("div", z.real, size), add("neg", add("div", z.imaginary, size)))
        return add("reciprocal", z) if isinstance(z, Value) else 1 / z

    if name in ("abs", "angle"):
        return add("sqrt", square(x)) if name == "abs" else add("atan2", x.imaginary, x.real)
    if name in ("_conj", "_conj_physical"):
        return Pair(x.real, add("neg", x.imaginary))
    if name in ("polar", "exp"):
        size, angle = (x, y) if name == "polar" else (add("exp", x.real), x.imaginary)
        return Pair(*(add("mul", size, add(it, angle)) for it in ("cos", "sin")))
    if name in ("mul", "div"):
        return _product(call, "mul", x, y if name == "mul" else inverse(y))
    if name in ("mm", "bmm"):
        return _product(call, "matmul", x, y)
    return inverse(x) if name == "reciprocal" else None


def apply(whole: Call, arguments: list[Any], named: dict[str, Any]) -> Any:
    """For an operator that takes or gives a complex tensor."""
    call, name, x = replace(whole, dtype=whole.dtype.to_real()), whole.name, arguments[0]
    graph = call.graph

    def part(value: Value) -> Value:
        value.shape, value.dtype = call.shape if value.shape is None else value.shape, value.dtype or call.dtype
        return value

    if name == "view_as_complex":
        return split(call, x)
    if name == "view_as_real":
        return graph.concat([graph.reshape(it, [*call.shape[:-1], 1]) for it in vars(x).values()], len(call.shape) - 1)
    if name == "complex":
        return Pair(*(part(graph.expand(it, call.shape)) for it in arguments))
    if found := _arithmetic(call, *arguments):
        return Pair(part(found.real), part(found.imaginary)) if isinstance(found, Pair) else found
    if name not in _LINEAR or not whole.dtype.is_complex:
        raise UncoveredError("is not covered for complex numbers")
    arguments = [_pair(call, it) if i in _PROMOTED.get(name, ()) else it for i, it in enumerate(arguments)]
    if name == "cat":
        arguments[0] = [_pair(call, it) for it in x]

    def applied(field: str) -> Value:
        given = tree_map(lambda it: getattr(it, field) if isinstance(it, Pair) else it, arguments)
        if name in ("add", "sub"):
            given = [graph.expand(it, call.shape) for it in given]
        return part(RULES[name](call, *given, **named))

    return Pair(applied("real"), applied("imaginary"))
