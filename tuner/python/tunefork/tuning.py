"""Runs `tune` on a segment's script, and holds its kernels against PyTorch in this process."""

import contextlib
import fcntl
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from tunefork import program
from tunefork.errors import ModelError
from tunefork.kernels import MODULE, Kernels
from tunefork.segment_import import STEM
from tunefork.settings import Deadline, say, tf32_switches

# Of a segment's time: what `tune` is given, when it is interrupted if it overruns, and when it is killed.
_SEARCH, _INTERRUPT, _KILL = 0.85, 0.93, 0.98
# An export is cheap beside the search that it would waste, so it may pass the deadline.
_EXPORT_S = 60
_PROGRESS_S = 10
# A run that was suspended during its turn would keep it for ever.
_TURN_WAIT_S = 15
_ROUND_S, _ROUND_COUNT, _MOST_CALLS = 0.005, 5, 200
_STATUS_NOTHING_VALID, _STATUS_BAD_INPUT = 1, 2


class OutOfTimeError(ModelError):
    """Another try would go on from where this one stopped."""


class PassingError(Exception):
    """A failure that another try may not meet, such as a full GPU. It is not stored."""


def _wait(process: subprocess.Popen[bytes], deadline: Deadline, report: Callable[[], None]) -> bool:
    while deadline.left_s:
        try:
            process.wait(min(deadline.left_s, _PROGRESS_S))
            return True
        except subprocess.TimeoutExpired:
            if deadline.left_s:
                report()
    return False


def _run(arguments: list[str], folder: Path, interrupt: Deadline, kill: Deadline, report: Callable[[], None]) -> bool:
    """False if it had to be stopped. It has a session of its own, so its workers can be ended with it."""
    command = [program.path(), *arguments, "--space", f"{STEM}.lua"]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": log}
        process = subprocess.Popen(command, cwd=folder, env=program.environment(), start_new_session=True, **streams)
        try:
            if not _wait(process, interrupt, report):
                process.send_signal(signal.SIGINT)
                _wait(process, kill, report)
                return False
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(0)
        lines = [it.removeprefix("tune: ").strip() for it in log if it.startswith("tune: ") and " warning: " not in it]
    if process.returncode == _STATUS_NOTHING_VALID and not lines:
        raise ModelError(f"no valid kernels were found; `tune report {folder / 'reports'}` says why")
    if process.returncode:
        kind = ModelError if process.returncode in (_STATUS_NOTHING_VALID, _STATUS_BAD_INPUT) else PassingError
        raise kind(f"tuning failed: {lines[-1] if lines else f'tune ended with status {process.returncode}'}")
    return True


def _trial_count(folder: Path) -> int:
    return sum(path.read_bytes().count(b'"trial"') for path in folder.glob("reports/*/*.journal.jsonl"))


def tune(folder: Path, device: torch.device, precision: str | None, deadline: Deadline) -> bool:
    """Leaves the exported module in the folder. False if the search was cut short."""

    def report() -> None:
        say(f"  {_trial_count(folder)} trials, at most {deadline.left_s:.0f} s to go")

    # `tune` is another process, which needs the memory that PyTorch only keeps in reserve.
    torch.cuda.empty_cache()
    chosen = ["--precision", precision] if precision else []
    # The kernels are held against PyTorch itself, so the libraries' time is of no use.
    search = ["--gpu", str(device.index or 0), "--time", f"{deadline.left_s * _SEARCH:.3f}s", "--no-baseline", *chosen]
    has_ended = _run(search, folder, deadline.share(_INTERRUPT), deadline.share(_KILL), report)
    export, limit = ["export", "--format", "torch", "--force", "-o", MODULE, *chosen], Deadline(_EXPORT_S)
    try:
        if not _run(export, folder, limit, limit, lambda: None):
            raise PassingError(f"exporting took over {_EXPORT_S} s")
    except ModelError:
        if has_ended:
            raise
        raise OutOfTimeError("the time ran out before there were valid kernels") from None
    return has_ended


def _difference(found: torch.Tensor, wanted: torch.Tensor) -> float:
    """Relative, in the norm. For integers, the share that differ, as an argmax does at a near-tie."""
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return float("inf")
    if wanted.is_complex():
        return _difference(torch.view_as_real(found), torch.view_as_real(wanted.resolve_conj()))
    if not wanted.is_floating_point():
        return float((found != wanted).float().mean())
    same = (found == wanted) | (found.isnan() & wanted.isnan())
    error = torch.where(same, 0, found - wanted).norm(dtype=torch.float64).nan_to_num(float("inf"))
    return float(error / wanted.nan_to_num(0, 0, 0).norm(dtype=torch.float64).clamp(min=1e-300))


def check_answers(kernels: Kernels, inputs: Sequence[torch.Tensor]) -> None:
    """`tune` has validated the kernels against the graph, far more strictly. This would show a graph that is not the
    model's, and must allow for PyTorch's own rounding."""
    answers = []
    for function in (kernels.launch, lambda tensors: kernels.in_pytorch(*tensors)):
        copies = kernels.with_copies(inputs)
        answers.append([*function(copies), *(copies[i] for i in kernels.changed)])
    is_narrow = any(it.dtype in (torch.float16, torch.bfloat16) for it in (*inputs, *answers[1]))
    is_rough = is_narrow or any(tf32_switches()) or kernels.precision not in ("fp32", "fp64")
    difference = max(map(_difference, *answers))
    if difference > (0.1 if is_narrow or kernels.precision == "bf16" else 0.02 if is_rough else 0.001):
        raise ModelError(f"the kernels' answer differs from PyTorch's by {difference:.2g} of its size")


@contextlib.contextmanager
def turn_on(device: torch.device) -> Iterator[None]:
    """Keeps runs of `tune` off the GPU, by the lock that they take turns with. One has run, and made its file."""
    digits = str(torch.cuda.get_device_properties(device).uuid).replace("-", "")
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            descriptor = os.open(f"/tmp/tunefork-gpu-{digits}.lock", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            held.callback(os.close, descriptor)
            waiting = threading.Thread(target=fcntl.flock, args=(descriptor, fcntl.LOCK_EX), daemon=True)
            waiting.start()
            waiting.join(_TURN_WAIT_S)
        yield


def spans_us(
    functions: Sequence[Callable[..., Any]], inputs: Sequence[torch.Tensor], device: torch.device
) -> list[float]:
    """The wall-clock time of a call of each, among others in a row, so the greater of the host's and the GPU's.
    Other processes only ever add to it, so the best round counts."""
    copies = [it if isinstance(it, torch.nn.Parameter) else it.clone() for it in inputs]
    versions = [it._version for it in copies]
    functions[0](*copies)
    # An index that each call advances would leave its range, which on a GPU is fatal to the process.
    moving = [i for i, it in enumerate(copies) if it._version != versions[i] and not it.is_floating_point()]
    targets, originals = [copies[i] for i in moving], [inputs[i] for i in moving]

    def span_s(function: Callable[..., Any], count: int) -> float:
        torch.cuda.synchronize(device)
        start = time.perf_counter()
        for _ in range(count):
            if moving:
                torch._foreach_copy_(targets, originals)
            function(*copies)
        torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / count

    slowest_s = max(min(span_s(it, 1), span_s(it, 2)) for it in functions)
    count = min(_MOST_CALLS, max(3, round(_ROUND_S / slowest_s)))
    rounds = [[span_s(it, count) for it in functions] for _ in range(_ROUND_COUNT)]
    return [1e6 * min(spans) for spans in zip(*rounds, strict=True)]
