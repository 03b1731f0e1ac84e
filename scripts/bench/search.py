#!/usr/bin/env python3
"""Judges the search strategies by replaying recorded spaces, and prints Markdown tables. Needs no GPU."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.common import Record, add_common_options, note, print_table, run_tune, write_json

BUDGETS = (50, 100, 200)
STRATEGIES = ("model", "genetic", "annealing", "local", "random")
ROOT = Path(__file__).resolve().parents[2]


def find_tables(folder: Path) -> list[Path]:
    tables = sorted(folder.glob("*__*.csv"))
    if not tables:
        sys.exit(f"{folder} holds no tables named KERNEL__GPU.csv")
    return tables


def replay(options: argparse.Namespace, table: Path, seed: int, strategy: str) -> list[float]:
    """The optimum over the best time among the first trials, for each budget."""
    arguments = [f"--strategy={strategy}", f"--budget={BUDGETS[-1]}", f"--seed={seed}", f"--jobs={options.jobs}"]
    if options.warm_start:
        others = [path for path in sorted(table.parent.glob(table.name.split("__")[0] + "__*.csv")) if path != table]
        if not others:
            sys.exit(f"{table} has no table of the same kernel to start from")
        arguments.append(f"--warm-start={others[seed % len(others)]}")
    result = json.loads(run_tune(options.tune, "replay", str(table), "--json", *arguments))
    speeds = [result["optimum"]["time_ms"] / trial["time_ms"] if trial["time_ms"] else 0 for trial in result["trials"]]
    return [max(speeds[:budget]) for budget in BUDGETS]


def score(options: argparse.Namespace, strategy: str) -> Record:
    tables = find_tables(options.spaces)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    runs = {}
    with ThreadPoolExecutor(options.processes) as pool:
        for table in tables:
            note(f"{strategy}: {table.stem}")
            futures = [pool.submit(replay, options, table, seed, strategy) for seed in seeds]
            runs[table.stem] = list(zip(*(future.result() for future in futures), strict=True))
    means = {name: [statistics.mean(values) for values in by_budget] for name, by_budget in runs.items()}
    overall = [statistics.mean(values) for values in zip(*means.values(), strict=True)]
    errors = [
        (sum(map(statistics.variance, by_table)) / len(seeds)) ** 0.5 / len(tables)
        for by_table in zip(*runs.values(), strict=True)
    ]
    rows = [[name, *(f"{value:.3f}" for value in values)] for name, values in means.items()]
    rows.append(["mean", *(f"{value:.3f} ± {error:.3f}" for value, error in zip(overall, errors, strict=True))])
    title = f"replay: {strategy}, {options.jobs} in flight{', warm start' if options.warm_start else ''}"
    print_table([title, *map(str, BUDGETS)], rows)
    return {"budgets": BUDGETS, "spaces": means, "mean": overall, "standard_error": errors}


def proposing_ms(tune: str, table: Path, budget: int, jobs: int) -> float:
    command = [tune, "replay", str(table), f"--budget={budget}", f"--jobs={jobs}", "--timing"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    found = re.search(r"proposing: ([0-9.]+) ms", done.stderr)
    if not found:
        sys.exit(done.stderr)
    return float(found[1])


def cost(options: argparse.Namespace) -> Record:
    table = max(find_tables(options.spaces), key=lambda path: len(path.read_bytes().splitlines()))
    figures = {
        f"{table.stem}, {budget} trials, {jobs} in flight": proposing_ms(options.tune, table, budget, jobs)
        for budget, jobs in ((200, 1), (200, 32), (10000, 1), (10000, 32))
    }
    print_table(["proposing", "ms a trial"], figures.items())
    library = Path(options.tune).parent / "libtunefork_host.a"
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/scale"
        source = ROOT / "scripts" / "bench" / "support" / "search_scale.c"
        subprocess.run(["cc", "-O2", f"-I{ROOT}/tuner", source, library, "-lcjson", "-lm", "-o", program], check=True)
        scale = json.loads(subprocess.run([program], stdout=subprocess.PIPE, check=True).stdout)
    print_table(list(scale[0]), (list(row.values()) for row in scale))
    return {"proposing_ms": figures, "scale": scale}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    scoring = commands.add_parser("score", help="the share of the optimum's speed reached, with its standard error")
    scoring.add_argument("--strategy", action="append", choices=STRATEGIES, help="may be repeated; default: model")
    scoring.add_argument("--seeds", type=int, default=30)
    scoring.add_argument("--first-seed", type=int, default=1)
    scoring.add_argument("--jobs", type=int, default=1, help="proposals in flight")
    scoring.add_argument("--warm-start", action="store_true", help="from the same kernel's table for another GPU")
    scoring.add_argument("--processes", type=int, default=1, help="replays to run at once")
    for command in (scoring, commands.add_parser("cost", help="the time and memory that proposing takes")):
        command.add_argument("spaces", type=Path, help="a folder of tables named KERNEL__GPU.csv")
        add_common_options(command)
    options = parser.parse_args()
    if options.command == "cost":
        write_json(options.json, cost(options))
    elif options.seeds < 2:
        parser.error("a standard error needs at least 2 seeds")
    else:
        write_json(options.json, {name: score(options, name) for name in options.strategy or STRATEGIES[:1]})


if __name__ == "__main__":
    main()
