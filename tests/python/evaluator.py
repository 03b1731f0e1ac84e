"""Evaluates a graph file in float64 by what docs/references.md says, to compare it with the model that it came from."""

import json
import math
import runpy

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map_only


def reduction(function):
    return lambda x, dim: function(x, dim - 1, keepdim=True)


def cast(x, kind):
    if kind.startswith("f8"):
        narrow = torch.float8_e4m3fn if kind == "f8e4m3" else torch.float8_e5m2
        return x.clamp(torch.finfo(narrow).min, torch.finfo(narrow).max).to(narrow).double()
    return x != 0 if kind == "bool" else x if "f" in kind else x.trunc()


def positions(x, dim, index):
    return (index + (index < 0) * x.shape[dim - 1]).long().clamp(0, x.shape[dim - 1] - 1)


def scatter(function):
    return lambda x, dim, index, source: function(x, dim - 1, positions(x, dim, index), source.expand(index.shape))


def windowed(name):
    def run(x, *rest):
        *operands, options = rest
        names = {"size": "output_size" if "adaptive" in name else "kernel_size", "count_padding": "count_include_pad"}
        function = getattr(F, f"{name}{x.dim() - 2}d")
        return function(x, *operands, **{names.get(key, key): it for key, it in options.items()})

    return run


def norm(x, options, groups, centres, along):
    rows = x.reshape(groups, -1)
    rows = rows - centres * rows.mean(1, keepdim=True)
    y = (rows * (rows.square().mean(1, keepdim=True) + options["epsilon"]).rsqrt()).view(x.shape)
    return affine(y, options, along)


def affine(y, options, along):
    return y * along(options.get("weight", torch.ones(1))) + along(options.get("bias", torch.zeros(1)))


def channels(x):
    return lambda vector: vector.view(-1, *[1] * (x.dim() - 2))


def batch_norm(x, options):
    along = channels(x)
    return affine(
        (x - along(options["mean"])) * along(options["variance"] + options["epsilon"]).rsqrt(), options, along
    )


def attention(q, k, v, options):
    k, v = (
        it.repeat_interleave(max(1, q.shape[-3] // it.shape[-3]), -3) if min(q.dim(), it.dim()) > 2 else it
        for it in (k, v)
    )
    scores, mask = q @ k.mT * options.get("scale", q.shape[-1] ** -0.5), options.get("mask", torch.zeros(1))
    scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if options["causal"]:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).tril() == 0, -math.inf)
    return scores.softmax(-1).nan_to_num() @ v


def recurrent(gates, weight, options):
    h, c, cell, states = options["hidden"], options.get("memory"), options["cell"], {}
    for step in range(len(gates))[:: -1 if options["reverse"] else 1]:
        given, own = gates[step], F.linear(h, weight, options.get("bias"))
        parts = (given + own).split(h.shape[1], 1)
        if cell == "lstm":
            c = parts[1].sigmoid() * c + parts[0].sigmoid() * parts[2].tanh()
            h = parts[3].sigmoid() * c.tanh()
        elif cell == "gru":
            h = (given.chunk(3, 1)[2] + parts[0].sigmoid() * own.chunk(3, 1)[2]).tanh().lerp(h, parts[1].sigmoid())
        else:
            h = getattr(torch, cell)(parts[0])
        states[step] = h
    y = torch.stack([states[step] for step in sorted(states)])
    return (y, c) if cell == "lstm" else y


def topk(x, count, dim, options):
    return tuple(it.narrow(dim - 1, 0, count) for it in x.sort(dim=dim - 1, descending=options["largest"], stable=True))


def leading(x, options):
    return math.prod(x.shape[: -options["dims"]])


# Each with the positions of its arguments that are operands, and so may be numbers. The rest are PyTorch's own.
OPERATORS = {
    "floor_div": (lambda a, b: (a / b).floor(), 0, 1),
    "where": (lambda condition, a, b: torch.where(condition != 0, a, b), 0, 1, 2),
    "clamp": (lambda x, low=None, high=None: x.clamp(low, high), 0, 1, 2),
    "cast": (cast, 0),
    "gelu_tanh": (lambda x: F.gelu(x, approximate="tanh"), 0),
    "softplus": (lambda x: F.softplus(x, threshold=50), 0),
    "arange": (lambda count, start=0, step=1: start + step * torch.arange(count).double(),),
    "full": (lambda x, *sizes: x.expand(sizes), 0),
    "expand": (lambda x, *sizes: x.expand(sizes), 0),
    "reshape": (lambda x, *sizes: x.reshape(sizes), 0),
    "permute": (lambda x, *dims: x.permute([dim - 1 for dim in dims]), 0),
    "slice": (lambda x, dim, start, count, step=1: x.index_select(dim - 1, start + step * torch.arange(count)), 0),
    "flip": (lambda x, dim: x.flip(dim - 1), 0),
    "concat": (lambda parts, dim: torch.cat(parts, dim - 1),),
    "pad": (lambda x, dim, *ends: F.pad(x, (0, 0) * (x.dim() - dim) + ends[:2], value=ends[2]), 0),
    "diagonal": (lambda x: x.diagonal(0, -2, -1), 0),
    "var": (lambda x, dim, correction: x.var(dim - 1, correction=correction, keepdim=True), 0),
    "gather": (lambda x, dim, index: x.gather(dim - 1, positions(x, dim, index)), 0, 2),
    "index_select": (lambda x, dim, index: x[(*[slice(None)] * (dim - 1), positions(x, dim, index))], 0, 2),
    "scatter": (scatter(torch.scatter), 0, 2, 3),
    "scatter_add": (scatter(torch.scatter_add), 0, 2, 3),
    "scatter_max": (scatter(lambda *given: torch.scatter_reduce(*given, "amax")), 0, 2, 3),
    "solve_triangular": (lambda a, b, options: torch.linalg.solve_triangular(a, b, **options), 0, 1),
    "layer_norm": (lambda x, options: norm(x, options, leading(x, options), True, torch.clone), 0),
    "rms_norm": (lambda x, options: norm(x, options, leading(x, options), False, torch.clone), 0),
    "group_norm": (lambda x, options: norm(x, options, len(x) * options["groups"], True, channels(x)), 0),
    "batch_statistics": (lambda x: torch.var_mean(x.transpose(0, 1).flatten(1), 1, correction=0)[::-1], 0),
    **{it.__name__: (it, 0) for it in (batch_norm, attention, recurrent, topk, torch.tril, torch.triu)},
    **{name: (windowed(name), 0) for name in ("conv", "conv_transpose", "max_pool", "avg_pool", "adaptive_avg_pool")},
    **{name: (reduction(getattr(torch, name)), 0) for name in ("sum", "mean", "prod", "logsumexp", "argmax", "argmin")},
    **{name: (reduction(getattr(torch, "a" + name)), 0) for name in ("max", "min")},
    **{
        name: (lambda x, dim, name=name: getattr(x, name)(dim - 1), 0)
        for name in ("cumsum", "cumprod", "softmax", "log_softmax")
    },
}


def evaluate(graph, inputs):
    values = {f"@{name}": it.detach().double() for name, it in inputs.items()}

    def decoded(item):
        if isinstance(item, dict):
            return {key: decoded(it) for key, it in item.items()}
        if isinstance(item, list):
            return [decoded(it) for it in item]
        return float(item) if item in ("inf", "-inf") else values.get(item, item)

    for node in graph["nodes"]:
        op, arguments = node["op"], decoded(node["args"])
        function, *operands = OPERATORS.get(op) or (getattr(torch, op, None) or getattr(F, op), 0, 1, 2)
        for i in operands:
            if i < len(arguments) and arguments[i] is not None:
                arguments[i] = torch.atleast_1d(torch.as_tensor(arguments[i], dtype=torch.float64))
        results = function(*arguments)
        for name, result in zip(node["results"], results if isinstance(results, tuple) else [results], strict=True):
            values[name] = torch.atleast_1d(result if result.dtype == torch.bool else result.double())
    return {it["name"]: values[it["value"]].double().reshape(it["shape"]) for it in graph["outputs"]}


def widened(tensor):
    return tensor.to(
        torch.cdouble if tensor.is_complex() else torch.double if tensor.is_floating_point() else None, copy=True
    )


@torch.no_grad()
def pytorch_values(folder):
    """The inputs and answers of the model that was imported as `model`, with its weights away from the initial ones."""
    binding = runpy.run_path(str(folder / "torch_models/model.py"))
    source = binding["_original"]
    torch.manual_seed(1)
    model, arguments = binding["Model"](*getattr(source, "get_init_inputs", list)()), source.get_inputs()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.unique().numel() == 1:
            tensor += torch.rand(tensor.shape) / max(4, tensor.numel() // len(torch.atleast_1d(tensor)))
    inputs = {name: it.clone() for name, it in (model.bind_weights() | model.bind(*arguments)[0]).items()}
    arguments = tree_map_only(torch.Tensor, widened, arguments)
    for layer in model.double().modules():
        layer._parameters.update(
            {name: widened(it) for name, it in layer.named_parameters("", False) if it.is_complex()}
        )
        vars(layer).update({name: widened(it) for name, it in vars(layer).items() if torch.is_tensor(it)})
    torch.set_default_dtype(torch.float64)
    try:
        returned = tree_leaves(model(*arguments))
    finally:
        torch.set_default_dtype(torch.float32)
    answers = {"output" if len(returned) == 1 else f"output_{i}": it for i, it in enumerate(returned)}
    for name in binding["_CHANGED"]:
        position = binding["_POSITIONS"].get(name)
        answers[name] = binding["_member"](model, name) if position is None else tree_leaves(arguments)[position]
    answers |= {name: answers[name].movedim(1, -1) for name in binding["_CHANNELS_LAST"] if name in answers}
    return inputs, {name: it for name, it in answers.items() if torch.is_tensor(it) and it.numel()}


def disagreement(folder):
    """The greatest error of an output's element, relative to the output's greatest."""
    inputs, answers = pytorch_values(folder)
    found, errors = evaluate(json.loads((folder / "model.graph.json").read_text()), inputs), []
    assert sorted(found) == sorted(answers)
    for name, answer in answers.items():
        wanted, got = answer.double().flatten(), found[name].flatten()
        same = (got == wanted) | (got.isnan() & wanted.isnan())
        error = torch.where(same, 0, got - wanted).abs().nan_to_num(math.inf).max()
        errors.append(float(error / wanted.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-6)))
    return max(errors)
