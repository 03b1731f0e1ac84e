#!/usr/bin/env python3
"""Does `tune` pick a winner as good as the best every time? Needs a GPU.

Independent runs search one space of microsecond kernels. Two more runs, the referees, then time every kernel of the
space in turns, and each winner is compared with the fastest by their mean. Exits with 1 if one is over 2% slower.
"""

import statistics

from support.common import Record, make_parser, note, print_table, run_benchmark, write_json
from support.fresh_run import tune_afresh

TARGET_RATIO = 1.02


def label(entry: Record) -> str:
    return " ".join(f"{name}={value}" for name, value in sorted(entry["config"].items()))


def referee(program: str, gpu: int) -> tuple[str, dict[str, float]]:
    """The GPU's name, and the span of every kernel."""
    result = tune_afresh(program, gpu, "stability.lua", "--shape", "referee", "--strategy", "exhaustive")
    spans_us = {label(entry): entry["span_us"] for entry in result["families"]}
    if len(spans_us) != result["trials"]:
        raise ChildProcessError(f"not every kernel was valid: {result['failures']}")
    return result["gpu"], spans_us


def measure(program: str, gpu: int, run_count: int) -> Record:
    winners = []
    for seed in range(1, run_count + 1):
        result = tune_afresh(program, gpu, "stability.lua", "--shape", "search", "--seed", str(seed))
        winners.append(result["winner"])
        note(f"seed {seed}: {label(winners[-1])}, {winners[-1]['span_us']} us, of {result['trials']} trials")
    (name, first_us), (_, second_us) = referee(program, gpu), referee(program, gpu)
    spans_us = {kernel: (first_us[kernel] + second_us[kernel]) / 2 for kernel in first_us}
    best_us = min(spans_us.values())
    runs = [
        {
            "seed": seed,
            "winner": label(winner),
            "reported_us": winner["span_us"],
            "retimed_us": spans_us[label(winner)],
            "ratio": spans_us[label(winner)] / best_us,
        }
        for seed, winner in enumerate(winners, 1)
    ]
    worst = max(run["ratio"] for run in runs)
    return {"gpu": name, "worst_ratio": worst, "runs": runs, "spans_us": spans_us, "referees_us": [first_us, second_us]}


def show(figures: Record) -> None:
    print_table(
        ("seed", "winner", "reported us", "re-timed us", "over the best"),
        (
            (run["seed"], run["winner"], f"{run['reported_us']:.3f}", f"{run['retimed_us']:.3f}", f"{run['ratio']:.4f}")
            for run in figures["runs"]
        ),
    )
    spans_us = sorted(figures["spans_us"].values())
    good_count = sum(span_us <= TARGET_RATIO * spans_us[0] for span_us in spans_us)
    print(f"{figures['gpu']}: {len(spans_us)} kernels from {spans_us[0]:.3f} to {spans_us[-1]:.3f} us")
    print(f"{good_count} of them would meet the target; {len({run['winner'] for run in figures['runs']})} won")
    first_us, second_us = figures["referees_us"]
    disagreement = statistics.stdev(first_us[kernel] / second_us[kernel] for kernel in first_us)
    print(f"the referees disagree by a standard deviation of {disagreement:.2%}")
    print(f"worst winner over the best: {figures['worst_ratio']:.4f} (target: at most {TARGET_RATIO})")


def main() -> int:
    parser = make_parser(__doc__, gpu=True)
    parser.add_argument("--runs", type=int, default=10, metavar="N", help="default: 10")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    figures = measure(options.tune, options.gpu, options.runs)
    show(figures)
    write_json(options.json, figures)
    return int(figures["worst_ratio"] > TARGET_RATIO)


if __name__ == "__main__":
    run_benchmark(main)
