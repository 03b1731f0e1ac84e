"""Times a PyTorch workload as `tune` times a plan: one CUDA graph, L2 flushed by reading, CUPTI's span, median."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch._inductor import config as inductor_config

from support.common import Record, note
from support.torch_workloads import WORKLOADS, Draw, Forward

DEVICE = "cuda"
SAMPLES = 20
FINALIST_TURNS, TURN_SAMPLES = 7, 5
# cuDNN and Inductor choose their kernels in the first call; later ones settle the allocator.
WARM_UP_CALLS = 3
# Several times the largest L2.
FLUSH_BYTES = 256 << 20
# About 100 us, in which the host queues the whole graph, so that none of the host's delay falls inside the span.
HEAD_START_CYCLES = 200_000
# The graph is captured here, so Inductor must not make its own.
INDUCTOR_MODES = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}


class Job(NamedTuple):
    task: str
    shape: str
    form: str
    precision: str
    mode: str


def build(job: Job, dtype: torch.dtype) -> Forward:
    return WORKLOADS[job.task, job.shape, job.form](Draw(DEVICE, dtype))


def prepare(job: Job) -> Forward:
    """The job's forward pass, from fp32 tensors to an fp32 result, with everything that PyTorch offers the class."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job.precision != "fp32"
    # Block sizes picked while other processes shared the GPU would be poor ones, so no pick is remembered.
    inductor_config.autotune_local_cache = False
    forward = build(job, torch.float32)
    if job.mode != "eager":
        torch.compiler.reset()
        forward = torch.compile(forward, mode=INDUCTOR_MODES[job.mode], dynamic=False)

    def in_class() -> torch.Tensor:
        # Converting the weights is part of the span, so the converted copies are not kept.
        with torch.autocast(DEVICE, torch.float16, enabled=job.precision == "fp16", cache_enabled=False):
            return forward().float()

    return in_class


def spans_between_markers(activities: Sequence[tuple[float, float, str]]) -> list[float]:
    """Each activity is (start, end, name). Markers come in pairs, with one replay between the two."""
    spans = []
    replay: list[tuple[float, float]] | None = None
    for start, end, name in sorted(activities):
        if "spin_kernel" not in name:
            if replay is not None:
                replay.append((start, end))
        elif replay is None:
            replay = []
        else:
            if replay:
                spans.append(max(finish for _, finish in replay) - replay[0][0])
            replay = None
    return spans


def median_span_us(forward: Forward, as_finalist: bool = False, is_captured: bool = True) -> float:
    """A finalist is sampled in turns: several replays of a fresh graph are queued at once, and then the GPU rests."""
    graphs = [torch.cuda.CUDAGraph() for _ in range(FINALIST_TURNS if as_finalist else 1)]
    for graph in graphs if is_captured else ():
        with torch.cuda.graph(graph):
            forward()
    turns, turn_samples = (graphs, TURN_SAMPLES) if as_finalist else (graphs * SAMPLES, 1)
    flush = torch.ones(FLUSH_BYTES // 4, dtype=torch.int32, device=DEVICE)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for graph in turns:
            started_s = time.monotonic()
            for _ in range(turn_samples):
                torch.max(flush)
                torch.cuda._sleep(HEAD_START_CYCLES)
                (graph.replay if is_captured else forward)()
                torch.cuda._sleep(1)
            torch.cuda.synchronize()
            if as_finalist:
                time.sleep(time.monotonic() - started_s)
    on_gpu = [event for event in profiler.events() if event.device_type.name == "CUDA"]
    spans = spans_between_markers([(event.time_range.start, event.time_range.end, event.name) for event in on_gpu])
    if len(spans) != len(turns) * turn_samples:
        raise RuntimeError(f"the profiler recorded {len(spans)} of {len(turns) * turn_samples} replays")
    return statistics.median(spans)


def measure(job: Job) -> Record:
    """The job's fields with `span_us` and `error`, or with `failure`."""
    started_s = time.monotonic()
    try:
        forward = prepare(job)
        for _ in range(WARM_UP_CALLS):
            result = forward()
        # Rests let the clocks recover, and our finalists have them.
        span_us = min(median_span_us(forward), median_span_us(forward, as_finalist=True))
        truth = build(job, torch.float64)()
        figures: Record = {"span_us": round(span_us, 2), "error": float(torch.dist(result, truth) / truth.norm())}
    except RuntimeError as error:
        figures = {"failure": str(error)}
    note(f"pytorch {' '.join(job)}: {figures} ({time.monotonic() - started_s:.1f} s)")
    return job._asdict() | figures


def share_triton_cache() -> None:
    """Triton's cache is inside Inductor's unless it is named, and must outlive a private one."""
    os.environ.setdefault("TRITON_CACHE_DIR", os.path.join(tempfile.gettempdir(), f"tunefork-triton-{os.getuid()}"))


def compile_in_process(job: Job, threads: int) -> None:
    environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": str(threads)}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as private:
        if job.mode == "max-autotune":
            # Its graph holds choices made by timing on a shared GPU: keep the compiled Triton kernels, not the graph.
            environment["TORCHINDUCTOR_CACHE_DIR"] = private
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        command = [sys.executable, "-m", __name__, *job]
        if subprocess.run(command, env=environment, stdout=sys.stderr, check=False).returncode != 0:
            note(f"could not compile {' '.join(job)} ahead")


def warm_caches(jobs: Sequence[Job], processes: int) -> None:
    """Compiles the jobs side by side, each in a process of its own, so that `measure` finds them on disk."""
    # A whole network has hundreds of kernels to compile: it starts first and gets a pool of its own.
    threads = {job: max(1, processes // 3) if job.task == "densenet201" else 1 for job in jobs if job.mode != "eager"}
    started_s = time.monotonic()
    with ThreadPoolExecutor(processes) as pool:
        order = sorted(threads, key=lambda job: -threads[job])
        list(pool.map(compile_in_process, order, [threads[job] for job in order]))
    note(f"warmed {len(threads)} compiles in {time.monotonic() - started_s:.0f} s")


if __name__ == "__main__":
    prepare(Job(*sys.argv[1:]))()
