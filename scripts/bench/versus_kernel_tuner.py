#!/usr/bin/env python3
"""Compares `tune` with Kernel Tuner (the kernel-tuner package), and prints a Markdown table."""

import argparse
import sys
from pathlib import Path

from support import kernel_tuner_enumeration, kernel_tuner_nvcc, kernel_tuner_race
from support.common import add_common_options, note, write_json


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    listing = commands.add_parser("enumerate", help="list a space", description=kernel_tuner_enumeration.__doc__)
    listing.add_argument("t1", type=Path, metavar="T1.json")
    listing.add_argument("--repeats", type=int, default=7)

    racing = commands.add_parser("race", help="tune a kernel on a GPU", description=kernel_tuner_race.__doc__)
    racing.add_argument("--table-seconds", type=float, default=60, help="the most that trying the whole space may take")
    racing.add_argument("--tune-seconds", type=float, default=25, help="for all of our searches")
    racing.add_argument("--kernel-tuner-seconds", type=float, default=80, help="for all of its searches")
    # Its best at 100 and at 200 trials on the public, exhaustively measured spaces.
    racing.add_argument("--strategy", default="adaptive_tabu_greywolf", help="Kernel Tuner's")
    racing.add_argument("--backend", choices=["nvcuda", "cupy"], default="nvcuda", help="Kernel Tuner's")

    compiling = commands.add_parser("nvcc", help="compile through nvcc", description=kernel_tuner_nvcc.__doc__)
    compiling.add_argument("--kernel-tuner-count", type=int, default=8, help="the configurations that it builds")

    add_common_options(compiling)
    add_common_options(listing)
    add_common_options(racing)
    return parser


def main() -> int:
    options = make_parser().parse_args()
    try:
        if options.command == "enumerate":
            write_json(
                options.json, kernel_tuner_enumeration.compare_enumeration(options.t1, options.tune, options.repeats)
            )
        elif options.command == "nvcc":
            write_json(options.json, kernel_tuner_nvcc.compare_compiling(options.tune, options.kernel_tuner_count))
        else:
            caps_s = {"table": options.table_seconds, "tune": options.tune_seconds}
            caps_s["kernel_tuner"] = options.kernel_tuner_seconds
            result = kernel_tuner_race.race(options.tune, caps_s, options.strategy, options.backend)
            write_json(options.json, result)
            kernel_tuner_race.print_race(result)
    except (OSError, ValueError) as error:
        note(f"{Path(sys.argv[0]).name}: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
