#!/usr/bin/env python3
"""Writes made-up tables for `tune replay`, to judge strategies on spaces that are not public benchmarks.

Usage: scripts/bench/made_up_spaces.py FOLDER

Each kind is written for two imaginary devices, as KIND__DEVICE.csv. The times are formulas, not measurements.
"""

import itertools
import math
import random
import sys
from collections.abc import Iterator
from pathlib import Path

Row = tuple[tuple[int, ...], float | None]


def tiles(device: int) -> Iterator[Row]:
    """A tiled product with waves and occupancy. Larger tiles are faster until shared memory or registers run out."""
    shared_limit, processors = [(100_000, 84), (160_000, 132)][device]
    sizes = [32, 64, 96, 128, 192, 256]
    for row in itertools.product(sizes, sizes, [16, 32, 64], range(1, 6), [2, 4, 8, 16], [1, 2, 4], [0, 1], [1, 2, 4]):
        rows, columns, depth, stages, warps, split, swizzle, vector = row
        shared = (rows + columns) * depth * stages * 4
        registers = rows * columns // (warps * 32) + 32 + 4 * vector
        if shared > shared_limit or registers > 255:
            yield row, None
            continue
        resident = max(1, min(shared_limit // shared, 2048 // (registers * warps), 4))
        blocks = math.ceil(1500 / rows) * math.ceil(1100 / columns) * split
        hiding = 1 - 0.6 ** (resident * warps / 4 * (1 + 0.6 * (stages - 1)))
        loading = (rows + columns) * 40 * (1 + 0.6 / vector) * (1 if swizzle else 1 + depth / 90)
        step = math.hypot(rows * columns, loading) * (1 + 6 / depth) / hiding
        yield row, math.ceil(blocks / processors) * step * (1 / split + 0.04 * split) / 1e4


def rugged(device: int) -> Iterator[Row]:
    """Unordered choices with random effects, alone and in pairs. The second device shares most of them."""
    counts = [5, 4, 4, 3, 3, 3, 2, 2, 2]
    common, own = random.Random(1), random.Random(2 + device)
    groups = [(i, i) for i in range(9)] + [(i, (i + 2) % 9) for i in range(9)] + [(0, 1), (3, 4)]
    effects = [[common.gauss(0, 0.1) + own.gauss(0, 0.04) for _ in range(25)] for _ in groups]
    for row in itertools.product(*(range(count) for count in counts)):
        yield row, math.exp(sum(effect[5 * row[i] + row[k]] for effect, (i, k) in zip(effects, groups, strict=True)))


def valley(device: int) -> Iterator[Row]:
    """A smooth, slanted valley whose bottom is at no edge and no power of two, with failures scattered at random."""
    centre = [(5, 7, 3, 6, 3), (6, 7, 5, 5, 3)][device]
    chance = random.Random(device)
    for row in itertools.product(range(1, 11), range(1, 11), range(1, 8), range(1, 8), range(1, 6)):
        offsets = [math.log(value / best) for value, best in zip(row, centre, strict=True)]
        slant = (offsets[0] + offsets[1]) ** 2 + (offsets[2] - offsets[3]) ** 2
        yield row, None if chance.random() < 0.15 else 1 + math.sqrt(slant + 0.3 * sum(x * x for x in offsets))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for kind, device in itertools.product((tiles, rugged, valley), range(2)):
        noise = random.Random(device)
        rows = list(kind(device))
        lines = [",".join(f"p{i}" for i in range(len(rows[0][0]))) + ",time_ms"]
        for values, time_ms in rows:
            measured = f"{time_ms * noise.gauss(1, 0.005):.6g}" if time_ms else ""
            lines.append(",".join(map(str, values)) + "," + measured)
        (folder / f"{kind.__name__}__{device}.csv").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
