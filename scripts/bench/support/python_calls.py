"""One runner of optimize.py on one model, in a process of its own. Its argument is the job, as JSON."""

import copy
import importlib.util
import json
import os
import re
import runpy
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = "cuda"
ROUNDS, ROUND_S = 9, 0.01
# By task and shape: the constructor's arguments, and the input's sizes.
SHIPPED = {
    "gemm_gelu-small": ((1024, 512), (128, 1024)),
    "gemm_gelu-large": ((8192, 8192), (2048, 8192)),
    "lenet5-small": ((10,), (1, 1, 32, 32)),
    "lenet5-large": ((20,), (4096, 1, 32, 32)),
    "densenet201-large": ((32, 10), (10, 3, 224, 224)),
}
Call = Callable[[], Any]
# A runner yields what it has learned in getting ready, and then, once the GPU is its own, its times.
Figures = Iterator[dict[str, Any]]


def round_s(call: Call, count: int, waits: bool) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    if waits:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def wall_us(call: Call) -> float:
    """The GPU then rests as long as it worked. Otherwise one runner's work would lower the clocks of the next."""
    # A round's one wait for the GPU must not count for much.
    count = max(5, round(ROUND_S / round_s(call, 2, True)))
    spans_s = [round_s(call, count, True) for _ in range(ROUNDS)]
    time.sleep(count * sum(spans_s))
    return 1e6 * statistics.median(spans_s)


def host_us(call: Call) -> float:
    """Few enough calls that the driver's queue does not fill."""
    count = min(20, max(3, round(ROUND_S / round_s(call, 2, True))))
    return 1e6 * statistics.median(round_s(call, count, False) for _ in range(ROUNDS))


def events_us(call: Call) -> float:
    spans_ms: list[float] = []
    while len(spans_ms) < 5 or (len(spans_ms) < 50 and sum(spans_ms) < 100):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda.synchronize()
        start.record()
        call()
        end.record()
        torch.cuda.synchronize()
        spans_ms.append(start.elapsed_time(end))
    return 1e3 * statistics.median(spans_ms)


def captured(call: Call) -> Call | None:
    """Its replay as a CUDA graph, if it can be captured."""
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.no_grad(), torch.cuda.graph(graph):
            call()
    except RuntimeError:
        return None
    return graph.replay


def relative_error(found: Any, wanted: Any) -> float:
    pairs = [
        (a.double(), b.double()) for a, b in zip(*map(tree_leaves, (found, wanted)), strict=True) if torch.is_tensor(a)
    ]
    return max(float(torch.dist(a, b) / b.norm().clamp(min=1e-300)) for a, b in pairs)


def read_model(path: str) -> tuple[Any, list[Any], list[Any]]:
    """Its class, the constructor's arguments and forward's."""
    source = runpy.run_path(path)
    inputs = tree_map_only(torch.Tensor, lambda it: it.to(DEVICE), source["get_inputs"]())
    return source["Model"], source.get("get_init_inputs", list)(), inputs


def built(kind: Any, settings: list[Any]) -> torch.nn.Module:
    """Drawing a billion weights takes the processor half a minute."""
    with torch.device(DEVICE):
        return kind(*settings).to(DEVICE)


def in_pytorch(job: dict[str, Any]) -> Figures:
    kind, settings, inputs = read_model(job["model"])
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    if job["precision"]:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job["precision"] != "fp32"
    model = built(kind, settings)
    compiled = torch.compile(model)
    calls: dict[str, Call] = {"eager": lambda: model(*inputs), "compiled": lambda: compiled(*inputs)}
    for call in (*calls.values(), *calls.values()):
        call()
    replays = {name: captured(call) for name, call in calls.items()}
    yield {}
    yield {f"{name}_us": wall_us(call) for name, call in calls.items()}
    yield {f"{name}_graph_us": replay and wall_us(replay) for name, replay in replays.items()}


def in_tunefork(job: dict[str, Any]) -> Figures:
    import tunefork

    kind, settings, inputs = read_model(job["model"])
    torch.set_grad_enabled(False)
    model = built(kind, settings)
    plain, start = copy.deepcopy(model), time.perf_counter()
    fast = tunefork.optimize(model, inputs, job["precision"], job["time"])
    tuning_s = time.perf_counter() - start
    # The last of these calls is a replay.
    errors = [relative_error(fast(*copy.deepcopy(inputs)), plain(*copy.deepcopy(inputs))) for _ in range(3)]

    def call() -> Any:
        return fast(*inputs)

    with torch.set_grad_enabled(job["with_gradients"]):
        for _ in range(4):
            call()
    yield {"tuning_s": tuning_s, "error": max(errors)}
    yield {"tunefork_us": wall_us(call), "host_us": host_us(call)}
    if job["with_gradients"]:
        yield {"host_with_gradients_us": torch.enable_grad()(host_us)(call)}
    account = tunefork.explain(fast)
    yield {"account": account, "is_left_to_pytorch": bool(re.search("PyTorch (runs the whole|took some)", account))}


def exported(job: dict[str, Any]) -> Any:
    path, task = Path(job["result"]).with_suffix(".py"), job["model"].partition("-")[0]
    chosen = ["--precision", job["precision"]] if job["precision"] else []
    if job["model"] in SHIPPED:
        source = ["--space", task, "--from", str(Path(__file__).resolve().parents[3] / "reports")]
    else:
        source = ["--space", job["model"], "--from", str(path.with_suffix(""))]
    if not path.exists():
        if job["model"] not in SHIPPED:
            search = ["--space", job["model"], "--gpu", "0", "--time", job["time"], "--out", source[-1]]
            os.environ.setdefault("TUNEFORK_PYTHON", sys.executable)
            subprocess.run([job["tune"], *search, "--no-baseline", *chosen], stdout=sys.stderr, check=True)
        subprocess.run([job["tune"], "export", *source, *chosen, "--format", "torch", "-o", path], check=True)
    specification = importlib.util.spec_from_file_location("exported", path)
    assert specification and specification.loader
    module = sys.modules["exported"] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def in_model_new(job: dict[str, Any]) -> Figures:
    module = exported(job)
    if job["model"] in SHIPPED:
        given, sizes = SHIPPED[job["model"]]
        kind, settings, inputs = module.Model, list(given), [torch.randn(sizes, device=DEVICE)]
    else:
        kind, settings, inputs = read_model(job["model"])
    warnings.filterwarnings("error", "ModelNew")
    plain = kind(*settings).to(DEVICE)
    model = module.ModelNew(*settings, precision=job["precision"] or module.DEFAULT_PRECISION).to(DEVICE)
    model.load_state_dict(plain.state_dict())
    # Its task is inference, with the running statistics.
    if job["model"].startswith("densenet201"):
        plain, model = plain.eval(), model.eval()
    with torch.no_grad():
        errors = [relative_error(model(*copy.deepcopy(inputs)), plain(*copy.deepcopy(inputs))) for _ in range(3)]

    def call() -> Any:
        return model(*inputs)

    replay = captured(call)
    yield {"error": max(errors)}
    yield {"pytorch_us": events_us(lambda: plain(*inputs)), "loop_us": events_us(call)}
    yield {"new_host_with_gradients_us": host_us(call), "new_host_us": torch.no_grad()(host_us)(call)}
    yield {"graph_us": replay and events_us(replay)}


def main() -> None:
    job = json.loads(sys.argv[1])
    # Whatever the model prints must not pass for an answer.
    channel = os.dup(1)
    os.dup2(2, 1)
    torch.manual_seed(0)
    figures = {"pytorch": in_pytorch, "tunefork": in_tunefork, "model_new": in_model_new}[job["runner"]](job)
    row = next(figures)
    torch.cuda.synchronize()
    os.write(channel, b"\n")
    if sys.stdin.readline():
        for more in figures:
            row |= more
        Path(job["result"]).write_text(json.dumps(row))
        os.write(channel, b"\n")
        sys.stdin.read()


if __name__ == "__main__":
    main()
