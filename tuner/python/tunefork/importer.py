"""Imports one model. `tune` starts this, and reads one JSON object from the descriptor that it leaves open."""

import json
import os
import sys
from pathlib import Path
from typing import Any

_CHANNEL = 3
_OLDEST_TORCH = (2, 6)


def import_model(path: str, stem: str, folder: Path) -> None:
    """Writes STEM.lua and the files that go with it. Raises ModelError."""
    from tunefork import binding, errors, lowering, script, tracing

    try:
        trace = tracing.trace_saved(path) if path.lower().endswith(".pt2") else tracing.trace_source(path)
        trace.has_own_weights = True
        lowered = lowering.lower(trace, path)
    except (Exception, SystemExit) as error:
        raise errors.explain(error, path) from error
    script.write_script(trace, lowered, stem, Path(path).name, folder)
    (folder / "torch_models").mkdir(exist_ok=True)
    (folder / "torch_models" / f"{stem}.py").write_text(binding.binding(trace, lowered, path), "utf-8")


def _reply(path: str, stem: str, folder: str) -> dict[str, Any]:
    """An error with `uncovered` is the model's; one without is the environment's."""
    advice = "set TUNEFORK_PYTHON to an interpreter that has PyTorch 2.6 or later; its CPU build is enough"
    try:
        import torch
    except ImportError as error:
        return {"error": f"{sys.executable} cannot import PyTorch ({error}); {advice}"}
    if torch.__version__ < _OLDEST_TORCH:
        return {"error": f"{sys.executable} has PyTorch {torch.__version__}; {advice}"}
    from tunefork.errors import ModelError

    try:
        import_model(path, stem, Path(folder))
    except ModelError as error:
        return {"error": str(error), "uncovered": error.uncovered}
    return {}


def main() -> None:
    path, stem, folder = sys.argv[1:]
    # The model's file may read its command line, or start processes of its own.
    sys.argv = [path]
    os.set_inheritable(_CHANNEL, False)
    # The GPUs are the tuner's, and what is imported must not depend on there being one.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with open(_CHANNEL, "w") as channel:
        print(json.dumps(_reply(path, stem, folder)), file=channel)
