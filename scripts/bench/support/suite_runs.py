"""The runs of a suite of PyTorch models, and the file that their results go to."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from support.common import Record, json_lines


class Run(NamedTuple):
    level: str
    problem: str
    precision: str  # empty for the class that its tensors imply
    is_default: bool  # whether that is PyTorch's own precision for it
    bytes: int
    eager_us: float | None
    compile_us: float | None
    is_odd: bool = False  # its sizes are changed

    @property
    def name(self) -> str:
        return f"{self.level}/{self.problem}"

    @property
    def key(self) -> str:
        return f"{self.name}@{self.precision}" + "@odd" * self.is_odd

    def is_named(self, names: Sequence[str]) -> bool:
        """By its level, its whole name, or the start of that up to an underscore, as in level2/4."""
        return any(name in (self.level, self.name) or self.name.startswith(f"{name}_") for name in names)


def list_runs(suite: Path, yardstick: Path) -> list[Run]:
    """One for each of the yardstick's rows that the suite has a model for, and one for each model without a row."""
    models = {(path.parent.name, path.stem) for path in suite.glob("*/*.py")}
    with open(yardstick, newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if (row["set"], row["problem"]) in models]
    runs = []
    for row in rows:
        eager_us, compile_us = (float(row[it]) if row[it] else None for it in ("eager_us", "compile_us"))
        is_default = row["default"] == "1"
        runs.append(
            Run(row["set"], row["problem"], row["precision"], is_default, int(row["bytes"]), eager_us, compile_us)
        )
    for level, problem in sorted(models - {(run.level, run.problem) for run in runs}):
        runs.append(Run(level, problem, "", True, 0, None, None))
    return runs


def merge_result(results: dict[str, Record], key: str, record: Record) -> None:
    """A later record adds to an earlier one, unless it is of a new search."""
    results[key] = record if "tuning_s" in record else results.get(key, {}) | record


def read_results(folder: Path) -> dict[str, Record]:
    """By key."""
    results: dict[str, Record] = {}
    for path in sorted(folder.glob("*.jsonl")):
        whole_lines = path.read_text().rpartition("\n")[0]
        for record in json_lines(whole_lines):
            merge_result(results, record["key"], record)
    return results


def add_result(part: Path, run: Run, record: Record) -> None:
    with open(part, "a") as file:
        file.write(json.dumps({"key": run.key} | record) + "\n")
