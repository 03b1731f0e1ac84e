"""Why a model is refused, and where in its source."""

import io
import logging
import re
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import torch

_OWN_FOLDERS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parent}/", f"{Path(re.__file__).parents[1]}/")


class ModelError(Exception):
    """The message is for the user. `uncovered` names the operators that nothing runs."""

    def __init__(self, message: str, uncovered: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.uncovered = list(uncovered)


class UncoveredError(Exception):
    """Raised by a rule that cannot express this use of its operator. The message continues the operator's name."""


@contextmanager
def quietly() -> Iterator[None]:
    """PyTorch prints half a graph and a trace of its own stack before it raises, which would bury the message."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _is_library(file: str) -> bool:
    in_torch, in_importer, in_python = (file.startswith(folder) for folder in _OWN_FOLDERS)
    return in_torch or in_importer or (in_python and "-packages/" not in file) or not file.endswith(".py")


def _place(frames: Sequence[tuple[str, int | None]], path: str) -> str:
    """The innermost line of the model's file, then the innermost of all that is not PyTorch's, if that is another."""
    own = [f"{path}:{line}" for file, line in frames if file == path]
    outside = [f"{file}:{line}" for file, line in frames if file == path or not _is_library(file)]
    return ": in ".join(dict.fromkeys([*(own[-1:] or [path]), *outside[-1:]]))


def place_of_node(node: torch.fx.Node, path: str) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return _place([(file, int(line)) for file, line in frames], path)


def place_of_error(error: BaseException, path: str) -> str:
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    return _place(frames, path)


def explain(error: BaseException, path: str) -> ModelError:
    """For what the model's own code, or PyTorch on its behalf, has raised."""
    if isinstance(error, ModelError):
        return error
    kind = type(error).__name__
    words = error.msg if isinstance(error, SyntaxError) else str(error).strip().partition("\n")[0]
    words = words if len(words) < 300 else words.partition(". ")[0]
    if kind in ("GuardOnDataDependentSymNode", "DataDependentOutputException", "DynamicOutputShapeException"):
        cause = f"a branch or a shape depends on a tensor's values, which a fixed graph cannot follow ({words})"
    else:
        cause = f"{kind}: {words}"
    return ModelError(f"{place_of_error(error, path)}: {cause}")
