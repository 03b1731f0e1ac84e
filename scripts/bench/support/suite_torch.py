"""For the suite's benchmark: gives a model odd sizes, and compares its export with PyTorch."""

import ast
import contextlib
import fcntl
import functools
import gc
import importlib.util
import os
import runpy
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from support.common import Record

# Further than this from PyTorch, an export may be no further from float64 than so many times what PyTorch is.
AGREEMENT = {"fp32": 1e-4, "tf32": 2e-3, "bf16": 1.6e-2, "fp16": 2e-3, "fp64": 1e-12}
PYTORCH_ERRORS = 4
# Where rounding alone changes an output by more, zeros would pass. The weights are then halved until it does not.
SPOILED, MOST_HALVINGS = 0.1, 10
TF32_ROUNDINGS = 1 << 13
PIECE = 1 << 26
LEAST_CHANGED_SIZE = 16

Source = dict[str, Any]


def runs_without_memory(text: str) -> bool:
    source: Source = {"__name__": "model"}
    try:
        with torch.device("meta"):
            exec(text, source)
            source["Model"](*source.get("get_init_inputs", list)())(*source["get_inputs"]())
    except Exception:
        return False
    return True


class OddSizes(ast.NodeTransformer):
    """Adds one to the chosen sizes, also where they are written as arithmetic on numbers."""

    def __init__(self, chosen: set[int]) -> None:
        self.chosen, self.seen = chosen, set[int]()

    def visit(self, node: ast.AST) -> ast.AST:
        is_number = all(isinstance(it, (ast.Constant, ast.BinOp, ast.operator)) for it in ast.walk(node))
        size = eval(ast.unparse(node)) if is_number and isinstance(node, ast.expr) else None
        if type(size) is not int or size % 2 or size < LEAST_CHANGED_SIZE:
            return self.generic_visit(node)
        self.seen.add(size)
        return ast.Constant(size + (size in self.chosen))


def with_odd_sizes(text: str) -> str:
    """A model's file with as many of its top-level sizes made odd as it still runs with. Equal sizes stay equal."""

    def changed(sizes: OddSizes) -> str:
        tree = ast.parse(text)
        tree.body = [sizes.generic_visit(it) if isinstance(it, ast.Assign) else it for it in tree.body]  # type: ignore[misc]
        return ast.unparse(tree)

    survey, chosen = OddSizes(set()), set[int]()
    changed(survey)
    for size in sorted(survey.seen, reverse=True):
        chosen |= {size} if runs_without_memory(changed(OddSizes(chosen | {size}))) else set()
    if not chosen:
        raise ValueError("none of its sizes can be made odd")
    return changed(OddSizes(chosen))


class Turn:
    """This process's hold on the GPU. Runs of `tune` take turns by the same locks."""

    def __init__(self) -> None:
        self.locks: contextlib.ExitStack | None = None

    def hold(self, is_held: bool) -> None:
        if is_held and not self.locks:
            self.locks = contextlib.ExitStack()
            # There is none yet where `tune` has not run.
            os.close(os.open("/tmp/tunefork-gpu-pytorch.lock", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o444))
            for path in sorted(Path("/tmp").glob("tunefork-gpu-*.lock")):
                fcntl.flock(self.locks.enter_context(open(path)), fcntl.LOCK_EX)  # noqa: SIM115
        elif self.locks and not is_held:
            locks, self.locks = self.locks, None
            with locks:
                torch.cuda.synchronize()
                torch.cuda.empty_cache()

    @contextlib.contextmanager
    def held(self, is_held: bool) -> Iterator[None]:
        was_held = self.locks is not None
        self.hold(is_held)
        try:
            yield
        finally:
            self.hold(was_held)


TURN = Turn()


@contextlib.contextmanager
def turn_on_gpu(needed_bytes: int) -> Iterator[None]:
    """Waits for that much free memory too. Runs of `tune` go by what they find free."""
    while True:
        with TURN.held(True):
            free_bytes, all_bytes = torch.cuda.mem_get_info()
            if free_bytes >= min(needed_bytes, 0.7 * all_bytes):
                try:
                    yield
                finally:
                    gc.collect()
                return
        time.sleep(0.2)


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def construct(source: Source, make: Callable[..., Any], device: str) -> tuple[Any, Any]:
    """The same model and inputs each time. Weights that start out constant, as a norm's do, are varied."""
    torch.manual_seed(0)
    with torch.device(device):
        model = make(*source.get("get_init_inputs", list)()).to(device)
        torch.manual_seed(1)
        for weight in model.parameters():
            if weight.is_floating_point() and weight.min() == weight.max():
                weight += torch.rand_like(weight) / 4
        return model, tree_map_only(torch.Tensor, lambda it: it.to(device), source["get_inputs"]())


def evaluate(
    source: Source, make: Callable[..., Any], device: str, halvings: int, in_float64: bool = False
) -> list[torch.Tensor]:
    model, inputs = construct(source, make, device)
    for weight in model.parameters() if halvings else ():
        weight *= 0.5**halvings if weight.is_floating_point() else 1
    if in_float64:
        model = model.double()
        inputs = tree_map_only(torch.Tensor, lambda it: it.double() if it.is_floating_point() else it, inputs)
    outputs = [it for it in tree_leaves(model(*inputs)) if isinstance(it, torch.Tensor)]
    # Small weights hide the early layers from the output, but not from their own running statistics.
    state = model.state_dict() if halvings else {}
    return outputs + [state[name] for name in sorted(state) if state[name].is_floating_point()]


def difference(outputs: Sequence[torch.Tensor], truths: Sequence[torch.Tensor]) -> float:
    """The largest relative one of any output; NaN is infinite."""
    largest = 0.0
    for output, truth in zip(outputs, truths, strict=True):
        if output.shape != truth.shape:
            return torch.inf
        pieces = zip(output.reshape(-1).split(PIECE), truth.reshape(-1).split(PIECE), strict=True)
        norms = torch.stack([torch.stack([(a.double() - b).norm(), b.double().norm()]) for a, b in pieces]).norm(dim=0)
        largest = max(largest, float((norms[0] / norms[1].clamp(min=1e-300)).nan_to_num(torch.inf, torch.inf)))
    return largest


def compare(source: Source, make_fast: Callable[..., Any], precision: str, device: str, halvings: int = 0) -> Record:
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        outputs = evaluate(source, make_fast, device, halvings)
    for warning in said:
        if "fall" in str(warning.message) and "PyTorch" in str(warning.message):
            return {"disagreement": str(warning.message)}
    allow_tf32(False)
    in_pytorch = functools.partial(evaluate, source, source["Model"], device, halvings)
    found: Record = {"difference": difference(outputs, in_pytorch())} | ({"halvings": halvings} if halvings else {})
    if found["difference"] <= AGREEMENT[precision]:
        return found
    truths = in_pytorch(in_float64=True)
    # PyTorch may leave tf32 unused in small layers, so what it would do there follows from the error in fp32.
    in_tf32 = TF32_ROUNDINGS * difference(in_pytorch(), truths) if precision == "tf32" else 0
    allow_tf32(precision == "tf32")
    ours, theirs = difference(outputs, truths), difference(in_pytorch(), truths)
    is_spoiled = max(theirs, in_tf32) > SPOILED and (halvings > 0 or SPOILED < ours < torch.inf)
    if is_spoiled and halvings < MOST_HALVINGS:
        return compare(source, make_fast, precision, device, halvings + 1)
    found |= {"error": ours, "pytorch_error": theirs}
    if is_spoiled or not ours < max(AGREEMENT[precision], PYTORCH_ERRORS * theirs):
        found["disagreement"] = f"the export is {ours:.1e} from float64, and PyTorch {theirs:.1e}"
    return found


def load_export(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"export_{len(sys.modules)}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@torch.no_grad()
def check_export(model: Path, export: Path, precision: str, needed_bytes: int) -> Record:
    source, module = runpy.run_path(str(model)), load_export(export)
    torch.backends.cudnn.benchmark = False

    def make_fast(*arguments: object) -> Any:
        fast = module.ModelNew(*arguments, precision=precision)
        torch.manual_seed(0)
        fast.load_state_dict(source["Model"](*arguments).state_dict())
        return fast

    with turn_on_gpu(needed_bytes):
        return compare(source, make_fast, precision, "cuda")
