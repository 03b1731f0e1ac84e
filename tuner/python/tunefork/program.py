"""The `tune` program inside the wheel, and the environment in which it finds CUDA and PyTorch."""

import importlib.util
import os
import signal
import sys
from pathlib import Path


def path() -> str:
    """Outside a wheel, as in a checkout, it is the one on PATH."""
    own = Path(__file__).parent / "native/bin/tune"
    return str(own) if own.exists() else "tune"


def _library_folders() -> list[str]:
    """NVIDIA's wheels, as PyTorch installs them, come before the user's path and a toolkit after it."""
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels and wheels.submodule_search_locations) or []
    toolkit = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return [
        *(str(folder) for root in roots for folder in sorted(Path(root).glob("*/lib"))),
        *filter(None, [os.environ.get("LD_LIBRARY_PATH")]),
        *(f"{toolkit}/{folder}" for folder in ("lib64", "lib", "extras/CUPTI/lib64")),
    ]


def environment() -> dict[str, str]:
    python = os.environ.get("TUNEFORK_PYTHON") or sys.executable
    return {**os.environ, "TUNEFORK_PYTHON": python, "LD_LIBRARY_PATH": ":".join(_library_folders())}


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(path(), ["tune", *sys.argv[1:]], environment())
