"""One run of `tune` that knows nothing of earlier ones, except for the cubins in the cache."""

import tempfile
from pathlib import Path

from support.common import Record, json_lines, run_tune


def tune_afresh(program: str, gpu: int, space: str, *options: str) -> Record:
    """The result for one shape of a script in this folder. A run without a winner raises."""
    script = str(Path(__file__).with_name(space))
    with tempfile.TemporaryDirectory() as folder:
        results = json_lines(
            run_tune(program, "--space", script, "--gpu", str(gpu), "--out", folder, "--json", *options)
        )
    if len(results) != 1 or "winner" not in results[0]:
        raise ChildProcessError(f"{space} with {' '.join(options)} did not give one winner: {results}")
    return results[0]
