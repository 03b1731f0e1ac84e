"""Imports exported modules on the mock driver, with CPU tensors standing in for a GPU's. A program that uses it is
called with MOCK_LIBCUDA and the FOLDER of the modules."""

import contextlib
import ctypes
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import torch

MOCK, FOLDER = sys.argv[1:]


def load(name: str) -> Any:
    specification = importlib.util.spec_from_file_location(name, f"{FOLDER}/{name}.py")
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    vars(module).update(_DRIVER=MOCK, _DEVICE_TYPE="cpu", _current_ordinal=lambda: 0, _current_stream=lambda _: 1)
    module._empty_here = torch._C._dynamo.guards._empty_strided_cpu
    return module


def counter(name: str) -> ctypes.c_int:
    return ctypes.c_int.in_dll(ctypes.CDLL(MOCK), f"mock_{name}")


@contextlib.contextmanager
def failing(name: str, status: int = 1) -> Iterator[None]:
    counter(f"{name}_error").value = status
    try:
        yield
    finally:
        counter(f"{name}_error").value = 0


def driver_calls(action: Callable[[], object]) -> list[str]:
    with tempfile.TemporaryFile("w+") as log:
        saved = os.dup(1)
        os.dup2(log.fileno(), 1)
        try:
            action()
        finally:
            os.dup2(saved, 1)
            os.close(saved)
        log.seek(0)
        return log.read().splitlines()
