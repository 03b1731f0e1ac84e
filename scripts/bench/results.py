#!/usr/bin/env python3
"""How does the cost of stored results grow? Needs the tests' fake workers, and no GPU.

Tunes a sweep of few shapes and one of many, and gives the processor time of that, an unchanged rerun, a report, a
comparison and a merge. Then gives that of a rerun after many edits of the kernel, beside one after none.
Exits with 1 if any cost grows more than twice as fast as the shapes, or the edits more than treble a rerun.
"""

import os
import resource
import shutil
import tempfile
from pathlib import Path

from support.common import make_parser, note, print_table, run_benchmark, run_tune, write_json

SCRIPT = """
local function run(t, span_ns, code)
  return launch { code = "__global__ void k(float *y, int, int) { y[threadIdx.x] = " .. code .. "; }", kernel = "k",
                  grid = 1, block = 32, args = { t.y, span_ns, 0 } }
end
local shapes, values = {}, {}
for i = 1, @SHAPES@ do shapes["s" .. i] = { n = 32 * i } end
for i = 1, @VARIANTS@ do values[i] = i end
return task {
  name = "sweep", shapes = shapes, params = { x = values },
  tensors = function(s) return { y = output("f32", s.n) } end,
  reference = function(t) return run(t, 1000, 0) end,
  plan = function(p, _, t) return run(t, 5000 + 300 * p.x, @EDITION@) end,
}
"""
GROWTH_ALLOWANCE = 2
DEAD_TRIALS_ALLOWANCE = 3


def processor_s(program: str, *arguments: str) -> float:
    def so_far() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before_s = so_far()
    run_tune(program, *arguments)
    return so_far() - before_s


def tuning(script: Path, out: Path, shapes: int, variants: int, edition: int) -> list[str]:
    """Writes the script, and gives the arguments that tune it."""
    text = SCRIPT.replace("@SHAPES@", str(shapes)).replace("@VARIANTS@", str(variants))
    script.write_text(text.replace("@EDITION@", str(edition)))
    return [f"--space={script}", "--gpu=0", "--jobs=1", "--strategy=exhaustive", "--no-sanitize", f"--out={out}"]


def sweep_costs(program: str, folder: Path, shapes: int) -> dict[str, float]:
    old, new = folder / f"old{shapes}", folder / f"new{shapes}"
    arguments = tuning(folder / "sweep.lua", new, shapes, 4, 1)
    costs = {"tune": processor_s(program, *arguments), "rerun": processor_s(program, *arguments)}
    shutil.copytree(new, old)
    costs["retime"] = processor_s(program, *arguments, "--retime")
    costs["report"] = processor_s(program, "report", str(new))
    costs["compare"] = processor_s(program, "compare", str(old), str(new))
    costs["merge"] = processor_s(program, "merge", str(old), str(new), f"--out={folder}/merged{shapes}")
    note(f"{shapes} shapes: {costs}")
    return costs


def rerun_costs(program: str, folder: Path, edits: int) -> list[float]:
    """Before the first edit, and after the last."""
    costs = []
    for edition in range(edits + 1):
        arguments = tuning(folder / "sweep.lua", folder / "edited", 6, 200, edition)
        run_tune(program, *arguments)
        if edition in (0, edits):
            costs.append(min(processor_s(program, *arguments) for _ in range(3)))
    return costs


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--shapes", type=int, nargs=2, default=[500, 5000], metavar="N", help="default: 500 5000")
    parser.add_argument("--edits", type=int, default=100, metavar="N", help="default: 100")
    options = parser.parse_args()
    workers = Path(options.tune).resolve().with_name("tests")
    os.environ["TUNEFORK_GPU_WORKER"] = str(workers / "fake_gpu_worker")
    os.environ["TUNEFORK_COMPILE_WORKER"] = str(workers / "fake_compile_worker")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNEFORK_CACHE"] = str(Path(folder, "cache"))
        few, many = (sweep_costs(options.tune, Path(folder), shapes) for shapes in options.shapes)
        reruns = rerun_costs(options.tune, Path(folder), options.edits)
    growth = {command: many[command] / few[command] for command in few}
    print_table(
        ["command", *(f"seconds at {shapes} shapes" for shapes in options.shapes), "ratio"],
        ([command, few[command], many[command], growth[command]] for command in few),
    )
    print(f"a rerun of 1,200 trials: {reruns[0]:.3f} s, and {reruns[-1]:.3f} s after {options.edits} edits")
    write_json(options.json, {"few": few, "many": many, "reruns_s": reruns})
    too_steep = max(growth.values()) > GROWTH_ALLOWANCE * options.shapes[1] / options.shapes[0]
    return int(too_steep or reruns[-1] > DEAD_TRIALS_ALLOWANCE * reruns[0])


if __name__ == "__main__":
    run_benchmark(main)
