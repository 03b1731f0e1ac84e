"""Tunes tiled_gemm.cu with both tuners on one GPU: validation on, compile caches empty, L2 warm.

First `tune` tries the whole space. That gives its configurations a second, counted over the whole process, and one
table of spans by which every later pick of either tuner is judged. Then each tuner searches, seed after seed, until
its time is spent. A search arrives when the configuration that it has itself measured as fastest is, by the table,
within 2% of the best. Our clock starts with the process; Kernel Tuner's starts after its imports and its reference,
and its configurations a second leave out its start-up too.
"""

import contextlib
import importlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import kernel_tuner
import numpy
from kernel_tuner.searchspace import Searchspace

from support.common import Record, note, print_table, run_tune

SCRIPT = Path(__file__).resolve().with_name("tiled_gemm.lua")
SIZE = 2048
PARAMETERS = {
    "THREADS_X": [8, 16, 32],
    "THREADS_Y": [4, 8, 16],
    "ROWS": [2, 4, 8],
    "COLUMNS": [4, 8],
    "DEPTH": [8, 16, 32],
    "UNROLL": [4, 32],
    "PREFETCH": [0, 1],
}
RESTRICTIONS = ["THREADS_X * THREADS_Y >= 64", "(THREADS_Y * ROWS + THREADS_X * COLUMNS + 8) * DEPTH * 4 <= 48 * 1024"]
NEAR_BEST = 1.02
# Outputs are about 45 in size, and fp32 sums of 2048 products stray by up to about 5e-4.
ABSOLUTE_TOLERANCE = 2e-3
# A search with less time than this would be cut off before it could say anything.
SHORTEST_SEARCH_S = 5.0
JOURNAL_POLL_S = 0.01

Config = tuple[int, ...]


def config_of(values: Record) -> Config:
    return tuple(int(values[name]) for name in PARAMETERS)


@dataclass
class Search:
    """One run of one tuner, as seen from outside."""

    near_best: set[Config]
    cap_s: float
    started_s: float = field(default_factory=time.monotonic)
    spans_ns: dict[Config, float] = field(default_factory=dict)
    seen_s: list[float] = field(default_factory=list)
    ended_s: float = 0.0

    def elapsed_s(self) -> float:
        return time.monotonic() - self.started_s

    def observe(self, config: Config, span_ns: float) -> None:
        if config not in self.spans_ns:
            self.spans_ns[config] = span_ns
            self.seen_s.append(self.elapsed_s())

    def pick(self) -> Config | None:
        return min(self.spans_ns, key=self.spans_ns.__getitem__, default=None)

    def arrived(self) -> bool:
        return self.pick() in self.near_best

    def is_over(self) -> bool:
        self.ended_s = self.elapsed_s()
        return self.arrived() or self.ended_s >= self.cap_s


def follow_journal(folder: Path, process: subprocess.Popen[bytes]) -> Iterator[Record]:
    """Each record as soon as it is whole, and an empty one now and then, until the process ends."""
    read_bytes, running = 0, True
    while running:
        time.sleep(JOURNAL_POLL_S)
        running = process.poll() is None
        for path in folder.glob("*/*.journal.jsonl"):
            with path.open("rb") as journal:
                journal.seek(read_bytes)
                for line in journal.read().split(b"\n")[:-1]:
                    read_bytes += len(line) + 1
                    yield json.loads(line) if line else {}
        yield {}


def search_with_tune(tune: str, search: Search, *options: str) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        out = Path(folder, "reports")
        command = [tune, "--space", str(SCRIPT), "--gpu", "0", "--cache", "warm", "--out", str(out), *options]
        environment = os.environ | {"TUNEFORK_CACHE": str(Path(folder, "cache"))}
        search.started_s = time.monotonic()
        with subprocess.Popen(command, env=environment, stdout=sys.stderr) as process:
            try:
                for record in follow_journal(out, process):
                    if record.get("record") == "trial" and record.get("outcome") == "timed":
                        search.observe(config_of(record["config"]), record["span_ns"])
                    if search.is_over():
                        break
            finally:
                process.kill()
    if process.returncode not in (0, -signal.SIGKILL):
        raise ChildProcessError(f"{' '.join(command)} ended with status {process.returncode}")


class SearchOverError(Exception):
    """Leaves Kernel Tuner's loop from the callback that it makes after each measurement."""


class KernelTuner:
    def __init__(self, strategy: str, backend: str) -> None:
        self.strategy, self.backend = strategy, backend
        x, w = numpy.random.default_rng(0).standard_normal((2, SIZE, SIZE), dtype=numpy.float32)
        self.arguments = [numpy.zeros_like(x), x, w, numpy.int32(SIZE), numpy.int32(SIZE)]
        self.answer = (x.astype(numpy.float64) @ w.T.astype(numpy.float64)).astype(numpy.float32)
        # Kernel Tuner would otherwise import these on its clock.
        for module in ("cupy", "cuda.bindings.driver", "cuda.bindings.nvrtc", "cuda.bindings.runtime"):
            with contextlib.suppress(ImportError):
                importlib.import_module(module)

    def search(self, search: Search, seed: int) -> None:
        def observe(result: Record) -> int:
            search.observe(config_of(result), 1e6 * result["time"])
            if search.is_over():
                raise SearchOverError
            return 0

        random.seed(seed)
        numpy.random.seed(seed)
        if "cupy" in sys.modules:
            sys.modules["cupy"].clear_memo()
        with tempfile.TemporaryDirectory() as cache, contextlib.redirect_stdout(sys.stderr):
            os.environ["CUPY_CACHE_DIR"] = cache
            search.started_s = time.monotonic()
            with contextlib.suppress(SearchOverError):
                kernel_tuner.tune_kernel(
                    "tiled_gemm",
                    SCRIPT.with_suffix(".cu").read_text(),
                    (SIZE, SIZE),
                    self.arguments,
                    PARAMETERS,
                    restrictions=list(RESTRICTIONS),
                    block_size_names=["THREADS_X", "THREADS_Y"],
                    grid_div_x=["THREADS_X", "COLUMNS"],
                    grid_div_y=["THREADS_Y", "ROWS"],
                    answer=[self.answer, None, None, None, None],
                    atol=ABSOLUTE_TOLERANCE,
                    lang=self.backend,
                    compiler_options=["--std=c++17"],
                    strategy=self.strategy,
                    strategy_options={"time_limit": search.cap_s, "max_fevals": sys.maxsize},
                    metrics={"observed": observe},
                    quiet=True,
                )
            search.is_over()

    def search_on_any_backend(self, search: Search, seed: int) -> None:
        """Its two NVRTC backends need different packages, so CuPy stands in when the first cannot run at all."""
        try:
            self.search(search, seed)
        except Exception as error:
            if self.backend == "cupy" or search.spans_ns:
                raise
            note(f"Kernel Tuner's {self.backend} backend failed ({error!r}); trying cupy")
            self.backend = "cupy"
            self.search(search, seed)


def search_repeatedly(run: Callable[[Search, int], None], near_best: set[Config], cap_s: float) -> list[Search]:
    searches: list[Search] = []
    deadline_s = time.monotonic() + cap_s
    while not searches or deadline_s - time.monotonic() >= SHORTEST_SEARCH_S:
        search = Search(near_best, deadline_s - time.monotonic())
        run(search, len(searches) + 1)
        searches.append(search)
        ending = "arrived" if search.arrived() else "did not arrive"
        note(f"seed {len(searches)}: {ending} in {search.ended_s:.1f} s and {len(search.spans_ns)} configurations")
    return searches


def summarise(searches: list[Search], table_ns: dict[Config, float]) -> Record:
    """Seconds to arrive are all the seconds spent over the arrivals, so that searches which were cut off count too."""
    runs: list[Record] = []
    for search in searches:
        pick = search.pick()
        runs.append(
            {
                "seconds": search.ended_s,
                "arrived": search.arrived(),
                "configurations": len(search.spans_ns),
                "pick": pick and dict(zip(PARAMETERS, pick, strict=True)),
                "pick_us": table_ns[pick] / 1e3 if pick is not None and pick in table_ns else None,
            }
        )
    arrivals = sum(search.arrived() for search in searches)
    seconds = [search.ended_s for search in searches]
    return {
        "runs": runs,
        "arrivals": arrivals,
        "seconds_to_arrive": sum(seconds) / arrivals if arrivals else max(seconds),
        "best_pick_us": min((run["pick_us"] for run in runs if run["pick_us"]), default=None),
    }


def steady_rate(searches: list[Search]) -> float:
    timed = [search.seen_s for search in searches if len(search.seen_s) > 1]
    if not timed:
        raise ValueError("Kernel Tuner measured too few configurations to give a rate; allow it more time")
    return sum(len(seen) - 1 for seen in timed) / sum(seen[-1] - seen[0] for seen in timed)


def print_race(result: Record) -> None:
    ours, theirs = result["tune"], result["kernel_tuner"]
    rows = [["configurations a second", ours["rate"], theirs["rate"], ours["rate"] / theirs["rate"]]]
    if result["judged"]:
        times = [f"{'' if side['arrivals'] else '> '}{side['seconds_to_arrive']:.1f}" for side in (ours, theirs)]
        bound = "" if ours["arrivals"] and theirs["arrivals"] else "> " if ours["arrivals"] else "< "
        ratio = f"{bound}{theirs['seconds_to_arrive'] / ours['seconds_to_arrive']:.1f}"
        rows += [
            ["seconds to within 2% of the best", *times, ratio if ours["arrivals"] or theirs["arrivals"] else None],
            ["searches that arrived", *(f"{side['arrivals']} of {len(side['runs'])}" for side in (ours, theirs)), None],
            ["best pick, by the table (us)", ours["best_pick_us"], theirs["best_pick_us"], None],
        ]
    print_table(["", "tune", f"Kernel Tuner {theirs['version']} ({theirs['setting']})", "ratio"], rows)
    print(
        f"{result['timed']} of {result['allowed']} configurations were timed; the best took {result['best_us']:.1f} us."
    )
    if result["judged"]:
        print(f"{result['near_best']} are within 2% of it.")
    else:
        print("The table is not complete, so the searches were not judged.")


def race(tune: str, caps_s: dict[str, float], strategy: str, backend: str) -> Record:
    """`caps_s` has the seconds for "table", "tune" and "kernel_tuner"."""
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    allowed = json.loads(run_tune(tune, "check", "--space", str(SCRIPT), "--json"))["allowed"]
    if allowed != Searchspace(PARAMETERS, list(RESTRICTIONS), sys.maxsize).size:
        raise ValueError(f"{SCRIPT.name} and the space given to Kernel Tuner differ")
    whole_space = ("--budget", str(allowed), "--time", "1h")

    table = Search(set(), caps_s["table"])
    search_with_tune(tune, table, "--strategy", "exhaustive", *whole_space)
    best_ns = min(table.spans_ns.values(), default=None)
    if best_ns is None:
        raise ValueError("tune timed no configuration")
    judged = len(table.spans_ns) == allowed
    near_best = {config for config, span_ns in table.spans_ns.items() if judged and span_ns <= NEAR_BEST * best_ns}
    ours: Record = {"rate": len(table.spans_ns) / table.ended_s}
    note(f"tune: {len(table.spans_ns)} configurations in {table.ended_s:.1f} s, {len(near_best)} near the best")

    def our_search(search: Search, seed: int) -> None:
        # One trial short of the space, so that the default strategy searches and does not just list.
        search_with_tune(tune, search, "--seed", str(seed), "--budget", str(allowed - 1), "--time", "1h")

    if judged:
        ours |= summarise(search_repeatedly(our_search, near_best, caps_s["tune"]), table.spans_ns)
    note("Kernel Tuner:")
    rival = KernelTuner(strategy, backend)
    searches = search_repeatedly(rival.search_on_any_backend, near_best, caps_s["kernel_tuner"])
    theirs = summarise(searches, table.spans_ns) | {"rate": steady_rate(searches)}
    theirs |= {"version": kernel_tuner.__version__, "setting": f"{rival.backend}, {strategy}"}

    result = {"allowed": allowed, "timed": len(table.spans_ns), "best_us": best_ns / 1e3, "judged": judged}
    result |= {"near_best": len(near_best), "cores": len(os.sched_getaffinity(0))}
    spans = [[*config, span_ns] for config, span_ns in table.spans_ns.items()]
    return result | {"tune": ours, "kernel_tuner": theirs, "columns": [*PARAMETERS, "span_ns"], "table": spans}
