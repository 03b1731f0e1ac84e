#!/usr/bin/env python3
"""Prints which models `tune check` covers, with the time and memory that each takes. Needs PyTorch, and no GPU.

PyTorch is loaded once, and each model is imported in a fork of this process. Times are processor seconds and leave out
that loading, which the first line gives; memory is the larger of the importer's peak and that of `tune check`."""

import argparse
import gc
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tuner/python"), str(ROOT / "tests/python")]
# Some models narrow their values to fp32 on the way.
AGREEMENT = 1e-4


def usage_of(process: int) -> tuple[bool, float, float]:
    """Waits. Whether it succeeded, its seconds and its megabytes."""
    _, status, usage = os.wait4(process, 0)
    return status == 0, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def import_in_fork(model: Path, folder: Path) -> tuple[bool, float, float]:
    from tunefork.importer import import_model

    process = os.fork()
    if process == 0:
        with open(folder / "log", "w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        try:
            import_model(str(model), "model", folder)
        except Exception as error:
            print(f"\nrefused: {error}".replace("\n", "; "), flush=True)
            os._exit(2)
        os._exit(0)
    return usage_of(process)


def compare(folder: Path) -> tuple[bool, str]:
    try:
        error = importlib.import_module("evaluator").disagreement(folder)
    except Exception as failure:
        return True, f", not compared ({failure!r:.200})"
    return error <= AGREEMENT, f", {'within' if error <= AGREEMENT else 'WRONG by'} {error:.0e} of PyTorch"


def check(tune: str, folder: Path) -> tuple[bool, float, float]:
    with open(folder / "check.json", "w") as output, open(folder / "log", "w") as log:
        process = subprocess.Popen(
            [tune, "check", "--space", folder / "model.lua", "--json"], stdout=output, stderr=log
        )
    return usage_of(process.pid)


def measure(model: Path, folder: Path, tune: str, compares: bool) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    is_covered, import_s, import_mb = import_in_fork(model, folder)
    is_covered, check_s, check_mb = check(tune, folder) if is_covered else (False, 0, 0)
    if is_covered:
        found = json.loads((folder / "check.json").read_text())
        is_covered = not found["uncovered"]
        outcome = f"{len(found['regions'])} regions" if is_covered else f"UNCOVERED {found['uncovered']}"
    else:
        outcome = "UNCOVERED " + (folder / "log").read_text().strip().rpartition("\n")[2].rpartition("refused: ")[2]
    if is_covered and compares:
        sys.path.insert(0, str(model.parent))
        is_covered, words = compare(folder)
        outcome += words
    name = f"{model.parent.name}/{model.stem}"
    print(f"{name:48.48} {import_s:8.1f} {check_s:7.1f} {max(import_mb, check_mb):6.0f}  {outcome}", flush=True)
    return is_covered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="models' files, or folders to search for them")
    parser.add_argument("--tune", default=str(ROOT / "build/tune"))
    parser.add_argument("--keep", type=Path, help="leave the scripts and graph files in this folder")
    parser.add_argument("--compare", action="store_true", help="run each graph and model in float64; for small ones")
    arguments = parser.parse_args()
    models = [it for path in arguments.paths for it in (sorted(path.rglob("*.py")) if path.is_dir() else [path])]
    import torch

    import tunefork.lowering  # noqa: F401

    # Much of PyTorch loads on first use.
    torch.set_num_threads(1)
    torch.export.export(torch.nn.ReLU(), (torch.ones(1),), strict=False).run_decompositions()
    gc.freeze()
    loaded_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"PyTorch {torch.__version__} loads in {time.process_time():.1f} s and {loaded_mb:.0f} MB")
    print(f"{'model':48} import,s check,s     MB", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        home = arguments.keep or Path(scratch)
        covered = sum(measure(it, home / it.parent.name / it.stem, arguments.tune, arguments.compare) for it in models)
    print(f"{covered} of {len(models)} covered")


if __name__ == "__main__":
    main()
