#!/usr/bin/env python3
"""Times the resuming of long journals, and takes the peak memory of `tune` itself. Needs no GPU.

Each journal is one real trial record repeated with other configurations and spans. Resuming is a whole run of `tune`
against the tests' fake workers: it reads the journal, adds ten trials and holds the finals. The ordinary run tunes a
shipped script with the real compiler and the fake GPU. Build the tests first.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.common import Record, make_parser, print_table, write_json

NEW_TRIALS = 10
DIGITS = "abcdefg"
SCRIPT = """
local params = {}
for name in ("%s"):gmatch(".") do params[name] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 } end
local function run(t, span_ns, defines)
  return launch { code = "", kernel = "k", grid = 1, block = 32, args = { t.y, span_ns, 0 }, defines = defines }
end
return task {
  name = "long", shapes = { small = { n = 32 } }, params = params,
  tensors = function(s) return { y = output("f32", s.n) } end,
  reference = function(t) return run(t, 1000, {}) end,
  constraints = { some = function(a, b) return a + b < 19 end },
  plan = function(p, s, t) return run(t, 5000 + p.a, p) end,
}
"""


def measure(command: list[str], environment: dict[str, str]) -> tuple[float, float, Record]:
    """Seconds, peak megabytes and the first result. The kernel's own account of a child would include its workers."""
    with tempfile.TemporaryFile() as output:
        start_s, peak_kilobytes = time.monotonic(), 0
        process = subprocess.Popen([*command, "--json"], stdout=output, env=os.environ | environment)
        while process.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak_kilobytes = int(found[1]) if found else peak_kilobytes
            time.sleep(0.002)
        seconds = time.monotonic() - start_s
        if process.returncode:
            sys.exit(f"{' '.join(command)} ended with status {process.returncode}")
        output.seek(0)
        return seconds, peak_kilobytes / 1024, json.loads(output.readline())


def children_cpu_s() -> float:
    return os.times().children_user + os.times().children_system


def lengthen(journal: Path, trials: int) -> None:
    """From the default's trial alone, which is number 0, to that many."""
    record = next(entry for entry in map(json.loads, journal.read_text().splitlines()) if "outcome" in entry)
    draws = random.Random(0)
    with journal.open("a") as file:
        for number in draws.sample(range(1, 10 ** len(DIGITS)), trials - 1):
            record["config"] = dict(zip(DIGITS, map(int, f"{number:0{len(DIGITS)}}"), strict=True))
            record["span_ns"] = record["low_ns"] = record["high_ns"] = round(draws.uniform(5000, 50000), 1)
            record["binary_key"] = f"{draws.getrandbits(128):032x}"
            file.write(json.dumps(record, separators=(",", ":")) + "\n")


def resume(tune: Path, folder: Path, trials: int, environment: dict[str, str]) -> Record:
    script, out = folder / "long.lua", folder / str(trials)
    script.write_text(SCRIPT % DIGITS)
    environment = environment | {"TUNEFORK_COMPILE_WORKER": str(tune.parent / "tests/fake_compile_worker")}
    command = [str(tune), f"--space={script}", f"--out={out}"]
    measure([*command, "--budget=1"], environment)
    (journal,) = out.glob("*/*.journal.jsonl")
    lengthen(journal, trials)
    cpu_s = -children_cpu_s()
    seconds, megabytes, result = measure([*command, f"--budget={trials + NEW_TRIALS}"], environment)
    cpu_s += children_cpu_s()
    if result["new_trials"] != NEW_TRIALS:
        sys.exit(f"the journal of {trials} trials was not resumed whole")
    size = journal.stat().st_size / 2**20
    return {
        "trials": trials,
        "journal_mb": size,
        "s": seconds,
        "cpu_s": cpu_s,
        "cpu_us_a_trial": 1e6 * cpu_s / trials,
        "peak_mb": megabytes,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--space", default="gemm_gelu.lua", help="the script of the ordinary run; empty for none")
    options = parser.parse_args()
    tune = Path(options.tune).resolve()
    with tempfile.TemporaryDirectory() as folder:
        environment = {"TUNEFORK_GPU_WORKER": str(tune.parent / "tests/fake_gpu_worker"), "TUNEFORK_CACHE": folder}
        rows = [resume(tune, Path(folder), trials, environment) for trials in options.trials]
        print_table(
            ["trials", "journal, MB", "wall, s", "CPU, s", "CPU a trial, us", "peak, MB"], [[*r.values()] for r in rows]
        )
        figures: Record = {"resuming": rows}
        if options.space:
            command = [str(tune), f"--space={options.space}", f"--out={folder}"]
            _, megabytes, _ = measure(command, environment | {"FAKE_SPANS": "hash"})
            print(f"An ordinary run of {options.space}, with its defaults, peaks at {megabytes:.0f} MB.")
            figures["ordinary_peak_mb"] = megabytes
    write_json(options.json, figures)


if __name__ == "__main__":
    main()
