#!/usr/bin/env python3
"""Times the saved winners and PyTorch in one run, by one method, and prints a Markdown table.

A ratio is PyTorch's best span, over the modes that were run, divided by ours. Exit status 1 means that a target was
missed or a figure is absent. The GPU is the first that CUDA_VISIBLE_DEVICES leaves.
"""

import argparse
import csv
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from support import torch_timing
from support.common import Record, add_common_options, json_lines, note, print_table, run_tune, write_json
from support.torch_timing import Job
from support.torch_workloads import WORKLOADS

# From the strictest.
PRECISIONS = ["fp32", "tf32", "fp16"]
MODES = ["eager", *torch_timing.INDUCTOR_MODES]
# Which kernel families count in a row.
GROUPS: dict[str, Callable[[str], bool]] = {
    "any": lambda family: True,
    "collapsed": lambda family: family.startswith("collapsed"),
    "gemm": lambda family: not family.startswith("collapsed"),
    "simt": lambda family: family.startswith("simt"),
}
# More than one run differs from the next.
SLOWER_THAN_RECORDED = 1.05


class Row(NamedTuple):
    task: str
    shape: str
    precision: str
    family: str  # a key of GROUPS
    must: float | None = None
    goal: float | None = None
    recorded_pytorch_us: float | None = None

    def forms(self) -> list[str]:
        """The ways of writing the task in PyTorch that do what this row's families do."""
        known = [form for task, shape, form in WORKLOADS if (task, shape) == (self.task, self.shape)]
        wanted = "collapsed" if self.family == "collapsed" else "direct"
        return [form for form in known if self.family == "any" or form == wanted]


def all_rows() -> list[Row]:
    rows = []
    for task, shape, form in WORKLOADS:
        direct_group = "gemm" if (task, shape, "collapsed") in WORKLOADS else "any"
        rows += [Row(task, shape, precision, direct_group if form == "direct" else form) for precision in PRECISIONS]
    return rows


def read_targets(path: Path) -> list[Row]:
    rows = []
    with path.open(newline="", encoding="utf-8-sig") as file:
        for line in csv.DictReader(file):
            figures = (float(line[key]) if line.get(key) else None for key in ("must", "goal", "pytorch_us"))
            row = Row(line["task"], line["shape"], line["precision"], line["family"], *figures)
            if row.family not in GROUPS or row.precision not in PRECISIONS or not row.forms():
                raise ValueError(f"no such task, shape, precision and family: {' '.join(row[:4])}")
            rows.append(row)
    return rows


def bench_winners(rows: list[Row], options: argparse.Namespace) -> list[Record]:
    lines = []
    for task, precision in dict.fromkeys((row.task, row.precision) for row in rows):
        arguments = ["--space", f"{task}.lua", "--precision", precision, "--from", options.reports, "--json"]
        arguments.append("--no-sanitize")  # tuning did that, and this run is for the spans
        try:
            output = run_tune(options.tune, "bench", *arguments)
        except ChildProcessError as error:
            note(str(error))
            continue
        note(output.rstrip())
        lines += json_lines(output)
    return lines


def fastest(lines: list[Record]) -> Record:
    return min((line for line in lines if line.get("span_us")), key=lambda line: line["span_us"], default={})


def compare(row: Row, ours: list[Record], pytorch: list[Record]) -> Record:
    def in_classes(lines: list[Record], classes: list[str]) -> list[Record]:
        here = [line for line in lines if (line["task"], line["shape"]) == (row.task, row.shape)]
        return [line for line in here if line["precision"] in classes]

    winner = fastest([line for line in in_classes(ours, [row.precision]) if GROUPS[row.family](line["family"])])
    accurate_enough = PRECISIONS[: PRECISIONS.index(row.precision) + 1]
    rivals = [line for line in in_classes(pytorch, accurate_enough) if line["form"] in row.forms()]
    # Without a mode that failed, the best of the rest could flatter us.
    rival = {} if any("failure" in line for line in in_classes(rivals, [row.precision])) else fastest(rivals)
    ratio = rival["span_us"] / winner["span_us"] if winner and rival else None
    if ratio is None:
        verdict = "no PyTorch figure" if winner else "no winner"
    elif row.must is None:
        verdict = None
    else:
        verdict = "missed" if ratio < row.must else "goal met" if row.goal and ratio >= row.goal else "met"
    return row._asdict() | {"ours": winner, "pytorch": rival, "ratio": ratio, "verdict": verdict}


def print_results(results: list[Record], with_targets: bool) -> None:
    header = ["task", "shape", "class", "family", "ours (us)", "library (us)", "PyTorch (us)", "mode", "floor (us)"]
    header += ["error", "ratio", *(["must", "goal", "verdict"] if with_targets else [])]
    table = []
    for result in results:
        ours, rival = result["ours"], result["pytorch"]
        cells = [result["task"], result["shape"], result["precision"], ours.get("family", result["family"])]
        cells += [ours.get("span_us"), ours.get("baseline_us"), rival.get("span_us"), rival.get("mode")]
        cells += [ours.get("floor_us"), ours.get("error"), *(result[key] for key in ("ratio", *header[11:]))]
        table.append(cells)
    print_table(header, table)
    for result in results:
        now_us, recorded_us = result["pytorch"].get("span_us"), result["recorded_pytorch_us"]
        if now_us and recorded_us and now_us > SLOWER_THAN_RECORDED * recorded_us:
            name = " ".join(result[key] for key in Row._fields[:4])
            print(f"- {name}: PyTorch took {now_us} us, against {recorded_us} us when the target was set.")


def names_among(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
        return text.split(",")

    return parse


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    tasks = list(dict.fromkeys(task for task, _, _ in WORKLOADS))
    for name, known in (("tasks", tasks), ("shapes", ["small", "large"]), ("precisions", PRECISIONS)):
        parser.add_argument(f"--{name}", type=names_among(known), default=known, help=f"default: {','.join(known)}")
    parser.add_argument("--modes", type=names_among(MODES), default=MODES[:2], help=f"of {','.join(MODES)}")
    parser.add_argument("--from", dest="reports", default="reports", metavar="DIR", help="where the winners are")
    parser.add_argument("--targets", type=Path, metavar="CSV", help="take the rows from this file, and judge them")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes that compile")
    warming = parser.add_mutually_exclusive_group()
    warming.add_argument("--warm-only", action="store_true", help="fill torch.compile's caches and time nothing")
    warming.add_argument("--no-warm", action="store_true", help="the caches are full already")
    add_common_options(parser)
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    try:
        rows = read_targets(options.targets) if options.targets else all_rows()
    except (OSError, ValueError) as error:
        parser.error(f"{options.targets}: {error}")
    except KeyError as column:
        parser.error(f"{options.targets} has no column {column}")
    rows = [row for row in rows if row.task in options.tasks and row.shape in options.shapes]
    rows = [row for row in rows if row.precision in options.precisions]
    if not rows:
        parser.error("no row has that task, shape and precision")
    if not torch.cuda.is_available():
        parser.exit(3, "PyTorch finds no GPU\n")
    cases = dict.fromkeys((row.task, row.shape, form, row.precision) for row in rows for form in row.forms())
    jobs = [Job(*case, mode) for case in cases for mode in options.modes]

    torch_timing.share_triton_cache()
    if not options.no_warm:
        torch_timing.warm_caches(jobs, options.jobs)
    if options.warm_only:
        return 0
    # Ours go first, while this process holds nothing on the GPU.
    ours = bench_winners(rows, options)
    pytorch = [torch_timing.measure(job) for job in jobs]

    results = [compare(row, ours, pytorch) for row in rows]
    setting = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "modes": options.modes}
    write_json(options.json, setting | {"rows": results, "ours": ours, "pytorch": pytorch})
    print(f"{setting['gpu']}, PyTorch {setting['torch']} ({', '.join(options.modes)})\n")
    print_results(results, options.targets is not None)
    return int(any(result["ratio"] is None or result["verdict"] == "missed" for result in results))


if __name__ == "__main__":
    sys.exit(main())
