#!/usr/bin/env python3
"""Times calls from Python. A model is a file that defines Model, get_inputs and perhaps get_init_inputs.

models  tunefork.optimize beside eager PyTorch and torch.compile, without gradients. A call's time is wall-clock, among
        calls in a row. `speedup` is over the faster of those two, and `over graph` over the faster as a CUDA graph.
loop    An exported ModelNew, built as its Model is, left in its mode with gradients enabled, and timed by CUDA events
        with an idle GPU. `graph` is the same call replayed, which is the tuned speed. Falling back is a failure.
        Without files it takes the shipped winners of gemm_gelu, LeNet-5 and DenseNet-201.

`host` is the time until a call returns. Each figure is a median. Each runner has a process; --jobs models get ready at
once, and are then timed alone. Their tuning then shares the GPU, so `tuning s` is an upper bound. What --out holds is
not done again. The package must be installed, or on PYTHONPATH with `tune` on PATH. For a tuning time from empty
caches, set TUNEFORK_CACHE to a new folder and CUDA_CACHE_DISABLE=1."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from support.common import Record, make_parser, note, print_table, write_json

SHIPPED = ("gemm_gelu-small", "gemm_gelu-large", "lenet5-small", "lenet5-large", "densenet201-large")
RUNNERS = {"models": ("tunefork", "pytorch"), "loop": ("model_new",)}


def result_path(options: argparse.Namespace, model: str, runner: str) -> Path:
    """Two folders may have models of one name."""
    return options.out / f"{'-'.join(Path(model).with_suffix('').parts[-2:])}-{runner}.json"


def run_batch(options: argparse.Namespace, work: list[tuple[str, str]]) -> None:
    """A process says when it is ready, and measures once its input is closed."""
    processes = []
    for model, runner in work:
        path = result_path(options, model, runner)
        job = {"model": model, "runner": runner, "result": str(path.resolve()), "tune": options.tune}
        job |= {"precision": options.precision, "time": options.time}
        command = [sys.executable, str(Path(__file__).parent / "support/python_calls.py"), json.dumps(job)]
        with path.with_suffix(".log").open("w") as log:
            processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log))
    for process in processes:
        assert process.stdout
        process.stdout.readline()
    for (model, runner), process in zip(work, processes, strict=True):
        process.communicate()
        path = result_path(options, model, runner)
        note(
            f"{model}, {runner}: "
            + (f"failed; see {path.with_suffix('.log')}" if process.returncode else path.read_text())
        )


def gathered(options: argparse.Namespace, model: str) -> Record:
    row: Record = {"model": Path(model).stem, "complete": True}
    for runner in RUNNERS[options.what]:
        path = result_path(options, model, runner)
        row |= json.loads(path.read_text()) if path.exists() else {"complete": False}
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
    parser.add_argument("--out", type=Path, default=Path("optimize-results"), help="figures, logs and exports")
    options = parser.parse_intermixed_args()
    if not options.models and options.what == "models":
        parser.error("name the models' files")
    models = [it if it in SHIPPED else str(Path(it).resolve()) for it in options.models or SHIPPED]
    options.out.mkdir(parents=True, exist_ok=True)
    missing = [
        [(it, runner) for runner in RUNNERS[options.what] if not result_path(options, it, runner).exists()]
        for it in models
    ]
    missing = [it for it in missing if it]
    for first in range(0, len(missing), options.jobs):
        run_batch(options, [job for jobs in missing[first : first + options.jobs] for job in jobs])
    rows = [gathered(options, it) for it in models]
    columns = {
        "models": "model tuning_s eager_us compiled_us compiled_graph_us tunefork_us host_us error speedup over_graph",
        "loop": "model pytorch_us loop_us graph_us host_us host_with_gradients_us error",
    }[options.what].split()
    print_table([it.replace("_", " ") for it in columns], [[row.get(it) for it in columns] for row in rows])
    write_json(options.json, {"rows": rows})
    return 0 if all(it["complete"] for it in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
