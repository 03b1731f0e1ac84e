#!/usr/bin/env python3
"""How close is a range's dispatch to tuning each size alone? Needs a GPU.

Tunes a GEMM over a range of rows from empty caches. Then, at sizes that this run never measured, it times the piece
that serves each beside the winner of a search at that size alone, which starts from all that the range and the sizes
before it have found. Half of the sizes are drawn evenly, and half evenly in their logarithm. Exits with 1 if the median
loss is over 5%.
"""

import argparse
import math
import os
import random
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.common import Record, json_lines, make_parser, note, print_table, run_benchmark, run_tune, write_json

TARGET_LOSS = 0.05


def untuned_sizes(folder: Path, largest: int, count: int) -> list[int]:
    (journal,) = folder.glob("*/*.journal.jsonl")
    shapes = {record["shape"] for record in json_lines(journal.read_text()) if record.get("record") == "trial"}
    tried = {int(part[2:]) for shape in shapes for part in shape.split(",") if part.startswith("m=")} | {largest}
    left = [size for size in range(1, largest + 1) if size not in tried]
    draws, sizes = random.Random(0), []
    for turn in range(min(count, len(left))):
        (size,) = draws.choices(left, [1 / it for it in left] if turn % 2 else None)
        left.remove(size)
        sizes.append(size)
    return sorted(sizes)


def piece_span_us(program: str, common: list[str], pieces: list[Record], size: int, folder: Path) -> float:
    """Of the first piece that spans the size and whose constraints allow it; infinite if none does."""
    for piece in (it for it in pieces if it["from"] <= size <= it["to"]):
        values = {name: str(it).lower() if isinstance(it, bool) else it for name, it in piece["config"].items()}
        settings = [f"--set={piece['family']}.{name}={value}" for name, value in values.items()]
        try:
            (result,) = json_lines(
                run_tune(program, *common, "--family", piece["family"], *settings, "--out", str(folder))
            )
        except ChildProcessError:
            continue
        return float(result["winner"]["span_us"]) if "winner" in result else math.inf
    return math.inf


def measure(options: argparse.Namespace, folder: Path) -> Record:
    task = ["--space", options.space, "--gpu", str(options.gpu), "--precision", options.precision, "--json"]
    shape = f"{options.others},m=1..{options.largest}"
    *_, whole = json_lines(
        run_tune(options.tune, *task, "--shape", shape, "--time", options.time, "--out", f"{folder}/range")
    )
    if "range" not in whole:
        raise ChildProcessError("no variant was valid throughout the range")
    pieces = whole["range"]["pieces"]
    note(f"{len(pieces)} pieces from {whole['trials']} trials in {whole['wall_s']:.0f} s")
    search = ["--budget", str(options.budget), "--warm-start", f"{folder}/range"]

    def compare(size: int) -> Record:
        common = [*task, "--shape", f"{options.others},m={size}", "--no-sanitize", "--no-baseline"]
        searched = run_tune(options.tune, *common, *search, "--out", f"{folder}/alone{size}")
        alone_us = json_lines(searched)[0]["winner"]["span_us"]
        range_us = piece_span_us(options.tune, common, pieces, size, folder / f"piece{size}")
        note(f"m={size}: {range_us} µs against {alone_us} alone, {range_us / alone_us - 1:+.1%}")
        return {"m": size, "range_us": range_us, "alone_us": alone_us, "loss": range_us / alone_us - 1}

    with ThreadPoolExecutor(options.parallel) as pool:
        rows = list(pool.map(compare, untuned_sizes(folder / "range", options.largest, options.sizes)))
    return {"gpu": whole["gpu"], "shape": shape, "wall_s": whole["wall_s"], "pieces": len(pieces), "sizes": rows}


def main() -> int:
    parser = make_parser(__doc__, gpu=True)
    parser.add_argument("--space", default="linear_gelu.lua", help="one with a dimension m; default: %(default)s")
    parser.add_argument("--others", default="k=4096,n=4096", help="its other dimensions; default: %(default)s")
    parser.add_argument("--precision", default="tf32", help="default: %(default)s")
    parser.add_argument("--largest", type=int, default=8192, help="default: %(default)s")
    parser.add_argument("--time", default="2m", help="for the range; default: %(default)s")
    parser.add_argument("--sizes", type=int, default=30, help="how many to tune alone; default: %(default)s")
    parser.add_argument("--budget", type=int, default=200, help="trials at each of those; default: %(default)s")
    parser.add_argument(
        "--parallel", type=int, default=4, help="of those at a time, taking turns; default: %(default)s"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNEFORK_CACHE"] = str(Path(folder, "cache"))
        result = measure(options, Path(folder))
    rows = result["sizes"]
    losses = [row["loss"] for row in rows]
    print_table(
        ("m", "range, µs", "alone, µs", "loss"), ([*list(row.values())[:3], f"{row['loss']:+.1%}"] for row in rows)
    )
    median = statistics.median(losses)
    print(f"{result['gpu']}, {result['shape']}: {result['pieces']} pieces in {result['wall_s']:.0f} s")
    print(f"at {len(rows)} other sizes the median loss is {median:+.1%}, and the worst {max(losses):+.1%}")
    write_json(options.json, result | {"median_loss": median})
    return int(median > TARGET_LOSS)


if __name__ == "__main__":
    run_benchmark(main)
