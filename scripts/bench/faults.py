#!/usr/bin/env python3
"""What does a variant that faults cost a run? Needs a GPU.

Times the whole `tune` command on the same right variants, with and without some that trap, after a run that fills the
cubin cache. Exits with 1 if a fault costs 2 s or more.
"""

import time

from support.common import Record, make_parser, note, run_benchmark, write_json
from support.fresh_run import tune_afresh

TARGET_S = 2.0
# As in bench/faults.lua.
MOST_FAULTS = 100


def time_run(program: str, gpu: int, fault_count: int) -> Record:
    started_s = time.monotonic()
    result = tune_afresh(program, gpu, "faults.lua", "--shape", f"faults={fault_count}", "--strategy", "exhaustive")
    wall_s = time.monotonic() - started_s
    outcomes = result["outcomes"]
    note(f"{wall_s:.2f} s for {outcomes}")
    if outcomes.get("fault", 0) != fault_count or outcomes["timed"] != result["trials"] - fault_count:
        raise ChildProcessError(f"expected {fault_count} faults and no other failure, not {result['failures']}")
    return {"gpu": result["gpu"], "wall_s": wall_s, "outcomes": outcomes, "profile": result["profile"]}


def main() -> int:
    parser = make_parser(__doc__, gpu=True)
    parser.add_argument("--faults", type=int, default=5, metavar="N", help="default: 5")
    options = parser.parse_args()
    if not 1 <= options.faults <= MOST_FAULTS:
        parser.error(f"--faults must be from 1 to {MOST_FAULTS}")
    _, clean, faulty = (time_run(options.tune, options.gpu, count) for count in (0, 0, options.faults))
    cost_s = (faulty["wall_s"] - clean["wall_s"]) / options.faults
    print(f"{clean['gpu']}: {clean['wall_s']:.2f} s without faults, {faulty['wall_s']:.2f} s with {options.faults}")
    print(f"one fault costs {cost_s:.2f} s (target: under {TARGET_S:g} s)")
    write_json(options.json, {"fault_s": cost_s, "faults": options.faults, "clean": clean, "faulty": faulty})
    return int(cost_s >= TARGET_S)


if __name__ == "__main__":
    run_benchmark(main)
