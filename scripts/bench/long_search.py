#!/usr/bin/env python3
"""What share of a long live run goes into choosing trials, and how long does the finished job take again? Needs a GPU.

Runs the default strategy with an empty cubin cache on a space whose trials are as cheap as trials get, then runs the
same command again. Exits with 1 if proposing takes a tenth of the wall time, or the second run compiles or takes 3 s.
"""

import os
import tempfile
import time
from pathlib import Path

from support.common import Record, json_lines, make_parser, run_benchmark, run_tune, write_json

SCRIPT = Path(__file__).resolve().with_name("support") / "long_search.lua"
TARGET_SHARE = 0.1
TARGET_AGAIN_S = 3.0


def timed_run(program: str, arguments: list[str]) -> Record:
    started_s = time.monotonic()
    result = json_lines(run_tune(program, *arguments))[0]
    return {key: result[key] for key in ("gpu", "trials", "profile")} | {"wall_s": time.monotonic() - started_s}


def main() -> int:
    parser = make_parser(__doc__, gpu=True)
    parser.add_argument("--budget", type=int, default=10_000, metavar="TRIALS", help="default: 10000")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNEFORK_CACHE"] = str(Path(folder, "cache"))
        arguments = ["--space", str(SCRIPT), "--gpu", str(options.gpu), "--budget", str(options.budget)]
        arguments += ["--cache", "warm"]  # flushing L2 would lengthen the trials, and so flatter the share
        first, again = (timed_run(options.tune, [*arguments, "--out", folder, "--json"]) for _ in range(2))
    share = first["profile"]["proposing_s"] / first["wall_s"]
    print(f"{first['gpu']}: {first['trials']} trials in {first['wall_s']:.1f} s, {share:.1%} of it proposing")
    print(f"the same command again: {again['wall_s']:.2f} s, {again['profile']['compiles']} compiles")
    write_json(options.json, {"proposing_share": share, "first": first, "again": again})
    return int(share >= TARGET_SHARE or again["wall_s"] >= TARGET_AGAIN_S or again["profile"]["compiles"] > 0)


if __name__ == "__main__":
    run_benchmark(main)
