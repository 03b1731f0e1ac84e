#!/usr/bin/env python3
"""Compares tunefork.optimize with eager PyTorch and torch.compile, on files that define Model and get_inputs.

A call's time is wall-clock, among calls in a row without gradients, and the median of several rounds. The host's share
is the time until a call returns, when the GPU is idle. The package must be installed, or on PYTHONPATH with `tune` on
PATH. For a tuning time from empty caches, set TUNEFORK_CACHE to a new folder and CUDA_CACHE_DISABLE=1."""

import argparse
import json
import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import tunefork


def median_us(call: Callable[[], Any], count: int, waits: bool) -> float:
    spans_s = []
    for _ in range(15):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        if waits:
            torch.cuda.synchronize()
        spans_s.append((time.perf_counter() - start) / count)
    return 1e6 * statistics.median(spans_s)


def compare(path: Path, precision: str | None, budget: str) -> dict[str, Any]:
    source = runpy.run_path(str(path))
    model = source["Model"](*source.get("get_init_inputs", list)()).cuda()
    inputs = [it.cuda() if torch.is_tensor(it) else it for it in source["get_inputs"]()]
    start = time.perf_counter()
    fast = tunefork.optimize(model, inputs, precision, budget)
    row: dict[str, Any] = {"model": path.stem, "tuning_s": time.perf_counter() - start}
    for name, runner in (("eager", model), ("compiled", torch.compile(model)), ("tunefork", fast)):

        def call(runner: Any = runner) -> Any:
            return runner(*inputs)

        row[f"{name}_us"], row[f"{name}_host_us"] = median_us(call, 20, True), median_us(call, 1, False)
    return row | {"speedup": min(row["eager_us"], row["compiled_us"]) / row["tunefork_us"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--precision", help="default: what PyTorch allows")
    parser.add_argument("--time", default="2m", help="for tuning each model")
    parser.add_argument("--json", type=Path, help="also write the figures there")
    options, rows = parser.parse_args(), []
    for path in options.models:
        torch.compiler.reset()
        with torch.no_grad():
            rows.append(compare(path, options.precision, options.time))
        print(path.stem, *(f"{name}={it:.2f}" for name, it in rows[-1].items() if name != "model"), flush=True)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
