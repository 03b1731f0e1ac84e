#!/usr/bin/env python3
"""Builds and runs the example consumers, then runs every stored winner of the shipped tasks in each export format.

Prints its error against float64 PyTorch, launched directly and from a CUDA graph; its span beside the one that `tune`
reported; and the host time that the launcher adds to raw launches, with inputs and outputs at new addresses on each
call. That time is also shown for a workspace that moves too. Needs a GPU, nvcc, CMake and PyTorch. Exits 1 if a bound
is missed.
"""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from support.export_builds import CONSUMERS, ROOT, Builder, call

SPAN_SHARE, SPAN_SLACK_US, HOST_LIMIT_US = 0.03, 0.2, 1.0
TASKS = ["gemm_gelu", "linear_gelu", "dilated_conv", "gibbs", "batch_norm"]
# Unless they are asked for by name, these are left out when they have no winners.
NETWORKS = ["lenet5", "densenet201"]
Builds = dict[tuple[str, ...], Future[Path]]


def stored_results(winners: Path, task: str, gpu: str, arch: int) -> list[dict[str, Any]]:
    """Those of this GPU, or else of the first that has its architecture."""
    documents = [json.loads(path.read_text()) for path in sorted(winners.glob(f"*/{task}.json"))]
    documents = [it for it in documents if it["results"][0]["provenance"]["device"]["arch"] == arch]
    if not documents:
        print(f"{task}: no winners under {winners}")
        return []
    document = min(documents, key=lambda it: it["gpu"] != gpu)
    if document["gpu"] != gpu:
        print(f"{task}: tuned on {document['gpu']}, so its spans do not compare with those of this {gpu}")
    by_time = [it for it in document["results"] if it.get("objective", "time") == "time"]
    return [it for it in by_time if (it["stage"], it["cache"], it["timer"]) == ("main", "cold", "cupti")]


def check_result(module: Any, task: str, result: dict[str, Any], builds: Builds) -> list[str]:
    """Prints a line for each format, and returns the bounds missed. A result with no winner is of an untuned shape."""
    from support.export_checks import Case

    precision, stored_us = result["precision"], result.get("winner", {}).get("span_us")
    case, missed = Case(module, task, result["sizes"], precision), []
    for form in ("c", "cuda", "torch"):
        label = f"{task:13}{result['shape']:8}{precision:5}{form:6}"
        try:
            launch, overhead = (case.run_model, None) if form == "torch" else case.native(builds[task, form].result())
            error, graph_error, span_us = case.measure(launch)
            host_us, moving_us = (overhead(0), overhead(256)) if overhead else (0.0, 0.0)
        except (RuntimeError, UserWarning) as failure:
            print(f"{label}FAILED: {failure}")
            missed.append("failure")
            continue
        bounds = {
            "error": error <= result["validation"]["tolerance"],
            "graph": graph_error <= result["validation"]["tolerance"],
            "span": not stored_us or abs(span_us - stored_us) <= max(SPAN_SHARE * stored_us, SPAN_SLACK_US),
            "host": host_us < HOST_LIMIT_US,
        }
        own = [name for name, holds in bounds.items() if not holds]
        against = f" tune {stored_us:8.2f} {span_us / stored_us - 1:+6.1%}" if stored_us else ""
        host = f" host +{host_us:.2f} us, +{moving_us:.2f} if the workspace moves" if overhead else ""
        verdict = f"  MISSED {' '.join(own)}" if own else ""
        print(f"{label}error {error:.1e} graph {graph_error:.1e} span {span_us:8.2f} us{against}{host}{verdict}")
        missed += own
    return missed


def check_task(task: str, results: list[dict[str, Any]], builds: Builds) -> list[str]:
    from support.export_checks import MODELS, load_module

    module = load_module(builds[task, "torch"].result())
    untuned = {"shape": "untuned", "sizes": MODELS[task][1], "winner": {}}
    if task not in NETWORKS or results[0].get("general"):
        results = [*results, results[0] | untuned]
    return [name for result in results for name in check_result(module, task, result, builds)]


def start_builds(pool: ThreadPoolExecutor, builder: Builder, task: str) -> Builds:
    first = pool.submit(builder.library, task, "c")

    def once_cached(build: Any, *arguments: str) -> Path:
        wait([first])
        return build(task, *arguments)

    cuda, module = pool.submit(once_cached, builder.library, "cuda"), pool.submit(once_cached, builder.module)
    return {(task, "c"): first, (task, "cuda"): cuda, (task, "torch"): module}


def run(builder: Builder, gpu: str, tasks: list[str], consumers: list[str]) -> list[str]:
    started_s, missed = time.monotonic(), []
    results = {task: stored_results(builder.winners, task, gpu, builder.arch) for task in tasks}
    builds: Builds = {}
    with ThreadPoolExecutor(64) as pool:
        programs = {name: pool.submit(builder.consumer, name) for name in consumers}
        for task in filter(results.get, tasks):
            builds |= start_builds(pool, builder, task)
        import support.export_checks  # noqa: F401 (PyTorch loads while the compilers work)
    print(f"built, and the consumers run, after {time.monotonic() - started_s:.0f} s")
    for name, program in programs.items():
        print(f"--- {name} consumer\n{program.exception() or program.result().rstrip()}")
        missed += ["consumer"] if program.exception() else []
    print("--- winners")
    for task in tasks:
        try:
            missed += check_task(task, results[task], builds) if results[task] else ["no winners"]
        except RuntimeError as failure:
            print(f"{task} FAILED: {failure}")
            missed.append("failure")
    tally = ", ".join(f"{name} x {missed.count(name)}" for name in sorted(set(missed)))
    print(f"{time.monotonic() - started_s:.0f} s; missed: {tally or 'nothing'}")
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="an installation or bundle: the folder that has bin/tune")
    parser.add_argument("--from", dest="winners", type=Path, default=ROOT / "reports")
    parser.add_argument("--tasks", nargs="*", choices=TASKS + NETWORKS, help="default: all, but no untuned network")
    parser.add_argument("--consumers", nargs="*", choices=list(CONSUMERS), default=list(CONSUMERS))
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    described = call("nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader")
    gpu, capability = described.splitlines()[0].rsplit(", ", 1)
    with tempfile.TemporaryDirectory() as scratch:
        arch = int(capability.replace(".", ""))
        builder = Builder(options.prefix.resolve(), options.winners.resolve(), Path(scratch), arch)
        tasks = options.tasks
        if tasks is None:
            tasks = TASKS + [task for task in NETWORKS if stored_results(builder.winners, task, gpu, arch)]
        return int(bool(run(builder, gpu, tasks, options.consumers)))


if __name__ == "__main__":
    sys.exit(main())
