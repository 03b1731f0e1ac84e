#!/usr/bin/env python3
"""Tunes a suite of PyTorch models, and scores each by PyTorch's best time over ours. Needs a GPU.

SUITE has a folder of models' files for each level, as KernelBench does. YARDSTICK is a CSV of PyTorch's times with the
columns set, problem, precision, default, bytes, eager_us and compile_us. A problem is tuned once for each of its rows.
One that fails scores what eager PyTorch does, and none scores above 10. Options after `--` go to `tune`.

Each result is stored as it comes, and the same command goes on where the last ended. Tuning times leave out the waits
for other runs on the GPU; for one from empty caches, give --cold --parallel 1.

  suite.py SUITE YARDSTICK --out results --check --plot ratios.svg
  suite.py SUITE YARDSTICK --out quick --parallel 12 --minutes 10 -- --budget 1 --no-sanitize --no-baseline
  suite.py SUITE YARDSTICK --out results --sample 20 --pytorch eager,compile,max-autotune
  suite.py SUITE YARDSTICK --out results --sample 10 --odd
"""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from support import suite_report
from support.common import Record, json_lines, make_parser, note, run_benchmark, write_json
from support.suite_runs import Run, add_result, list_runs, read_results

# Two have a constant output, and one draws random numbers.
UNSCORED = ("level2/23", "level2/66", "level2/83")
# A guess at a run's memory, from its tensors' bytes. Runs wait for each other where it is too low.
COPIES, OVERHEAD_BYTES = 4, 4 << 30
MODES = ("eager", "compile", "max-autotune")


def call_in_pytorch(name: str, *arguments: object) -> Any:
    return getattr(importlib.import_module("support.suite_torch"), name)(*arguments)


class PyTorch:
    """The process for support/suite_torch.py. A failure may have ruined its context, so it is then replaced."""

    def __init__(self) -> None:
        self.lock, self.pool = threading.Lock(), self.start()

    @staticmethod
    def start() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def call(self, name: str, *arguments: object) -> Any:
        with self.lock:
            try:
                return self.pool.submit(call_in_pytorch, name, *arguments).result()
            except Exception as error:
                self.pool.shutdown()
                self.pool = self.start()
                raise ChildProcessError(f"{type(error).__name__}: {error}".splitlines()[0][:200]) from error


class Benchmark:
    def __init__(self, options: argparse.Namespace, tune_options: list[str]) -> None:
        self.options, self.tune_options, self.pytorch = options, tune_options, PyTorch()
        self.part = options.out / f"{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}.jsonl"
        self.deadline_s = time.monotonic() + 60 * options.minutes
        self.memory, self.taken_bytes, self.importing = threading.Condition(), 0, threading.Lock()

    @contextlib.contextmanager
    def reserve(self, needed_bytes: int) -> Iterator[None]:
        with self.memory:
            self.memory.wait_for(
                lambda: not self.taken_bytes or self.taken_bytes + needed_bytes <= self.options.memory * 1e9
            )
            self.taken_bytes += needed_bytes
        try:
            yield
        finally:
            with self.memory:
                self.taken_bytes -= needed_bytes
                self.memory.notify_all()

    def folder(self, run: Run) -> Path:
        return Path(self.options.out, "runs", run.key)

    def model(self, run: Run) -> Path:
        return Path(self.options.out / "odd" if run.is_odd else self.options.suite, f"{run.name}.py")

    def script(self, run: Run) -> Path:
        return Path(self.options.out / "odd" if run.is_odd else self.options.scripts, f"{run.name}.lua")

    def command(self, run: Run, *arguments: object, environment: dict[str, str] | None = None) -> str:
        """The standard output of `tune`. Out of time it is killed, and its journal is left for the next time."""
        log = self.folder(run) / "log"
        log.parent.mkdir(parents=True, exist_ok=True)
        with open(log, "a") as errors:
            done = subprocess.run(
                [self.options.tune, *map(str, arguments)],
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=os.environ | (environment or {}),
                timeout=min(self.deadline_s - time.monotonic(), 60 * self.options.run_minutes),
                check=False,
            )
        if done.returncode:
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise ChildProcessError(f"status {done.returncode}: {last_line[:200]}")
        return done.stdout

    def prepare_script(self, run: Run) -> None:
        if self.script(run).exists():
            return
        with self.importing:
            self.script(run).parent.mkdir(parents=True, exist_ok=True)
            if run.is_odd:
                text = Path(self.options.suite, f"{run.name}.py").read_text()
                self.model(run).write_text(self.pytorch.call("with_odd_sizes", text))
            if not self.script(run).exists():
                self.command(run, "import", self.model(run), "-o", self.script(run))

    def tune(self, run: Run) -> Record:
        record: Record = {"options": self.tune_options, "tuning_s": 0.0}
        arguments = ["--space", self.script(run), "--gpu", self.options.gpu, "--out", self.folder(run), "--json"]
        arguments += ["--precision", run.precision] if run.precision else []
        try:
            self.prepare_script(run)
            graph = self.script(run).with_suffix(".graph.json").read_text()
            record["convolves_or_attends"] = any(f'"{it}"' in graph for it in ("conv", "conv_transpose", "attention"))
            with tempfile.TemporaryDirectory() as cache:
                environment = {"TUNEFORK_CACHE": cache, "CUDA_CACHE_DISABLE": "1"} if self.options.cold else {}
                started_s = time.monotonic()
                result = json_lines(self.command(run, *arguments, *self.tune_options, environment=environment))[0]
                record["tuning_s"] = time.monotonic() - started_s
        except ChildProcessError as error:
            return record | {"failure": str(error)}
        record["waiting_s"] = sum(it.get("waiting_s", 0) for it in result["profile"].get("gpu_work", {}).values())
        record |= {it: result["winner"].get(it) for it in ("span_us", "floor_us", "config")}
        return record | {it: result.get(it) for it in ("gpu", "precision", "trials", "warnings", "network", "profile")}

    def check(self, run: Run, precision: str, needed_bytes: int) -> Record:
        export = self.folder(run) / "fast.py"
        try:
            self.command(
                run,
                "export",
                "--space",
                self.script(run),
                "--from",
                self.folder(run),
                "--format",
                "torch",
                "-o",
                export,
            )
        except ChildProcessError as error:
            return {"disagreement": f"no export: {error}"}
        return dict(self.pytorch.call("check_export", self.model(run), export, precision, needed_bytes))

    def complete(self, run: Run, result: Record) -> None:
        """Does whatever the run's result still lacks."""
        needed_bytes = COPIES * run.bytes + OVERHEAD_BYTES

        def add(record: Record) -> None:
            result.update(record)
            add_result(self.part, run, record)

        with self.reserve(needed_bytes), contextlib.suppress(subprocess.TimeoutExpired):
            if time.monotonic() > self.deadline_s:
                return
            if not result or (self.options.retry and ("failure" in result or "disagreement" in result)):
                result = {}
                add(self.tune(run))
                note(f"{run.key}: {result.get('failure') or result['span_us']} in {result['tuning_s']:.1f} s")
            if "failure" in result:
                return
            try:
                if self.options.check and not {"difference", "disagreement"} & set(result):
                    add({"unchecked": None} | self.check(run, result["precision"], needed_bytes))
                modes = self.options.pytorch or (MODES[:2] if run.is_odd or not run.eager_us else ())
                if set(modes) - set(result.get("pytorch_us", ())) and time.monotonic() < self.deadline_s:
                    add(self.pytorch.call("time_pytorch", self.model(run), result["precision"], modes, needed_bytes))
            except ChildProcessError as error:
                add({"unchecked": f"PyTorch's process failed: {error}"})


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = make_parser(__doc__, gpu=True)
    parser.add_argument("suite", type=Path, metavar="SUITE")
    parser.add_argument("yardstick", type=Path, metavar="YARDSTICK")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for results, journals and exports")
    parser.add_argument("--scripts", type=Path, metavar="DIR", help="has, or gets, each imported LEVEL/NAME.lua")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="levels or problems, such as level1 level2/4")
    parser.add_argument("--skip", nargs="+", default=[], metavar="NAME", help="likewise")
    parser.add_argument("--sample", type=int, metavar="N", help="so many problems at random")
    parser.add_argument("--seed", type=int, default=0, help="for the sample and the order")
    parser.add_argument("--odd", action="store_true", help="make the sizes odd, and time PyTorch at those")
    parser.add_argument("--check", action="store_true", help="compare each export's ModelNew with its Model")
    parser.add_argument(
        "--pytorch", type=lambda it: it.split(","), metavar="MODES", help=f"time any of {','.join(MODES)}"
    )
    parser.add_argument("--cold", action="store_true", help="give each run empty caches")
    parser.add_argument("--retry", action="store_true", help="tune again what has failed")
    parser.add_argument("--parallel", type=int, default=6, metavar="N", help="runs at a time (default: 6)")
    parser.add_argument("--memory", type=float, default=80, metavar="GB", help="the GPU's (default: 80)")
    parser.add_argument("--minutes", type=float, default=10_000, help="stop then; with 0, only report")
    parser.add_argument("--run-minutes", type=float, default=10_000, help="leave a longer run for the next time")
    parser.add_argument("--plot", type=Path, metavar="SVG", help="draw the ratios")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:end])
    options.scripts = options.scripts or options.out / "scripts"
    if set(options.pytorch or ()) - set(MODES):
        parser.error(f"--pytorch takes any of {','.join(MODES)}")
    if not options.yardstick.is_file():
        parser.error(f"there is no file {options.yardstick}")
    return options, sys.argv[end + 1 :]


def choose(runs: list[Run], options: argparse.Namespace) -> list[Run]:
    """In random order, so that a part of them is a fair sample, and long compiles meet long kernels."""
    runs = [it for it in runs if (not options.only or it.is_named(options.only)) and not it.is_named(options.skip)]
    names = sorted({it.name for it in runs})
    random.Random(options.seed).shuffle(names)
    return [it._replace(is_odd=options.odd) for name in names[: options.sample] for it in runs if it.name == name]


def report(runs: list[Run], chosen: list[Run], options: argparse.Namespace) -> int:
    results = read_results(options.out)
    usual = {it.key: suite_report.score(it, results[it.key]) for it in runs if it.key in results}
    listed = [odd for it in runs if (odd := it._replace(is_odd=options.odd)) in chosen and odd.key in results]
    scores = [suite_report.score(it, results[it.key]) for it in listed]
    suite_report.print_problems(scores, usual)
    scored = [it for it in scores if not it.run.is_named(UNSCORED)]
    columns = {it: suite_report.in_column(scored, runs, it) for it in suite_report.COLUMNS}
    means = suite_report.print_means(columns)
    failed = [it.run.key for it in scores if it.failure]
    agreeing = sum("difference" in it.result and not it.failure for it in scores)
    print(f"{len(scores)} of {len(chosen)} runs are done, and {agreeing} exports agree with PyTorch")
    print(f"failed: {', '.join(failed) or 'none'}")
    if options.plot:
        options.plot.write_text(suite_report.plot(columns))
    write_json(options.json, {"means": means, "runs": [it.result | {"ratio": it.ratio} for it in scores]})
    return int(bool(failed) or len(scores) < len(chosen))


def main() -> int:
    options, tune_options = parse_options()
    runs = list_runs(options.suite, options.yardstick)
    chosen = choose(runs, options)
    if not chosen:
        raise ChildProcessError(f"{options.suite} has no such models")
    options.out.mkdir(parents=True, exist_ok=True)
    benchmark, results = Benchmark(options, tune_options), read_results(options.out)
    with ThreadPoolExecutor(options.parallel) as pool:
        list(pool.map(lambda run: benchmark.complete(run, results.get(run.key, {})), chosen))
    return report(runs, chosen, options)


if __name__ == "__main__":
    run_benchmark(main)
