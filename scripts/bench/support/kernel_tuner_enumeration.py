"""How long each tuner takes to work out which configurations a T1 file's conditions allow. Needs no GPU.

Kernel Tuner builds the list of them. `tune check --enumerate` visits each in turn, and keeps no list, as a search
needs none.
"""

import ast
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from kernel_tuner.searchspace import Searchspace

from support.common import Record, print_table, run_tune


def literal_values(parameter: Record) -> list[object]:
    try:
        return list(ast.literal_eval(str(parameter["Values"])))
    except ValueError as error:
        raise ValueError(f"the values of {parameter['Name']} must be a plain list") from error


def timed(count: Callable[[], int]) -> Record:
    started_s = time.perf_counter()
    return {"allowed": count(), "seconds": time.perf_counter() - started_s}


def compare_enumeration(t1_path: Path, tune: str, repeats: int) -> Record:
    """Ours is timed as a whole process, Kernel Tuner as its Searchspace constructor alone. Each one's best counts."""
    space = json.loads(t1_path.read_text())["ConfigurationSpace"]
    values = {parameter["Name"]: literal_values(parameter) for parameter in space["TuningParameters"]}
    conditions = [condition["Expression"] for condition in space.get("Conditions", [])]
    runs: dict[str, list[Record]] = {"tune": [], "kernel_tuner": []}
    with tempfile.TemporaryDirectory() as folder:
        script = str(Path(folder, "enumeration.lua"))
        run_tune(tune, "import", str(t1_path), "-o", script)
        check = ("check", "--space", script, "--enumerate", "--json")
        for _ in range(repeats):
            runs["tune"].append(timed(lambda: json.loads(run_tune(tune, *check))["visited"]))
            runs["kernel_tuner"].append(timed(lambda: Searchspace(values, list(conditions), sys.maxsize).size))
    ours, theirs = (min(side, key=lambda run: run["seconds"]) for side in runs.values())
    if ours["allowed"] != theirs["allowed"]:
        raise ValueError(f"tune counts {ours['allowed']} configurations and Kernel Tuner {theirs['allowed']}")
    ratio = theirs["seconds"] / ours["seconds"]
    print_table(
        ["space", "allowed", "tune (ms)", "Kernel Tuner (ms)", "ratio"],
        [[t1_path.stem, ours["allowed"], 1e3 * ours["seconds"], 1e3 * theirs["seconds"], ratio]],
    )
    return {"space": t1_path.stem, "ratio": ratio, "runs": runs}
