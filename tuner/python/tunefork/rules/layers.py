"""What has a better algorithm than its decomposition: products, convolutions, pooling, norms and attention."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tunefork.errors import UncoveredError
from tunefork.graph import Value
from tunefork.rules.elementwise import converted
from tunefork.rules.reductions import reduce
from tunefork.rules.registry import Call, rule

Sizes = Sequence[int]


def _each(sizes: Sizes, rank: int) -> list[int]:
    return list(sizes) * rank if len(sizes) == 1 else list(sizes)


@rule("mm bmm matmul")
def matmul(call: Call, a: Value, b: Value) -> Value:
    product = call.graph.add("matmul", a, b)
    return product if len(a.sizes) > 1 and len(b.sizes) > 1 else call.graph.reshape(product, call.shape)


@rule("addmm")
def addmm(call: Call, addend: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    add = call.graph.add
    product = add("matmul", a, b) if alpha == 1 else add("mul", add("matmul", a, b), alpha)
    return add("add", product, addend if beta == 1 else add("mul", addend, beta)) if beta else product


@rule("linear")
def linear(call: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    graph = call.graph
    if len(x.sizes) > 1 and len(weight.sizes) == 2 and (not bias or bias.sizes == weight.sizes[:1]):
        return graph.add("linear", x, weight, bias)
    rows, weight = (graph.reshape(it, [math.prod(it.sizes[:-1]), it.sizes[-1]]) for it in (x, weight))
    product = graph.reshape(graph.add("linear", rows, weight), call.shape)
    return graph.add("add", product, bias) if bias else product


@rule("linalg_solve_triangular")
def solve_triangular(call: Call, a: Value, b: Value, upper: bool, left: bool, unitriangular: bool) -> Value:
    if unitriangular:
        raise UncoveredError("is not covered with unitriangular=True")
    return call.graph.add("solve_triangular", a, b, {"upper": upper, "left": left})


@rule("convolution")
def convolution(call: Call, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    stride, padding, dilation, transposed, output_padding, groups = settings
    sizes = {"stride": stride, "padding": padding, "dilation": dilation}
    if transposed:
        sizes["output_padding"] = output_padding
    options = {name: _each(it, len(x.sizes) - 2) for name, it in sizes.items()}
    return call.graph.add("conv_transpose" if transposed else "conv", x, weight, bias, {**options, "groups": groups})


def _pool(call: Call, op: str, x: Value, sizes: dict[str, Sizes], **options: Any) -> Value:
    rank = int(call.name.partition("pool")[2][0])
    options = {**{name: _each(it, rank) for name, it in sizes.items()}, **options}
    if len(x.sizes) == rank + 2:
        return call.graph.add(op, x, options)
    return call.graph.reshape(call.graph.add(op, call.graph.reshape(x, [1, *x.sizes]), options), call.shape)


@rule("max_pool1d max_pool2d max_pool3d")
def max_pool(call: Call, x: Value, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool) -> Any:
    sizes = {"size": size, "stride": stride or size, "padding": padding, "dilation": dilation}
    return _pool(call, "max_pool", x, sizes, ceil_mode=ceil_mode)


@rule("avg_pool1d avg_pool2d avg_pool3d")
def avg_pool(call: Call, x: Value, size: Sizes, stride: Sizes, padding: Sizes, *settings: Any) -> Value:
    ceil_mode, count_padding, *divisor = settings
    if any(divisor) and ceil_mode:
        raise UncoveredError("is not covered with both a divisor_override and ceil_mode")
    sizes = {"size": size, "stride": stride or size, "padding": padding}
    mean = _pool(call, "avg_pool", x, sizes, ceil_mode=ceil_mode, count_padding=count_padding or any(divisor))
    return (
        call.graph.add("mul", mean, math.prod(_each(size, int(call.name[-2]))) / divisor[0]) if any(divisor) else mean
    )


@rule("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(call: Call, x: Value, size: Sizes) -> Value:
    if math.prod(size) == 1:
        return reduce(call, "mean", x, range(-len(size), 0))
    return _pool(call, "adaptive_avg_pool", x, {"size": size})


@rule("layer_norm")
def layer_norm(call: Call, x: Value, sizes: Sizes, weight: Value | None, bias: Value | None, *settings: Any) -> Value:
    return call.graph.add("layer_norm", x, {"weight": weight, "bias": bias, "epsilon": settings[0], "dims": len(sizes)})


@rule("rms_norm")
def rms_norm(call: Call, x: Value, sizes: Sizes, weight: Value | None, epsilon: float | None) -> Value:
    if epsilon is None:
        # For 16-bit types, PyTorch's versions differ in whose epsilon they take.
        small = torch.full((1,), 2.0**-20, dtype=call.dtype)
        is_narrow = torch.nn.functional.rms_norm(small, (1,)).item() < 2.0**-12
        epsilon = torch.finfo(call.dtype if is_narrow else torch.promote_types(call.dtype, torch.float32)).eps
    return call.graph.add("rms_norm", x, {"weight": weight, "epsilon": epsilon, "dims": len(sizes)})


@rule("group_norm")
def group_norm(call: Call, x: Value, groups: int, weight: Value | None, bias: Value | None, *settings: Any) -> Value:
    return call.graph.add("group_norm", x, {"groups": groups, "weight": weight, "bias": bias, "epsilon": settings[0]})


@rule("""_native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
      native_batch_norm""")
def batch_norm(call: Call, x: Value, weight: Value | None, bias: Value | None, *rest: Any) -> list[Value | None]:
    """Gives the result, two that only derivatives need, and the new running mean and variance."""
    graph, (*given, momentum, epsilon) = call.graph, rest
    running = [it for it in given if isinstance(it, Value)]
    is_training = given[-1] is True
    mean, variance = graph.add_several(2, "batch_statistics", x) if is_training else running
    options = {"weight": weight, "bias": bias, "mean": mean, "variance": variance, "epsilon": epsilon}
    normal = graph.add("batch_norm", x, options, shape=call.shape)
    results = [
        normal if all(it.dtype == call.dtype for it in (weight, bias, *running) if it) else converted(call, normal)
    ]
    if not is_training:
        return [*results, None, None, *running]
    count = math.prod(x.sizes) // x.sizes[1]
    shares = (momentum, momentum * count / max(count - 1, 1))
    updated = [
        graph.add("add", graph.add("mul", old, 1 - momentum), graph.add("mul", new, share))
        for old, new, share in zip(running, (mean, variance), shares, strict=False)
    ]
    return [*results, None, None, *updated]


@rule("scaled_dot_product_attention")
def attention(call: Call, q: Value, k: Value, v: Value, mask: Value | None, *settings: Any, **named: Any) -> Value:
    graph, (dropout, is_causal) = call.graph, settings
    if dropout:
        raise UncoveredError("draws random numbers for its dropout; call eval(), or set the dropout to 0")
    if mask and mask.dtype == torch.bool:
        mask = graph.add("cast", mask, "bool")
    return graph.add("attention", q, k, v, {"causal": is_causal, "scale": named.get("scale"), "mask": mask})
