"""A process for the modules that need PyTorch, which takes seconds to load and so is kept between calls."""

import importlib
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def call_by_name(module: str, name: str, *arguments: object) -> Any:
    return getattr(importlib.import_module(f"support.{module}"), name)(*arguments)


class PyTorch:
    """A failure may have ruined its context, so it is then replaced. Past the deadline it is killed."""

    def __init__(self, deadline_s: float) -> None:
        self.deadline_s, self.lock = deadline_s, threading.Lock()
        self.pool: ProcessPoolExecutor | None = None
        self.process_id = 0

    def call(self, module: str, name: str, *arguments: object) -> Any:
        with self.lock:
            if time.monotonic() > self.deadline_s:
                raise TimeoutError
            if not self.pool:
                self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                self.process_id = self.pool.submit(os.getpid).result()
            answer = self.pool.submit(call_by_name, module, name, *arguments)
            try:
                return answer.result(self.deadline_s - time.monotonic())
            except Exception as error:
                is_late = not answer.done()
                if is_late:
                    os.kill(self.process_id, signal.SIGKILL)
                self.close()
                if is_late:
                    raise TimeoutError from None
                raise ChildProcessError(f"{type(error).__name__}: {error}".splitlines()[0][:200]) from error

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown()
        self.pool = None
