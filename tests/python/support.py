"""What the tests of the importer share. TUNEFORK_BUILD names the build folder, which must have the emulator."""

import os
import runpy
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TUNEFORK_BUILD", ROOT / "build"))
MODELS = ROOT / "tests/data/models"
sys.path.insert(0, str(ROOT / "tuner/python"))

from tunefork.importer import import_model  # noqa: E402


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write_model(self, forward: str, inputs: str = "torch.randn(4, 3)", constructor: str = "pass") -> Path:
        """The constructor starts at line 5, and `forward`, after a constructor of one line, at line 7."""
        constructor, forward = (textwrap.indent(textwrap.dedent(it).strip(), " " * 8) for it in (constructor, forward))
        path = self.folder / "own.py"
        path.write_text(
            "import random, torch; from torch import nn\nclass Model(nn.Module):\n"
            f"    def __init__(self):\n        super().__init__()\n{constructor}\n"
            f"    def forward(self, x, y=None):\n{forward}\ndef get_inputs():\n    return [{inputs}]\n"
        )
        return path

    def imported(self, path: Path) -> str:
        """In this process, as model.lua, whose text is returned."""
        import_model(str(path), "model", self.folder)
        return (self.folder / "model.lua").read_text()

    def binding(self) -> dict[str, Any]:
        return runpy.run_path(str(self.folder / "torch_models/model.py"))

    def run_tune(self, *arguments: Any, program: str = "tune", status: int = 0) -> subprocess.CompletedProcess[str]:
        environment = {"TUNEFORK_CACHE": str(self.folder / "cache"), **os.environ, "TUNEFORK_PYTHON": sys.executable}
        command = [BUILD / program, *map(str, arguments)]
        run = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        self.assertEqual(run.returncode, status, run.stdout + run.stderr)
        return run


def put_on_emulator(module: Any) -> Any:
    """An exported module. The processor's allocator aligns to less than a GPU's."""
    vars(module).update(_DRIVER=str(BUILD / "tests/emulator/libcuda.so.1"), DRIVER_VERSION=0, _DEVICE_TYPE="cpu")
    vars(module).update(_current_ordinal=lambda: 0, _current_stream=lambda _: 0, _ALIGNMENT_BYTES=64)
    module._empty_here = torch._C._dynamo.guards._empty_strided_cpu
    return module
