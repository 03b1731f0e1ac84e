"""The processor time that each tuner spends on a configuration of a file that only nvcc compiles. Needs no GPU.

Both start with empty caches, and one compiler at a time. Kernel Tuner builds a library for each configuration, and
calls a function in it that does nothing. `tune` has the parameters as template arguments, and then as macros.
"""

import contextlib
import ctypes
import functools
import json
import os
import resource
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from kernel_tuner import tune_kernel

from support.common import Record, note, print_table, run_tune

SOURCE = Path(__file__).with_name("host_code.cu")
PARAMETERS = {"THREADS": [32, 64, 96, 128, 192, 256, 384, 512], "ITEMS": [1, 2, 3, 4, 5, 6, 8, 12]}
COUNT = len(PARAMETERS["THREADS"]) * len(PARAMETERS["ITEMS"])
LAUNCHES = {
    "template arguments": 'kernel = ("by_template<%d, %d>"):format(p.THREADS, p.ITEMS), defines = {}',
    "macros": 'kernel = "by_macro"',
}
SCRIPT = """return task {{
  name = "sums",
  shapes = {{ one = {{ rows = 64, columns = 4096 }} }},
  tensors = function(s) return {{ matrix = input("f32", s.rows, s.columns), sums = output("f32", s.rows) }} end,
  params = {{ {params} }},
  plan = function(p, s, t)
    return launch {{ source = {source}, {launch}, grid = s.rows, block = p.THREADS,
                    args = {{ t.matrix, t.sums, s.columns }} }}
  end,
}}
"""
PR_SET_CHILD_SUBREAPER = 36


def processor_seconds(action: Callable[[], object]) -> float:
    """With every process that it starts. Those that outlive their parents become this one's, and so are counted."""

    def used() -> float:
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    before = used()
    action()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    return used() - before


def compile_with_tune(program: str, launch: str, folder: Path) -> None:
    params = ", ".join(f"{name} = {{ {json.dumps(values)[1:-1]} }}" for name, values in PARAMETERS.items())
    script = folder / "sums.lua"
    script.write_text(SCRIPT.format(params=params, source=json.dumps(str(SOURCE)), launch=launch))
    os.environ["TUNEFORK_CACHE"] = tempfile.mkdtemp(dir=folder)
    output = run_tune(program, "check", "--space", str(script), "--compile", str(COUNT), "--jobs", "1", "--json")
    compilers = [variant.get("compiler", "") for variant in json.loads(output)["compiled"]]
    if len(compilers) != COUNT or not all(name.startswith("nvcc") for name in compilers):
        raise ValueError(f"nvcc did not compile all {COUNT} configurations: {output}")


def compile_with_kernel_tuner(count: int, folder: Path) -> None:
    with contextlib.chdir(folder):
        results, _ = tune_kernel(
            "run", SOURCE.read_text(), 1, [np.int32(0), np.int32(0)], PARAMETERS, lang="C", compiler="nvcc",
            compiler_options=["-arch=sm_90a", "-std=c++17"], strategy="random_sample",
            strategy_options={"max_fevals": count}, block_size_names=["THREADS"], iterations=1, quiet=True,
        )  # fmt: skip
    if [result["time"] for result in results] != [1] * count:
        raise ValueError(f"Kernel Tuner did not build {count} configurations: {results}")


def compare_compiling(program: str, kernel_tuner_count: int) -> Record:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        theirs_s = processor_seconds(lambda: compile_with_kernel_tuner(kernel_tuner_count, folder)) / kernel_tuner_count
        note(f"Kernel Tuner: {theirs_s:.2f} s a configuration")
        ours_s = {
            kind: processor_seconds(functools.partial(compile_with_tune, program, launch, folder)) / COUNT
            for kind, launch in LAUNCHES.items()
        }
    print_table(
        ["tuner", "configurations", "processor seconds each", "times as fast"],
        [["Kernel Tuner", kernel_tuner_count, theirs_s, 1]]
        + [[f"Tunefork, {kind}", COUNT, seconds, theirs_s / seconds] for kind, seconds in ours_s.items()],
    )
    return {"kernel_tuner_s": theirs_s, "tunefork_s": ours_s}
