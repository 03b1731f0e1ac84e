#!/usr/bin/env python3
"""Tunes a suite of PyTorch models, and scores each by PyTorch's best time over ours. Needs a GPU.

SUITE has a folder of models' files for each level, as KernelBench does. YARDSTICK is a CSV of PyTorch's times with the
columns set, problem, precision, default, bytes, eager_us and compile_us. A problem is tuned once for each of its rows.
One that fails scores what eager PyTorch does, and none scores above 10. Options after `--` go to `tune`.

Each result is stored as it comes, and the same command adds whatever is still missing. With --parallel 1 a problem has
the machine to itself, and its tuning time is reported apart; other tuning times leave out the waits for the GPU.

  suite.py SUITE YARDSTICK --out results --check --plot ratios.svg
  suite.py SUITE YARDSTICK --out quick --parallel 12 --minutes 10 -- --budget 1 --no-sanitize --no-baseline
  suite.py SUITE YARDSTICK --out sample --sample 10 --parallel 1 --cold
  suite.py SUITE YARDSTICK --out sample --sample 20 --longer --pytorch eager,compile,max-autotune
  suite.py SUITE YARDSTICK --out sample --sample 10 --odd
"""

import argparse
import contextlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import suite_report
from support.common import Record, json_lines, make_parser, note, run_benchmark, write_json
from support.suite_process import PyTorch
from support.suite_runs import Run, add_result, list_runs, merge_result, read_results

# Two have a constant output, and one draws random numbers.
UNSCORED = ("level2/23", "level2/66", "level2/83")
# A guess at a run's memory, from its tensors' bytes. Runs wait for each other where it is too low.
COPIES, OVERHEAD_BYTES = 4, 4 << 30
MODES = ("eager", "compile", "max-autotune")
# A longer search has so many times the trials, and at least so many.
LONGER, LEAST_LONGER_TRIALS = 10, 50


class Benchmark:
    def __init__(self, options: argparse.Namespace, tune_options: list[str]) -> None:
        self.options, self.tune_options, self.results = options, tune_options, read_results(options.out)
        self.part = options.out / f"{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}.jsonl"
        self.deadline_s = time.monotonic() + 60 * options.minutes
        self.pytorch, self.timers = PyTorch(self.deadline_s), dict[int, PyTorch]()
        self.memory, self.taken_bytes = threading.Condition(), 0

    def add(self, run: Run, record: Record) -> None:
        merge_result(self.results, run.key, record)
        add_result(self.part, run, record)

    @contextlib.contextmanager
    def reserve(self, run: Run) -> Iterator[int]:
        needed_bytes = COPIES * run.bytes + OVERHEAD_BYTES
        with self.memory:
            self.memory.wait_for(
                lambda: not self.taken_bytes or self.taken_bytes + needed_bytes <= self.options.memory * 1e9
            )
            self.taken_bytes += needed_bytes
        try:
            yield needed_bytes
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
        self.script(run).parent.mkdir(parents=True, exist_ok=True)
        if run.is_odd:
            text = Path(self.options.suite, f"{run.name}.py").read_text()
            self.model(run).write_text(self.pytorch.call("suite_torch", "with_odd_sizes", text))
        self.command(run, "import", self.model(run), "-o", self.script(run))

    def search(self, run: Run, folder: Path, options: list[str], environment: dict[str, str] | None = None) -> Record:
        arguments = ["--space", self.script(run), "--gpu", self.options.gpu, "--out", folder, "--json"]
        arguments += ["--precision", run.precision] if run.precision else []
        result = json_lines(self.command(run, *arguments, *options, environment=environment))[0]
        # Both are from one contest, so this holds whatever the GPU's clocks did.
        return result | {"gain": result.get("default", {}).get("span_us", 0) / result["winner"]["span_us"] or None}

    def tune(self, run: Run) -> Record:
        record: Record = {"options": self.tune_options, "tuning_s": 0.0}
        shutil.rmtree(f"{self.folder(run)}@longer", ignore_errors=True)
        if self.options.parallel == 1:
            record["caches"] = "empty" if self.options.cold else "filled"
            shutil.rmtree(self.folder(run), ignore_errors=True)
        try:
            self.prepare_script(run)
            graph = self.script(run).with_suffix(".graph.json").read_text()
            record["convolves_or_attends"] = any(f'"{it}"' in graph for it in ("conv", "conv_transpose", "attention"))
            with tempfile.TemporaryDirectory() as cache:
                environment = {"TUNEFORK_CACHE": cache, "CUDA_CACHE_DISABLE": "1"} if self.options.cold else {}
                started_s = time.monotonic()
                result = self.search(run, self.folder(run), self.tune_options, environment)
                record["tuning_s"] = time.monotonic() - started_s
        except ChildProcessError as error:
            return record | {"failure": str(error)}
        except subprocess.TimeoutExpired as error:
            # Leaving a slow run out would lower the median.
            if "caches" not in record or time.monotonic() > self.deadline_s:
                raise
            return record | {"failure": "stopped by --run-minutes", "tuning_s": error.timeout}
        record["waiting_s"] = sum(it.get("waiting_s", 0) for it in result["profile"].get("gpu_work", {}).values())
        record |= {it: result["winner"].get(it) for it in ("span_us", "floor_us", "config")}
        kept = ("gpu", "precision", "trials", "gain", "warnings", "network", "profile")
        return record | {it: result.get(it) for it in kept}

    def search_longer(self, run: Run) -> Record:
        """Goes on from a copy of the run's journal."""
        folder = Path(f"{self.folder(run)}@longer")
        if not folder.exists() and self.folder(run).exists():
            shutil.copytree(self.folder(run), folder)
        budget = max(LONGER * self.results[run.key]["trials"], LEAST_LONGER_TRIALS)
        result = self.search(run, folder, ["--budget", str(budget), "--no-sanitize", "--no-baseline"])
        return {"longer": {"span_us": result["winner"]["span_us"], "trials": result["trials"], "gain": result["gain"]}}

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
        return dict(self.pytorch.call("suite_torch", "check_export", self.model(run), export, precision, needed_bytes))

    def complete(self, run: Run) -> None:
        """Does whatever of tuning and checking the run's result still lacks."""
        result = self.results.get(run.key)
        with self.reserve(run) as needed_bytes:
            if time.monotonic() > self.deadline_s:
                return
            if not result or (self.options.retry and ("failure" in result or "disagreement" in result)):
                self.add(run, result := self.tune(run))
                note(f"{run.key}: {result.get('failure') or result['span_us']} in {result['tuning_s']:.1f} s")
            if self.options.check and not {"failure", "difference", "disagreement"} & set(result):
                self.add(run, {"unchecked": None} | self.check(run, result["precision"], needed_bytes))

    def lengthen(self, run: Run) -> None:
        if "longer" not in self.results[run.key]:
            with self.reserve(run):
                self.add(run, self.search_longer(run))
                note(f"{run.key}, longer: {self.results[run.key]['longer']}")

    def time_pytorch(self, run: Run) -> None:
        process = self.timers.setdefault(threading.get_ident(), PyTorch(self.deadline_s))
        for mode in self.options.pytorch or (MODES[:2] if run.is_odd or not run.eager_us else ()):
            result, started_s = self.results[run.key], time.monotonic()
            if mode not in result.get("pytorch_us", ()):
                with self.reserve(run) as needed_bytes:
                    arguments = self.model(run), result["precision"], mode, needed_bytes
                    span_us = process.call("suite_timing", "time_pytorch", *arguments)
                self.add(run, {"pytorch_us": result.get("pytorch_us", {}) | {mode: span_us}})
                note(f"{run.key}, {mode}: {span_us:.1f} in {time.monotonic() - started_s:.1f} s")

    def for_each(self, step: Callable[[Run], None], runs: Iterable[Run], width: int) -> None:
        """What fails or runs out of time is left for the next time."""

        def attempt(run: Run) -> None:
            try:
                if time.monotonic() < self.deadline_s:
                    step(run)
            except ChildProcessError as error:
                note(f"{run.key}, {step.__name__}: {error}")
                if run.key in self.results:
                    self.add(run, {"unchecked": f"{step.__name__} failed: {error}"})
            except (subprocess.TimeoutExpired, TimeoutError):
                pass

        with ThreadPoolExecutor(width) as pool:
            list(pool.map(attempt, runs))

    def run(self, runs: list[Run]) -> None:
        """In stages, so that nothing else runs while a tuning is timed."""
        cores = len(os.sched_getaffinity(0))
        self.for_each(self.prepare_script, {it.name: it for it in runs if it.key not in self.results}.values(), cores)
        self.for_each(self.complete, runs, self.options.parallel)
        self.pytorch.close()
        tuned = [it for it in runs if "span_us" in self.results.get(it.key, ())]
        self.for_each(self.lengthen, tuned if self.options.longer else (), self.options.compilers)
        self.for_each(self.time_pytorch, tuned, self.options.compilers)
        for process in self.timers.values():
            process.close()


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
    parser.add_argument("--longer", action="store_true", help="see what ten times the trials find")
    parser.add_argument("--default-precision", action="store_true", help="leave out the yardstick's other rows")
    parser.add_argument("--retry", action="store_true", help="tune again what has failed")
    parser.add_argument("--parallel", type=int, default=6, metavar="N", help="runs at a time (default: 6)")
    parser.add_argument(
        "--compilers", type=int, default=8, metavar="N", help="longer searches, or PyTorch's processes (default: 8)"
    )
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
    runs = [it for it in runs if it.is_default or not options.default_precision]
    names = sorted({it.name for it in runs})
    random.Random(options.seed).shuffle(names)
    return [it._replace(is_odd=options.odd) for name in names[: options.sample] for it in runs if it.name == name]


def report(runs: list[Run], chosen: list[Run], options: argparse.Namespace) -> int:
    results = read_results(options.out)
    usual = {it.key: suite_report.score(it, results[it.key]) for it in runs if it.key in results}
    listed = [odd for it in runs if (odd := it._replace(is_odd=options.odd)) in chosen and odd.key in results]
    scores = [suite_report.score(it, results[it.key]) for it in listed]
    suite_report.print_problems(scores)
    scored = [it for it in scores if not it.run.is_named(UNSCORED)]
    columns = {it: suite_report.in_column(scored, runs, it) for it in suite_report.COLUMNS}
    means = suite_report.print_means(columns)
    tuning = suite_report.print_tuning(scores)
    suite_report.print_beside_pytorch(scores, usual)
    failed = [it.run.key for it in scores if it.failure]
    agreeing = sum("difference" in it.result and not it.failure for it in scores)
    print(f"{len(scores)} of {len(chosen)} runs are done, and {agreeing} exports agree with PyTorch")
    print(f"failed: {', '.join(failed) or 'none'}")
    if options.plot:
        options.plot.write_text(suite_report.plot(columns))
    write_json(
        options.json, {"means": means, "tuning": tuning, "runs": [it.result | {"ratio": it.ratio} for it in scores]}
    )
    return int(bool(failed) or len(scores) < len(chosen))


def main() -> int:
    options, tune_options = parse_options()
    runs = list_runs(options.suite, options.yardstick)
    chosen = choose(runs, options)
    if not chosen:
        raise ChildProcessError(f"{options.suite} has no such models")
    options.out.mkdir(parents=True, exist_ok=True)
    Benchmark(options, tune_options).run(chosen)
    return report(runs, chosen, options)


if __name__ == "__main__":
    run_benchmark(main)
