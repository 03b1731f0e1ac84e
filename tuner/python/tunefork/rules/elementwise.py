"""Operators on each element, and those that make a tensor from nothing."""

import math
from typing import Any

import torch

from tunefork.errors import UncoveredError
from tunefork.graph import TYPES, Value
from tunefork.rules.registry import Call, rule

Operand = Value | float
_LOGICAL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor",
            "bitwise_not": "logical_not"}  # fmt: skip
_RENAMED = {"floor_divide": "floor_div", "true_divide": "div"}


def number(value: Any) -> Any:
    if isinstance(value, complex):
        raise UncoveredError("is given a complex number")
    return int(value) if isinstance(value, bool) else value


def converted(call: Call, x: Value) -> Value:
    """In the type of the call's result."""
    if x.dtype == call.dtype:
        return x
    add = call.graph.add
    result = add("cast", x, TYPES[call.dtype], shape=x.shape)
    if not call.dtype.is_floating_point or call.dtype.itemsize > 1:
        return result
    # A graph's cast to 8 bits saturates. Whether PyTorch's does depends on the type and the version.
    kind, beyond = torch.finfo(call.dtype), torch.tensor(1e9).to(call.dtype).item()
    if math.isfinite(beyond):
        return result
    halfway = kind.max + 2 ** math.floor(math.log2(kind.max)) * kind.eps / 2
    overflows = add("ge" if math.isinf(beyond) else "gt", add("abs", x), halfway)
    return add("where", overflows, add("mul", result, beyond), result, shape=x.shape)


def _wrapped(call: Call, x: Value) -> Value:
    """Sums and products of narrow integers overflow in everyday use, as in the difference of two images."""
    if call.dtype == torch.bool:
        return call.graph.add("ne", x, 0)
    if call.dtype.is_floating_point or call.dtype.itemsize > 2:
        return x
    least, add = torch.iinfo(call.dtype).min, call.graph.add
    wide = add("remainder", add("sub", x, least), 1 << 8 * call.dtype.itemsize)
    return add("cast", add("add", wide, least), TYPES[call.dtype])


def _arithmetic(call: Call, op: str, *operands: Any) -> Value:
    if call.dtype in (torch.int8, torch.uint8, torch.int16):
        operands = tuple(call.graph.add("cast", it, "i64") if isinstance(it, Value) else it for it in operands)
    return _wrapped(call, call.graph.add(op, *map(number, operands)))


@rule("""abs exp log sqrt rsqrt tanh sigmoid erf relu sin cos tan asin acos atan sinh cosh exp2 log2 log1p expm1 erfc
      floor ceil trunc sign reciprocal isnan isinf logical_not silu maximum minimum pow atan2 fmod remainder
      floor_divide true_divide eq ne lt le gt ge logical_and logical_or logical_xor""")
def same(call: Call, *operands: Any) -> Value:
    return call.graph.add(_RENAMED.get(call.name, call.name), *map(number, operands))


@rule("mul neg")
def product(call: Call, *operands: Any) -> Value:
    return _arithmetic(call, call.name, *operands)


@rule("add sub")
def add(call: Call, a: Operand, b: Operand, alpha: float = 1) -> Value:
    if alpha != 1:
        b = call.graph.add("mul", b, alpha) if isinstance(b, Value) else b * alpha
    return _arithmetic(call, call.name, a, b)


@rule("div")
def div(call: Call, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    quotient = call.graph.add("floor_div" if rounding_mode == "floor" else "div", number(a), number(b))
    if rounding_mode == "trunc":
        # Exact, where a quotient of large integers in floating point is not.
        whole = call.graph.add("sub", a, call.graph.add("fmod", a, b))
        return (
            call.graph.add("trunc", quotient) if call.dtype.is_floating_point else call.graph.add("floor_div", whole, b)
        )
    return quotient


@rule(" ".join(_LOGICAL))
def bitwise(call: Call, *operands: Any) -> Value:
    add = call.graph.add
    if call.dtype == torch.bool:
        return add(_LOGICAL[call.name], *map(number, operands))
    if call.name == "bitwise_not":
        return _arithmetic(call, "sub", -1, *operands)
    x, mask = operands
    lowest = mask & -mask if isinstance(mask, int) and mask > 0 else 0
    if call.name == "bitwise_and" and lowest and not mask & (mask + lowest):
        field = add("remainder", x, mask + lowest)
        return add("sub", field, add("remainder", x, lowest)) if lowest > 1 else field
    if call.dtype.itemsize > 4:
        raise UncoveredError("is covered for 64 bits only as an `and` with a number whose ones are neighbours")
    width, is_signed, total = 8 * call.dtype.itemsize, call.dtype.is_signed, None
    for place in range(width):
        bits = [add("remainder", add("floor_div", it, 1 << place), 2) for it in map(number, operands)]
        term = add(
            "mul", add(_LOGICAL[call.name], *bits), -(1 << place) if is_signed and place == width - 1 else 1 << place
        )
        total = add("add", total, term) if total else term
    return add("cast", total, TYPES[call.dtype])


@rule("__lshift__ __rshift__ bitwise_left_shift bitwise_right_shift")
def shift(call: Call, x: Operand, count: Operand) -> Value:
    add = call.graph.add
    factor = add("round", add("exp2", count)) if isinstance(count, Value) else 2.0**count
    if call.name in ("__rshift__", "bitwise_right_shift"):
        return add("floor_div", x, factor)
    shifted, span = add("mul", x, factor), 2.0 ** (8 * call.dtype.itemsize)
    # Without the bits that fall off the top. Each step is exact, as the factors are powers of two.
    turns = add("floor", add("add", add("div", shifted, span), 0.5 if call.dtype.is_signed else 0))
    return add("cast", add("sub", shifted, add("mul", turns, span)), TYPES[call.dtype])


@rule("round")
def round_(call: Call, x: Value, decimals: int = 0) -> Value:
    add = call.graph.add
    return add("div", add("round", add("mul", x, 10.0**decimals)), 10.0**decimals) if decimals else add("round", x)


@rule("log10")
def log10(call: Call, x: Value) -> Value:
    return call.graph.add("mul", call.graph.add("log", x), 1 / math.log(10))


@rule("asinh acosh atanh")
def inverse_hyperbolic(call: Call, x: Value) -> Value:
    """In forms that keep their digits where the result is near zero."""
    add = call.graph.add
    if call.name == "atanh":
        return add("mul", add("sub", add("log1p", x), add("log1p", add("neg", x))), 0.5)
    if call.name == "acosh":
        excess = add("sub", x, 1)
        return add("log1p", add("add", excess, add("mul", add("sqrt", excess), add("sqrt", add("add", x, 1)))))
    square = add("mul", x, x)
    rest = add("div", square, add("add", add("sqrt", add("add", square, 1)), 1))
    return add("mul", add("sign", x), add("log1p", add("add", add("abs", x), rest)))


@rule("gelu")
def gelu(call: Call, x: Value, approximate: str) -> Value:
    return call.graph.add("gelu_tanh" if approximate == "tanh" else "gelu", x)


@rule("softplus")
def softplus(call: Call, x: Value, beta: float, threshold: float) -> Value:
    add = call.graph.add
    scaled = x if beta == 1 else add("mul", x, beta)
    smooth = add("softplus", scaled)
    return add("where", add("gt", scaled, threshold), x, smooth if beta == 1 else add("div", smooth, beta))


@rule("mish")
def mish(call: Call, x: Value) -> Value:
    return call.graph.add("mul", x, call.graph.add("tanh", call.graph.add("softplus", x)))


@rule("leaky_relu")
def leaky_relu(call: Call, x: Value, slope: float) -> Value:
    return call.graph.add("where", call.graph.add("gt", x, 0), x, call.graph.add("mul", x, slope))


@rule("elu")
def elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    add = call.graph.add
    below = add("mul", add("expm1", x if input_scale == 1 else add("mul", x, input_scale)), alpha * scale)
    return add("where", add("gt", x, 0), x if scale == 1 else add("mul", x, scale), below)


@rule("clamp hardtanh")
def clamp(call: Call, x: Value, low: Operand | None, high: Operand | None) -> Value:
    return call.graph.add("clamp", x, low, high)


@rule("where")
def where(call: Call, condition: Value, a: Operand, b: Operand) -> Value:
    return call.graph.add("where", condition, number(a), number(b))


@rule("masked_fill")
def masked_fill(call: Call, x: Value, mask: Value, value: Operand) -> Value:
    return call.graph.add("where", mask, _held(call, value), x)


@rule("_to_copy convert_element_type")
def to(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return converted(call, x)


@rule("copy")
def copy(call: Call, _: Value, source: Operand, *__: Any) -> Value:
    return call.graph.expand(_held(call, source), call.shape)


def _held(call: Call, value: Operand) -> Operand:
    """As an element of the result."""
    if isinstance(value, Value):
        return converted(call, value)
    return value if call.dtype.is_floating_point else int(bool(value) if call.dtype == torch.bool else value)


def filled(call: Call, value: Operand) -> Value:
    full = call.graph.expand(_held(call, number(value)), call.shape)
    return full if isinstance(value, Value) else converted(call, full)


@rule("full full_like fill")
def full(call: Call, _: Any, value: Operand, **__: Any) -> Value:
    return filled(call, value)


@rule("scalar_tensor")
def scalar_tensor(call: Call, value: float, **_: Any) -> Value:
    return filled(call, value)


@rule("empty empty_strided empty_permuted empty_like")
def empty(call: Call, *_: Any, **__: Any) -> Value:
    return filled(call, 0)


@rule("arange")
def arange(call: Call, *limits: float, **_: Any) -> Value:
    start, step = limits[0] if len(limits) > 1 else 0, limits[2] if len(limits) > 2 else 1
    return converted(call, call.graph.add("arange", call.shape[0], start, step, shape=call.shape))


@rule("iota")
def iota(call: Call, count: int, start: int, step: int, **_: Any) -> Value:
    return converted(call, call.graph.add("arange", count, start, step, shape=call.shape))
