#!/usr/bin/env python3
"""Measures compacting, growing, sleeping, sharing and checking against their targets.

Needs an idle GPU with 64 GiB. Each case has a process of its own. Exits with 1 if one fails, as it
does for a wrong byte; a missed target is only reported.
"""

import argparse
import json
import operator
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from compare_report import trimmed_table
from compare_results import Results
from markdown_text import bullets, table

HERE = Path(__file__).resolve().parent
MIB, GIB = 1 << 20, 1 << 30
CASE_SECONDS = 25
RELATIONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}
# RMM's resources have no trim: they keep the pool that they were given.
TRIMMED = ["stowage_c", "driver", "torch", "torch_expandable"]

Measure = Callable[[str], dict[str, float]]
Rows = Iterator[list[str]]


def row(name: str, value: float, unit: str, target: tuple[str, float] | None = None) -> list[str]:
    shown = f"{value:,.0f}{unit}" if value >= 1000 else f"{value:.4g}{unit}"
    if target is None:
        return [name, shown, "", ""]
    relation, bound = target
    verdict = "met" if RELATIONS[relation](value, bound) else "short"
    return [name, shown, f"{relation} {bound:g}{unit}", verdict]


def compact(sizes: str) -> Callable[[Measure, int], Rows]:
    def rows(measure: Measure, _size: int) -> Rows:
        figures = measure(f"compact/{sizes}")
        yield row(f"{sizes}: held / live before", figures["held_before"], "x")
        yield row(f"{sizes}: held / live after", figures["held"], "x", ("≤", 1.1))
        yield row(f"{sizes}: time", figures["ms"], " ms", ("<", 250))

    return rows


def grow(measure: Measure, _size: int) -> Rows:
    ours = measure("grow")
    yield row("most held beyond the size", ours["excess_bytes"] / MIB, " MiB", ("≤", 64))
    yield row("time", ours["ms"], " ms")
    theirs = measure("allocate_and_copy")
    yield row("allocate-and-copy: held beyond the size", theirs["excess_bytes"] / MIB, " MiB")
    yield row("allocate-and-copy: time", theirs["ms"], " ms")
    yield row("that time / Stowage's", theirs["ms"] / ours["ms"], "x", ("≥", 10))


def sleep(measure: Measure, size: int) -> Rows:
    figures = measure("sleep")
    returned = min(value for name, value in figures.items() if name.endswith("returned_bytes"))
    yield row("returned to the driver", 100 * returned / size, "%", ("≥", 99))
    yield row("pinned copy rate", size / figures["copy_ms"] / 1e6, " GB/s")
    settled, hasty = (
        100 * figures["copy_ms"] / figures[f"{c}_wake_ms"] for c in ("first", "hasty")
    )
    yield row("wake from pinned memory / that rate", settled, "%", ("≥", 80))
    yield row("the same, straight after the sleep", hasty, "%")
    yield row("wake from pinned memory", figures["first_wake_ms"], " ms")
    yield row("sleep into memory that is not yet pinned", figures["first_sleep_ms"], " ms")
    yield row("sleep into pinned memory", figures["hasty_sleep_ms"], " ms")
    yield row("sleep, discarding", figures["discard_sleep_ms"], " ms")
    yield row("wake after that", figures["discard_wake_ms"], " ms")


def share(measure: Measure, _size: int) -> Rows:
    figures = measure("share")
    steps = {
        "allocate": "allocating it, shareable",
        "export": "`ExportBuffer`",
        "import": "`ImportBuffer`",
        "signal": "`Signal` until `Wait` returns",
        "release": "both frees and a trim",
    }
    for step, name in steps.items():
        yield row(name, figures[f"{step}_ns"] / 1e3, " µs")


def check(measure: Measure, _size: int) -> Rows:
    figures = measure("check")
    for case in ("pair_1kib", "pair_64mib", "churn_1k"):
        yield row(f"{case}: an allocation and its free", figures[case] / 1e3, " µs")
    yield row("`CheckWrites` with 10,000 buffers live", figures["check_ms"], " ms")


PARTS: dict[str, list[Callable[[Measure, int], Rows]]] = {
    "Compact": [compact("uniform"), compact("log_uniform")],
    "Grow": [grow],
    "Sleep": [sleep],
    "Share": [share],
    "Check": [check],
}


def compare_trims(flags: list[str], failures: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(HERE / "compare.py"), f"--out={folder}", *flags]
        command += ["--cases", "trimmed", "--allocators", *TRIMMED]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        if not (path := Path(folder, "compare.json")).exists():
            failures.append("the peers were not measured")
            return ""
        results = Results.load(path)
    failures += results.failures
    return trimmed_table(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to compare.py.")
    parser.add_argument("--out", type=Path, default=Path("reshaping.md"))
    parser.add_argument("--gib", type=int, default=16, help="how much grows and sleeps")
    parser.add_argument("--program", type=Path, default=HERE.parent / "bin/reshaping_benchmark")
    options, compare_flags = parser.parse_known_args()

    def measure(case: str) -> dict[str, float]:
        start = time.monotonic()
        command = [str(options.program.absolute()), case, f"--gib={options.gib}"]
        output = subprocess.check_output(command, timeout=CASE_SECONDS)
        print(f"{case}: {time.monotonic() - start:.1f} s", file=sys.stderr)
        return dict(json.loads(output))

    report = ""
    failures: list[str] = []
    for title, parts in PARTS.items():
        rows: list[list[str]] = []
        for part in parts:
            try:
                rows += part(measure, options.gib * GIB)
            except subprocess.SubprocessError as error:
                failures.append(str(error))
                rows.append(["failed", "", "", ""])
        header = ["", "measured", "target", "verdict"][: 4 if any(r[2] for r in rows) else 2]
        report += table(title, header, [cells[: len(header)] for cells in rows])
    # Before the peers, which take longest.
    options.out.write_text(report, encoding="utf-8")
    report += compare_trims(compare_flags, failures) + bullets("Failures", failures)
    options.out.write_text(report, encoding="utf-8")
    print(report, end="")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
