#!/usr/bin/env python3
"""Times calls from Python. A model is a file that defines Model, get_inputs and perhaps get_init_inputs.

models  tunefork.optimize beside eager PyTorch and torch.compile, without gradients. A call's time is wall-clock, among
        calls in a row. `speedup` is over the faster of those two, and `over graph` over the faster as a CUDA graph.
loop    An exported ModelNew, built as its Model is, left in its mode with gradients enabled, and timed by CUDA events
        with an idle GPU. `graph` is the same call replayed, which is the tuned speed. Falling back is a failure.
        Without files it takes the shipped winners of gemm_gelu, LeNet-5 and DenseNet-201.
host    What a call costs the host through optimize and through ModelNew, with gradients enabled and without. Without
        files it takes one operator and a network, from models/.

A `host` time is that until a call returns. A model that is left to PyTorch, or gives another answer, fails.
Each figure is a median. Each runner has a process; --jobs models get ready at once, and are then timed alone. Their
tuning then shares the GPU, so `tuning s` is an upper bound. What --out holds is not done again. The package must be
installed, or on PYTHONPATH with `tune` on PATH. For a tuning time from empty caches,
set TUNEFORK_CACHE to a new folder and CUDA_CACHE_DISABLE=1."""

import argparse
import json
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from support.common import Record, make_parser, note, print_table, write_json

SHIPPED = ("gemm_gelu-small", "gemm_gelu-large", "lenet5-small", "lenet5-large", "densenet201-large")
RUNNERS = {"models": ("tunefork", "pytorch"), "loop": ("model_new",), "host": ("tunefork", "model_new")}
DEFAULT_MODELS = {"loop": SHIPPED, "host": [str(it) for it in sorted(Path(__file__).parent.glob("models/*.py"))]}
COLUMNS = {
    "models": "tuning_s eager_us compiled_us compiled_graph_us tunefork_us host_us error speedup over_graph",
    "loop": "pytorch_us loop_us graph_us new_host_us new_host_with_gradients_us error",
    "host": "host_us host_with_gradients_us new_host_us new_host_with_gradients_us",
}
# No class of precision is this rough.
LARGEST_ERROR = 0.1


def result_path(options: argparse.Namespace, model: str, runner: str) -> Path:
    """Two folders may have models of one name."""
    return options.out / f"{'-'.join(Path(model).with_suffix('').parts[-2:])}-{runner}.json"


def start(options: argparse.Namespace, model: str, runner: str) -> subprocess.Popen[bytes]:
    path = result_path(options, model, runner)
    job = {"model": model, "runner": runner, "result": str(path.resolve()), "tune": options.tune}
    job |= {"precision": options.precision, "time": options.time, "with_gradients": options.what == "host"}
    command = [sys.executable, str(Path(__file__).parent / "support/python_calls.py"), json.dumps(job)]
    with path.with_suffix(".log").open("w") as log:
        return subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)


def answers(process: subprocess.Popen[bytes], limit_s: float) -> bool:
    assert process.stdout
    if select.select([process.stdout], [], [], max(0, limit_s))[0]:
        return bool(process.stdout.read(1))
    # This also ends its tuner.
    process.send_signal(signal.SIGINT)
    return False


def run_batch(options: argparse.Namespace, work: list[tuple[str, str]]) -> None:
    """A process says when it is ready, measures when told to, and says when it has. None ends before the last has
    measured, as that takes seconds and disturbs the GPU."""
    processes, end = [start(options, *it) for it in work], time.monotonic() + options.wait
    try:
        ready = [answers(it, end - time.monotonic()) for it in processes]
        for (model, runner), process, is_ready in zip(work, processes, ready, strict=True):
            assert process.stdin
            path = result_path(options, model, runner)
            has_measured = (
                is_ready and process.poll() is None and process.stdin.write(b"\n") and answers(process, options.wait)
            )
            note(
                f"{model}, {runner}: "
                + (path.read_text() if has_measured else f"failed; see {path.with_suffix('.log')}")
            )
    finally:
        for process in processes:
            assert process.stdin
            process.stdin.close()


def gathered(options: argparse.Namespace, model: str) -> Record:
    row: Record = {"model": Path(model).stem, "complete": True}
    for runner in RUNNERS[options.what]:
        path = result_path(options, model, runner)
        row |= json.loads(path.read_text()) if path.exists() else {"complete": False}
        if not row.get("error", 0) < LARGEST_ERROR or row.get("is_left_to_pytorch"):
            row["fault"] = "left to PyTorch" if row.get("is_left_to_pytorch") else "another answer"
    if options.what == "models" and row["complete"]:
        row["speedup"] = min(row["eager_us"], row["compiled_us"]) / row["tunefork_us"]
        graphs_us = [row[name] for name in ("eager_graph_us", "compiled_graph_us") if row[name]]
        row["over_graph"] = min(graphs_us) / row["tunefork_us"] if graphs_us else None
    return row


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("what", choices=RUNNERS)
    parser.add_argument("models", nargs="*", help=f"files; for loop also any of {', '.join(SHIPPED)}")
    parser.add_argument("--precision", help="default: what PyTorch allows, or for loop the task's own")
    parser.add_argument("--time", default="2m", help="for tuning each model")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--wait", type=float, default=3600, help="seconds after which one that is not ready fails")
    parser.add_argument("--out", type=Path, default=Path("optimize-results"), help="figures, logs and exports")
    parser.set_defaults(tune=shutil.which("tune") or parser.get_default("tune"))
    options = parser.parse_intermixed_args()
    if not options.models and options.what == "models":
        parser.error("name the models' files")
    models = [it if it in SHIPPED else str(Path(it).resolve()) for it in options.models or DEFAULT_MODELS[options.what]]
    options.out.mkdir(parents=True, exist_ok=True)
    missing = [
        [(it, runner) for runner in RUNNERS[options.what] if not result_path(options, it, runner).exists()]
        for it in models
    ]
    missing = [it for it in missing if it]
    for first in range(0, len(missing), options.jobs):
        run_batch(options, [job for jobs in missing[first : first + options.jobs] for job in jobs])
    rows = [gathered(options, it) for it in models]
    columns = ["model", *COLUMNS[options.what].split(), "fault"]
    print_table([it.replace("_", " ") for it in columns], [[row.get(it) for it in columns] for row in rows])
    write_json(options.json, {"rows": rows})
    return 0 if all(it["complete"] and "fault" not in it for it in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
