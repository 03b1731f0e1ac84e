"""Imports exported modules on the mock driver, with CPU tensors standing in for a GPU's. A program that uses it is
called with MOCK_LIBCUDA and the FOLDER of the modules."""

import ctypes
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

MOCK, FOLDER = sys.argv[1:]


def load(name: str) -> Any:
    specification = importlib.util.spec_from_file_location(name, f"{FOLDER}/{name}.py")
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    module.real_driver, module._driver = module._driver, lambda: ctypes.CDLL(MOCK)
    module._place = lambda _: (0, 1)
    module._DEVICE_TYPE = "cpu"
    return module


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
