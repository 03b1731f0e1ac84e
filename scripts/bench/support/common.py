"""What the benchmark scripts share: finding and running `tune`, and printing results."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def note(message: str) -> None:
    """Progress goes out at once, so that a run which is cut short still shows what it measured."""
    print(message, file=sys.stderr, flush=True)


def add_common_options(parser: argparse.ArgumentParser) -> None:
    built = Path(__file__).resolve().parents[3] / "build" / "tune"
    parser.add_argument("--tune", default=str(built), metavar="PROGRAM", help="default: build/tune")
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write every figure here")


def make_parser(description: str | None, gpu: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_common_options(parser)
    if gpu:
        parser.add_argument("--gpu", type=int, default=0, metavar="N")
    return parser


def run_benchmark(main: Callable[[], int]) -> None:
    """Exits with what `main` returns, or with 2 if a run of `tune` failed."""
    try:
        sys.exit(main())
    except ChildProcessError as error:
        note(f"{Path(sys.argv[0]).name}: {error}")
        sys.exit(2)


def run_tune(program: str, *arguments: str) -> str:
    """Its standard output. Status 1, a variant that is not valid, is a result; a worse one raises."""
    try:
        done = subprocess.run([program, *arguments], stdout=subprocess.PIPE, text=True, check=False)
    except OSError as error:
        raise ChildProcessError(f"cannot run {program}: {error.strerror}") from error
    if done.returncode not in (0, 1):
        raise ChildProcessError(f"tune {' '.join(arguments)} ended with status {done.returncode}")
    return done.stdout


def json_lines(text: str) -> list[Record]:
    return [json.loads(line) for line in text.splitlines() if line.strip()]


def write_json(path: Path | None, result: Record) -> None:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result, indent=1) + "\n")


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "-" if value is None else str(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(cell, row)) + " |")
    print(flush=True)
