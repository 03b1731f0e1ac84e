"""Times a suite's model in PyTorch. Several such processes compile side by side. One has the GPU to itself whenever it
runs anything there, so also while cuDNN and Inductor choose among kernels."""

import functools
import runpy
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.select_algorithm import AlgorithmSelectorCache

from support.suite_torch import TURN, Source, allow_tf32, construct, turn_on_gpu
from support.torch_timing import DEVICE, INDUCTOR_MODES, WARM_UP_CALLS, median_span_us


def with_turn(function: Callable[..., Any], is_held: bool) -> Callable[..., Any]:
    """Inductor's other threads only compile."""

    def call(*arguments: object, **options: object) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return function(*arguments, **options)
        with TURN.held(is_held):
            return function(*arguments, **options)

    return call


@functools.cache
def prepare() -> None:
    """A process's first use of each library takes seconds, which no turn should include."""
    choose = with_turn(AlgorithmSelectorCache.benchmark_in_current_process, True)
    AlgorithmSelectorCache.benchmark_in_current_process = staticmethod(choose)
    benchmarker.benchmark_gpu = with_turn(benchmarker.benchmark_gpu, True)
    # max-autotune compiles further block sizes in the first call, between their timings.
    CachingAutotuner._precompile_config = with_turn(CachingAutotuner._precompile_config, False)
    with torch.device(DEVICE):
        model, x = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.Linear(8, 8)), torch.rand(1, 8, 10, 10)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        torch.compile(model, backend="aot_eager")(x)


def time_mode(source: Source, mode: str) -> float:
    model, inputs = construct(source, source["Model"], DEVICE)
    if mode != "eager":
        options = torch._inductor.list_mode_options(INDUCTOR_MODES[mode], False)
        inductor = with_turn(functools.partial(torch._inductor.compile, options=options), False)
        model = torch.compile(model, backend=lambda graph, examples: inductor(graph, examples), dynamic=False)
    for _ in range(WARM_UP_CALLS):
        model(*inputs)
    try:
        return median_span_us(lambda: model(*inputs))
    except RuntimeError:  # such as a forward pass that copies a number from the host
        return median_span_us(lambda: model(*inputs), is_captured=False)


@torch.no_grad()
def time_pytorch(model: Path, precision: str, mode: str, needed_bytes: int) -> float:
    prepare()
    source = runpy.run_path(str(model))
    torch.backends.cudnn.benchmark = True
    allow_tf32(precision == "tf32")
    # Inductor's own convolutions go by this switch alone.
    torch.backends.cudnn.fp32_precision = "tf32" if precision == "tf32" else "none"
    with turn_on_gpu(needed_bytes):
        try:
            return time_mode(source, mode)
        finally:
            torch.compiler.reset()
