"""Exports a task in each format and builds what scripts/bench/export.py loads, and the example consumers."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[3]
SHIM = ROOT / "tests/gpu/export/shim.c"
NVCC = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
TOOLKIT = NVCC.parents[1]
CONSUMERS = {"c": ["./c_consumer"], "cuda": ["./cuda_consumer"], "torch": [sys.executable, "main.py"]}


def call(*words: object, folder: Path | None = None) -> str:
    """What the command printed."""
    command = [str(word) for word in words]
    environment = os.environ | {"PATH": f"{NVCC.parent}:{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(command)} gave {done.returncode}:\n{(done.stdout + done.stderr)[-1500:]}")
    return done.stdout


class Builder(NamedTuple):
    prefix: Path
    winners: Path
    scratch: Path
    arch: int

    @property
    def target(self) -> str:
        return f"{self.arch}a" if self.arch >= 90 else str(self.arch)

    def export(self, task: str, form: str, path: Path, *options: str) -> Path:
        selection = ("--space", task, "--from", self.winners, "--arch", self.arch, *options)
        call(self.prefix / "bin/tune", "export", *selection, "--format", form, "-o", path)
        return path

    def module(self, task: str) -> Path:
        return self.export(task, "torch", self.scratch / f"{task}.py")

    def library(self, task: str, form: str) -> Path:
        folder = self.scratch / f"{task}_{form}"
        self.export(task, form, folder / "task.h", "--name", "task")
        if form == "c":
            compiler = ["cc", "-O2", "-fPIC", f"-I{TOOLKIT}/include"]
        else:
            compiler = [str(NVCC), "-x", "cu", "-std=c++17", "-Xcompiler=-fPIC,-O2"]
            compiler.append(f"-gencode=arch=compute_{self.target},code=sm_{self.target}")
        call(*compiler, "-shared", f"-I{folder}", SHIM, f"-L{TOOLKIT}/lib64/stubs", "-lcuda", "-o", folder / "task.so")
        return folder / "task.so"

    def consumer(self, name: str) -> str:
        folder = self.scratch / name
        settings = {"CMAKE_PREFIX_PATH": self.prefix, "WINNERS": self.winners, "CMAKE_BUILD_TYPE": "Release"}
        options = [f"-D{key}={value}" for key, value in settings.items()]
        options.append(f"-DCMAKE_CUDA_ARCHITECTURES={self.target}-real")
        call("cmake", "-S", ROOT / "tests/consumers" / name, "-B", folder, *options)
        call("cmake", "--build", folder, "--parallel", 2)
        return call(*CONSUMERS[name], folder=folder)
