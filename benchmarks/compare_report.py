"""A run's figures as Markdown."""

import math
from statistics import fmean, geometric_mean, median

from compare_results import LABELS, MICRO_CASES, OURS, PEERS, TRIMMED_CASES, Results, cases_on
from compare_targets import Target, all_targets, trace_targets
from markdown_text import bullets, plain, table

# Each one's title, kind of case, and figure.
TRACE_FIGURES = [
    ("Warm replay", "replay", "ns"),
    ("Second pass", "replay", "second_ns"),
    ("Cold pass", "replay", "cold_ns"),
    ("99.9th percentile", "replay", "p999_ns"),
    ("Slowest allocation", "replay", "max_ns"),
    ("Held / peak live", "held", "held"),
    ("Held after two passes", "held", "warm_held"),
    ("Fits", "fits", "fits"),
]


def _number(value: float) -> str:
    if math.isinf(value):
        return "none found"
    if value < 10:
        return f"{value:.3f}"
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def _row_name(case: str) -> str:
    return plain(case.rpartition("/")[2])


def _targets(title: str, targets: list[Target]) -> str:
    rows = []
    for target in targets:
        unit, sign = target.series.unit, "≥" if target.series.higher_is_better else "≤"
        shown = ""
        if measured := target.measured():
            value, case = measured
            shown = _number(value) + (unit if math.isfinite(value) else "")
            shown += f" ({_row_name(case)})" if case else ""
        goal = "" if target.goal is None else f"{sign} {target.goal:g}{unit}"
        rows.append(
            [target.name, shown, f"{sign} {target.at_least:g}{unit}", goal, target.verdict()]
        )
    return table(title, ["", "measured", "target", "goal", "verdict"], rows)


def _cell(results: Results, allocator: str, case: str, figure: str) -> str:
    if (value := results.get(allocator, case, figure)) is not None:
        return f"{value:.2f}" if figure == "fits" else _number(value)
    if figure == "fits" and case in results.figures[allocator]:
        fails_at = results.get(allocator, case, "fails_at")
        return f"over {fails_at:.2f}" if fails_at else "out of time"
    return ""


def _by_allocator(results: Results, title: str, cases: list[str], figure: str) -> str:
    columns = {
        name: cells
        for name in results.figures
        if any(cells := [_cell(results, name, case, figure) for case in cases])
    }
    rows = [
        [_row_name(case), *cells]
        for case, *cells in zip(cases, *columns.values(), strict=True)
        if any(cells)
    ]
    return table(title, ["", *(LABELS[name] for name in columns)], rows)


def _remaps(results: Results, title: str, replays: list[str]) -> str:
    figures = ["cold_remaps", "second_remaps", "warm_remaps"]
    rows = [
        [_row_name(case), *(f"{results.get('stowage', case, name):,.0f}" for name in figures)]
        for case in replays
        if results.get("stowage", case, "cold_remaps") is not None
    ]
    return table(title, ["", "pass 1", "pass 2", "passes 2 to 4"], rows)


def trimmed_table(results: Results) -> str:
    return _by_allocator(results, "Held / live after a trim", TRIMMED_CASES, "held")


def peer_wins(results: Results, ours: str, cases: list[str], figure: str) -> list[str]:
    wins = []
    for case in cases:
        best, value = results.best(PEERS, case, figure), results.get(ours, case, figure)
        if best and value is not None and value > best[0]:
            wins.append(f"{_row_name(case)} ({LABELS[best[1]]}, {_number(value / best[0])}x)")
    return wins


def _wins_table(results: Results, title: str, micro_cases: list[str], traces: list[str]) -> str:
    contests = [("Micro cases", micro_cases, "ns")]
    contests += [(name, cases_on(kind, traces), figure) for name, kind, figure in TRACE_FIGURES]
    rows = [
        [name, *cells]
        for name, cases, figure in contests
        if any(cells := [", ".join(peer_wins(results, ours, cases, figure)) for ours in OURS])
    ]
    header = ["", *(f"against {LABELS[ours]}" for ours in OURS)]
    return table(title, header, rows or [["nowhere", "", ""]])


def _trace_tables(results: Results, prefix: str, traces: list[str]) -> str:
    text = "".join(
        _by_allocator(results, prefix + title, cases_on(kind, traces), figure)
        for title, kind, figure in TRACE_FIGURES
    )
    return text + _remaps(results, prefix + "Stowage's remaps", cases_on("replay", traces))


def _headline(results: Results) -> str:
    rows = []
    for name in results.figures:
        times = results.complete(name, cases_on("replay", results.traces))
        held = results.complete(name, cases_on("held", results.traces), "held")
        if times and name != "baseline":
            fixed = "takes its pool up front" if name.startswith("rmm") else ""
            cells = [LABELS[name], f"{geometric_mean(times):,.0f}"]
            cells.append(f"{fmean(held):.3f}" if held else fixed)
            rows.append([f"**{cell}**" if cell and name in OURS else cell for cell in cells])
    header = ["", "ns for an allocation and its free", "memory held / peak live"]
    return table("Headline", header, rows)


def _machine(results: Results) -> str:
    facts = [f"{name}: {value}" for name, value in results.machine.items()]
    if series := [times for cases in results.rounds.values() for times in cases.values()]:
        counts = [len(times) for times in series]
        spread = median(max(times) / min(times) for times in series)
        facts.append(
            f"rounds: {min(counts)} to {max(counts)} of each case;"
            f" the slowest typically took {spread:.2f} times as long as the fastest"
        )
    return bullets("Machine", facts)


def summary(results: Results) -> str:
    return (
        _targets("Targets", all_targets(results))
        + bullets("Failures", results.failures)
        + bullets("Left out", results.left_out)
    )


def report(results: Results) -> str:
    micro = [*MICRO_CASES, "threads_1", "scale_100k", "scale_1m", "get"]
    text = "## Comparison\n\nTimes are in ns. benchmarks/README.md has the method.\n\n"
    text += _machine(results) + _headline(results) + summary(results)
    text += _by_allocator(results, "Micro cases", micro, "ns")
    text += _trace_tables(results, "", results.traces)
    text += trimmed_table(results)
    text += _wins_table(results, "Where a peer wins", MICRO_CASES, results.traces)
    if results.held_out:
        text += "## Held-out traces\n\n"
        text += _targets("Held out: Targets", trace_targets(results, results.held_out))
        text += _trace_tables(results, "Held out: ", results.held_out)
        text += _wins_table(results, "Held out: Where a peer wins", [], results.held_out)
    return text.rstrip() + "\n"
