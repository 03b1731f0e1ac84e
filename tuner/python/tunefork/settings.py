"""What a user asks of a tuning, and where its results are kept."""

import functools
import math
import os
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "fp64")
_UNITS_S = {"ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
# Since PyTorch 2.9 the older switches may raise.
TF32_READERS: list[Callable[[], str | bool]] = (
    [functools.partial(torch._C._get_fp32_precision_getter, "cuda", it) for it in ("conv", "matmul", "rnn")]
    if hasattr(torch._C, "_get_fp32_precision_getter")
    else [torch._C._get_cudnn_allow_tf32, torch._C._get_cublas_allow_tf32, torch._C._get_cudnn_allow_tf32]
)
_ALLOWING = {"tf32", True}


@dataclass(frozen=True)
class Settings:
    precision: str | None
    time_s: float


def read_settings(precision: str | None = None, time: str | float = "2m") -> Settings:
    if precision is not None and precision not in PRECISIONS:
        raise ValueError(f"precision must be None or one of {', '.join(PRECISIONS)}, not {precision!r}")
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(ms|s|m|min|h|)", str(time).strip())
    if not found or not math.isfinite(float(found[1])):
        raise ValueError(f"time must be written like '90s', '10m' or '2h', or be a number of seconds, not {time!r}")
    return Settings(precision, float(found[1]) * _UNITS_S[found[2]])


def tf32_switches() -> tuple[bool, bool, bool]:
    """Whether PyTorch now allows tf32 in convolutions, products and recurrent layers."""
    convolutions, products, recurrences = TF32_READERS
    return convolutions() in _ALLOWING, products() in _ALLOWING, recurrences() in _ALLOWING


def store_folder() -> Path:
    """It holds code that is run, so it must be this user's alone."""
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("TUNEFORK_CACHE") or shared / "tunefork").absolute() / f"models-{os.geteuid()}"
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    facts = folder.lstat()
    if facts.st_uid != os.geteuid() or facts.st_mode & 0o022:
        raise PermissionError(f"others may write in {folder}; set TUNEFORK_CACHE to a folder of your own")
    return folder


class Deadline:
    def __init__(self, span_s: float) -> None:
        self._end = time.monotonic() + span_s

    @property
    def left_s(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def share(self, fraction: float) -> "Deadline":
        return Deadline(self.left_s * fraction)


def say(message: str) -> None:
    print(f"tunefork: {message}", file=sys.stderr, flush=True)
