#!/usr/bin/env python3
"""Checks the stored winners of the networks against PyTorch, on weights that a PyTorch model drew.

For each shape and precision class, the exported module is compared with PyTorch's own layers in float64. The same
weights are then saved, as safetensors and as .npy files by turns, and `tune bench --weights` validates the winner on
them. Needs a GPU and PyTorch. Exits 1 if a bound is missed or a network has no winner.
"""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from export import NETWORKS, stored_results
from support.common import Record, json_lines, make_parser, note, print_table, run_tune, write_json
from support.export_builds import call
from support.export_checks import Case, load_module
from support.weight_files import save_arrays, save_safetensors

Saver = Callable[[dict[str, torch.Tensor], Path], Path]
SAVERS: dict[str, Saver] = {"safetensors": save_safetensors, "npy": save_arrays}
COLUMNS = ["task", "shape", "precision", "bound", "module_error", "files", "tune_error", "verdict"]


def error_through_tune(row: Record, weights: Path, options: argparse.Namespace) -> float | None:
    """None if the winner is not valid on these weights."""
    selection = ["--space", row["task"], "--shape", row["shape"], "--precision", row["precision"]]
    selection += ["--family", row["family"], "--from", str(options.winners)]
    lines = json_lines(run_tune(options.tune, "bench", *selection, "--weights", str(weights), "--json"))
    return max(line["error"] for line in lines) if lines and all(line.get("span_us") for line in lines) else None


def check(module: Any, task: str, result: Record, files: str, options: argparse.Namespace) -> Record:
    row = {"task": task, "shape": result["shape"], "precision": result["precision"], "files": files}
    row |= {"family": result["winner"]["family"], "bound": result["validation"]["tolerance"]}
    try:
        case = Case(module, task, result["sizes"], result["precision"])
        row["module_error"] = case.error(case.run_model())
        with tempfile.TemporaryDirectory() as folder:
            row["tune_error"] = error_through_tune(row, SAVERS[files](case.model.state_dict(), Path(folder)), options)
    except (RuntimeError, UserWarning, ChildProcessError) as failure:
        note(f"{task}: {failure}")
    holds = all(row.get(key) is not None and row[key] <= row["bound"] for key in ("module_error", "tune_error"))
    row["verdict"] = "matches" if holds else "FAILED"
    note(str(row))
    return row


def check_task(task: str, options: argparse.Namespace) -> list[Record]:
    major, minor = torch.cuda.get_device_capability()
    arch = 10 * major + minor
    results = stored_results(options.winners, task, torch.cuda.get_device_name(), arch)
    results = [result for result in results if result.get("winner")]
    if not results:
        return [{"task": task, "verdict": "no winners"}]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"{task}.py"
        selection = ("--space", task, "--from", options.winners, "--arch", arch)
        try:
            call(options.tune, "export", *selection, "--format", "torch", "-o", path)
        except (RuntimeError, OSError) as failure:
            note(str(failure))
            return [{"task": task, "verdict": "not exported"}]
        module = load_module(path)
        return [check(module, task, result, files, options) for result, files in zip(results, itertools.cycle(SAVERS))]


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--from", dest="winners", type=Path, default=Path("reports"), metavar="DIR")
    parser.add_argument("--tasks", nargs="+", choices=NETWORKS, default=NETWORKS)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(3, "PyTorch finds no GPU\n")
    torch.manual_seed(1)
    rows = [row for task in options.tasks for row in check_task(task, options)]
    write_json(options.json, {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "rows": rows})
    print_table([name.replace("_", " ") for name in COLUMNS], ([row.get(name) for name in COLUMNS] for row in rows))
    return int(any(row["verdict"] != "matches" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
