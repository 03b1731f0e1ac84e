"""Scores a suite's results: a table of the problems, the means, and a plot."""

import math
import statistics
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from support.common import Record, print_table
from support.suite_runs import Run

# So that a problem which collapses to nothing cannot carry a mean.
HIGHEST_RATIO = 10.0
POOR_RATIO = 0.8
# How far a search may be behind a longer one, and a ratio at odd sizes behind the usual one.
SEARCH_LOSS, ODD_LOSS = 0.05, 0.15
COLUMNS = ("default precision", "tf32 allowed")
PLAIN_LEVELS = ("level1", "level2")
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")


class Score(NamedTuple):
    run: Run
    result: Record
    pytorch_us: float | None
    ratio: float | None
    failure: str | None


def pytorch_times(run: Run, result: Record) -> Record:
    """By mode. Those from this run come before the yardstick's."""
    listed = {} if run.is_odd else {"eager": run.eager_us, "compile": run.compile_us}
    return listed | dict(result.get("pytorch_us", {}))


def score(run: Run, result: Record) -> Score:
    """A failure scores what eager PyTorch does."""
    times = pytorch_times(run, result)
    best_us = min(filter(None, times.values()), default=None)
    failure = result.get("failure") or result.get("disagreement")
    our_us = times.get("eager") if failure else result["span_us"]
    return Score(run, result, best_us, min(best_us / our_us, HIGHEST_RATIO) if best_us and our_us else None, failure)


def in_column(scores: Sequence[Score], runs: Sequence[Run], column: str) -> list[Score]:
    """A problem with one run has it in both columns."""
    with_second = {run.name for run in runs if not run.is_default}
    wants_default = column == COLUMNS[0]
    return [it for it in scores if it.ratio and (it.run.name not in with_second or it.run.is_default == wants_default)]


def own_seconds(result: Record) -> float:
    return float(result["tuning_s"] - result.get("waiting_s", 0))


def print_problems(scores: Sequence[Score]) -> None:
    rows = []
    for it in scores:
        remark = it.failure or it.result.get("unchecked") or ""
        times = [it.result.get("span_us"), it.result.get("floor_us"), it.pytorch_us, it.ratio]
        effort = [it.result.get("trials"), own_seconds(it.result), it.result.get("difference")]
        name = it.run.name + ", odd sizes" * it.run.is_odd
        rows.append([name, it.run.precision, *times, *effort, remark.replace("|", "\\|")])
    header = [
        "problem",
        "class",
        "µs",
        "floor, µs",
        "PyTorch, µs",
        "ratio",
        "trials",
        "tuning, s",
        "from PyTorch",
        "note",
    ]
    print_table(header, rows)


def group(scores: Sequence[Score]) -> dict[str, list[Score]]:
    groups = {
        level: [it for it in scores if it.run.level == level] for level in sorted({it.run.level for it in scores})
    }
    groups["all levels"] = [it for it in scores if it.run.level.startswith("level")]
    groups["levels 1 and 2, no convolution or attention"] = [
        it for it in scores if it.run.level in PLAIN_LEVELS and not it.result.get("convolves_or_attends")
    ]
    return {name: members for name, members in groups.items() if members}


def summarise(scores: Sequence[Score]) -> Record:
    ratios = [it.ratio for it in scores if it.ratio]
    return {
        "problems": len(ratios),
        "mean": statistics.geometric_mean(ratios),
        "least": min(ratios),
        f"under {POOR_RATIO}": sum(it < POOR_RATIO for it in ratios),
        "at 1 or better": sum(it >= 1 for it in ratios),
        "failed": sum(it.failure is not None for it in scores),
        "median tuning, s": statistics.median(own_seconds(it.result) for it in scores),
    }


def print_means(columns: dict[str, list[Score]]) -> list[Record]:
    means = [
        {"column": column, "set": name} | summarise(members)
        for column, scores in columns.items()
        for name, members in group(scores).items()
    ]
    if means:
        print_table(list(means[0]), [list(it.values()) for it in means])
    return means


def search_loss(result: Record) -> float | None:
    longer = result.get("longer")
    if longer and longer["gain"] and result.get("gain"):
        return float(longer["gain"] / result["gain"] - 1)
    return result["span_us"] / longer["span_us"] - 1 if longer else None


def print_tuning(scores: Sequence[Score]) -> list[Record]:
    """Of the runs that had the machine to themselves. One that did not finish counts as the slowest."""
    summaries = []
    for caches in ("empty", "filled"):
        begun = [it.result for it in scores if it.result.get("caches") == caches]
        results = [it for it in begun if "span_us" in it]
        losses = [loss for it in results if (loss := search_loss(it)) is not None]
        if results:
            summaries.append(
                {
                    "caches": caches,
                    "problems": len(begun),
                    "unfinished": len(begun) - len(results),
                    "median, s": statistics.median(it["tuning_s"] if "span_us" in it else math.inf for it in begun),
                    "longest, s": max(it["tuning_s"] for it in results),
                    "median trials": statistics.median(it["trials"] for it in results),
                    "searched longer": len(losses),
                    f"within {SEARCH_LOSS:.0%}": sum(it <= SEARCH_LOSS for it in losses),
                    "median loss, %": 100 * statistics.median(losses) if losses else None,
                    "worst loss, %": 100 * max(losses) if losses else None,
                }
            )
    if summaries:
        print_table(list(summaries[0]), [list(it.values()) for it in summaries])
    return summaries


def print_beside_pytorch(scores: Sequence[Score], usual: dict[str, Score]) -> None:
    """The runs for which PyTorch was timed too. Odd sizes are held to the usual ones in the same modes."""
    timed = [it for it in scores if it.ratio and it.result.get("pytorch_us")]
    modes, rows, changes = sorted({mode for it in timed for mode in it.result["pytorch_us"]}), [], []
    for it in timed:
        times, before = it.result["pytorch_us"], usual.get(it.run._replace(is_odd=False).key)
        rows.append([it.run.name, it.result["span_us"], *map(times.get, modes), it.ratio, None])
        if it.run.is_odd and it.ratio and before and not before.failure:
            usual_times = pytorch_times(before.run, before.result)
            best_us = min(filter(None, map(usual_times.get, times)), default=0)
            rows[-1][-1] = usual_ratio = min(best_us / before.result["span_us"], HIGHEST_RATIO) or None
            changes += [it.ratio / usual_ratio] if usual_ratio else []
    if rows:
        print_table(["problem", "µs", *(f"{it}, µs" for it in modes), "ratio", "at its own sizes"], rows)
    if changes:
        kept = sum(it >= 1 - ODD_LOSS for it in changes)
        print(f"{kept} of {len(changes)} stay within {ODD_LOSS:.0%} of their ratio at odd sizes, or improve")


def plot(columns: dict[str, list[Score]]) -> str:
    """An SVG with a panel for each column, in which each level's ratios rise from left to right."""
    width, height, left, top, gap = 380, 260, 50, 34, 20
    lowest = min([0.5, *(it.ratio for scores in columns.values() for it in scores if it.ratio)])

    def y_of(ratio: float) -> float:
        return top + height * math.log(HIGHEST_RATIO / ratio) / math.log(HIGHEST_RATIO / lowest)

    size = f'width="{left + len(columns) * (width + gap)}" height="{top + height + 34}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    lines.append(f'<rect {size} fill="white"/>')
    ticks = [it for it in (0.01, 0.1, 0.25, 0.5, 1, 2, 4, 10) if it >= lowest]
    lines += [f'<text x="{left - 6}" y="{y_of(it) + 4:.1f}" text-anchor="end">{it}&#215;</text>' for it in ticks]
    for panel, (column, scores) in enumerate(columns.items()):
        x = left + panel * (width + gap)
        lines.append(f'<text x="{x}" y="18" font-weight="bold">PyTorch\'s time over ours, {column}</text>')
        lines += [f'<path d="M{x} {y_of(it):.1f}h{width}" stroke="{"#555" if it == 1 else "#ddd"}"/>' for it in ticks]
        for place, level in enumerate(sorted({it.run.level for it in scores})):
            members = sorted((it.ratio, it.run.name) for it in scores if it.ratio and it.run.level == level)
            colour, mean = COLOURS[place % len(COLOURS)], statistics.geometric_mean(it for it, _ in members)
            for rank, (ratio, name) in enumerate(members):
                at = f'cx="{x + width * (rank + 0.5) / len(members):.1f}" cy="{y_of(ratio):.1f}"'
                lines.append(f'<circle {at} r="2.5" fill="{colour}"><title>{escape(name)}</title></circle>')
            at = f'x="{x + 96 * place}" y="{top + height + 24}"'
            lines.append(f'<text {at} fill="{colour}">{escape(level)} {mean:.2f}&#215;</text>')
    return "\n".join([*lines, "</svg>\n"])
