"""A run's figures as Markdown."""

import math
import re

from compare_results import LABELS, MICRO_CASES, OURS, PEERS, Results, cases_on
from compare_targets import Target, all_targets, trace_targets


def _plain(text: str) -> str:
    """Keeps file names and error messages from being read as markup."""
    return re.sub(r"([\\`*\[\]<>|])", r"\\\1", " ".join(text.split()))


def _number(value: float) -> str:
    if math.isinf(value):
        return "none found"
    if value < 10:
        return f"{value:.3f}"
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def _table(title: str, header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n"


def _list(title: str, items: list[str]) -> str:
    if not items:
        return ""
    return f"### {title}\n\n" + "".join(f"- {_plain(item)}\n" for item in items) + "\n"


def _row_name(case: str) -> str:
    return _plain(case.rpartition("/")[2])


def _targets(targets: list[Target]) -> str:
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
    return _table("Targets", ["", "measured", "target", "goal", "verdict"], rows)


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
    return _table(title, ["", *(LABELS[name] for name in columns)], rows)


def _remaps(results: Results, replays: list[str]) -> str:
    figures = ["cold_remaps", "second_remaps", "warm_remaps"]
    rows = [
        [_row_name(case), *(f"{results.get('stowage', case, name):,.0f}" for name in figures)]
        for case in replays
        if results.get("stowage", case, "cold_remaps") is not None
    ]
    return _table("Stowage's remaps", ["", "pass 1", "pass 2", "passes 2 to 4"], rows)


def peer_wins(results: Results, micro_cases: list[str], traces: list[str]) -> list[str]:
    contests = [(case, "ns") for case in micro_cases]
    for kind, figures in {
        "replay": ["ns", "second_ns", "cold_ns", "p999_ns", "max_ns"],
        "held": ["held", "warm_held"],
        "fits": ["fits"],
    }.items():
        contests += [(case, figure) for figure in figures for case in cases_on(kind, traces)]
    wins = []
    for case, figure in contests:
        best = results.best(PEERS, case, figure)
        beaten = [
            f"{_number(value)} ({LABELS[name]})"
            for name in OURS
            if best and (value := results.get(name, case, figure)) is not None and value > best[0]
        ]
        if best and beaten:
            winner = f"{LABELS[best[1]]} {_number(best[0])}"
            wins.append(f"{case}, {figure}: {winner} against {' and '.join(beaten)}")
    return wins


def _trace_tables(results: Results, traces: list[str]) -> str:
    replays = cases_on("replay", traces)
    tables = [
        ("Replay: ns a pair, median of passes 2 to 4", "replay", "ns"),
        ("Replay: ns a pair, pass 2 alone", "replay", "second_ns"),
        ("Replay: ns a pair, cold pass", "replay", "cold_ns"),
        ("One warm allocation: 99.9th percentile, ns", "replay", "p999_ns"),
        ("One warm allocation: maximum, ns", "replay", "max_ns"),
        ("Held / peak live", "held", "held"),
        ("Held / peak live, after a second pass", "held", "warm_held"),
        ("Fits: least free memory / peak live", "fits", "fits"),
    ]
    text = "".join(
        _by_allocator(results, title, cases_on(kind, traces), figure)
        for title, kind, figure in tables
    )
    return text + _remaps(results, replays)


def summary(results: Results) -> str:
    return (
        _targets(all_targets(results))
        + _list("Failures", results.failures)
        + _list("Left out", results.left_out)
    )


def report(results: Results) -> str:
    micro = [*MICRO_CASES, "threads_1", "scale_100k", "scale_1m", "get"]
    text = "## Comparison\n\n"
    text += _list("Machine", [f"{name}: {value}" for name, value in results.machine.items()])
    text += summary(results)
    text += _by_allocator(results, "Micro cases: ns a pair, or a Get", micro, "ns")
    text += _trace_tables(results, results.traces)
    text += _list("Where a peer wins", peer_wins(results, MICRO_CASES, results.traces))
    if results.held_out:
        text += "## Held-out traces\n\n" + _targets(trace_targets(results, results.held_out))
        text += _trace_tables(results, results.held_out)
        text += _list("Where a peer wins", peer_wins(results, [], results.held_out))
    return text.rstrip() + "\n"
