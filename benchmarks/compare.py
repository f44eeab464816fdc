#!/usr/bin/env python3
"""Compares Stowage with its peers on GPU 0, which must be otherwise idle.

Writes compare.json, compare.md and compare.svg. PyTorch and RMM (peers/requirements.txt) take part
if this Python has them, and the chart needs matplotlib. Exits with 1 if a measurement failed; a
missed target is only reported.
"""

import argparse
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

import compare_chart
import compare_peers
import compare_report
from compare_results import LABELS, MICRO_CASES, OURS, TRIMMED_CASES, Results, cases_on
from compare_turns import Worker, measure_in_rounds, measure_once

# The defaults suit the folder that `./dev stage` makes.
ROOT = Path(__file__).resolve().parent.parent
TRACES = ROOT / "benchmarks/traces"

QUICK_ALLOCATORS = [*OURS, "torch_expandable", "rmm_pool", "rmm_binning"]


def planned_cases(allocator: str, results: Results) -> list[str]:
    """The held-out traces come last among the timed cases, where a round may be cut short."""
    traces = results.traces + results.held_out
    cases = [*MICRO_CASES, "threads_1", *cases_on("replay", results.traces)]
    if allocator in ("stowage", "baseline"):
        cases.append("get")
    if allocator == "stowage":
        cases += ["scale_100k", "scale_1m", "bandwidth"]
    cases += cases_on("replay", results.held_out)
    # RMM holds whatever it is given, and the baseline what the driver's pool does.
    if not allocator.startswith("rmm") and allocator != "baseline":
        cases += cases_on("held", traces) + TRIMMED_CASES
    if allocator not in ("stowage_c", "baseline"):  # These use the pools of stowage and driver.
        cases += cases_on("fits", traces if allocator == "stowage" else results.traces)
    return cases


def is_timed(case: str) -> bool:
    return case.partition("/")[0] not in ("held", "fits", "trimmed", "bandwidth")


def matches(case: str, pattern: str) -> bool:
    if pattern == "micro":
        return case in (*MICRO_CASES, "threads_1")
    if pattern == "usual":
        return case not in TRIMMED_CASES
    return any(fnmatchcase(name, pattern) for name in (case, *case.split("/")))


def describe_machine(worker: Path) -> dict[str, str]:
    """Exits where there is no GPU, before any peer is built or earlier results are replaced."""
    probe = subprocess.run([worker, "--describe"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        sys.exit(f"The comparison needs a GPU: {probe.stderr.strip()}")
    cpus = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["unknown"]
    return json.loads(probe.stdout) | {"CPU": f"{cpus[0]}, {len(os.sched_getaffinity(0))} cores"}


def run(plan: dict[str, list[str]], options: argparse.Namespace, results: Results) -> None:
    """Memory is measured while the peers compile, and time only after that."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as background:
        folder = (options.peers or Path(scratch)).absolute()
        families = {allocator: allocator.partition("_")[0] for allocator in plan}
        if "rmm" in families.values():
            compare_peers.unpack_wheels(options.wheels, folder)
        builds = {
            family: background.submit(build, folder)
            for family, build in compare_peers.BUILDERS.items()
            if family in families.values()
        }
        commands = {}
        for allocator, cases in plan.items():
            library = options.library
            if build := builds.get(families[allocator]):
                try:
                    library = build.result().library
                    results.machine[families[allocator]] = build.result().version
                except compare_peers.UnavailableError as reason:
                    results.left_out.append(f"{allocator}: {reason}")
                    continue
                except subprocess.CalledProcessError as error:
                    results.failures.append(f"{allocator} does not build: {error.stderr[-600:]}")
                    continue
            commands[allocator] = [
                str(options.worker),
                f"--library={library}",
                f"--traces={TRACES}",
            ]
            results.figures[allocator] = {}
            if untimed := [case for case in cases if not is_timed(case)]:
                start = time.monotonic()
                measure_once(Worker(allocator, commands[allocator], untimed), results)
                print(f"{allocator}: memory in {time.monotonic() - start:.1f} s", file=sys.stderr)
        results.save(options.out / "compare.json")
        workers = [
            Worker(allocator, command, timed)
            for allocator, command in commands.items()
            if (timed := [case for case in plan[allocator] if is_timed(case)])
        ]
        measure_in_rounds(workers, options.seconds, results)


def write_report(results: Results, folder: Path) -> None:
    (folder / "compare.md").write_text(compare_report.report(results), encoding="utf-8")
    print(compare_report.summary(results), end="")
    chart = folder / "compare.svg"
    chart.unlink(missing_ok=True)  # An earlier run's must not pass for this one's.
    if not compare_chart.points(results):
        print("No chart: no allocator has both speed and memory figures for every trace.")
    elif importlib.util.find_spec("matplotlib") is None:
        print("No chart: install matplotlib, then use --redraw.")
    else:
        compare_chart.draw(results, chart)
    print(f"The figures are in {folder / 'compare.md'}.")


def trace_names(pattern: str) -> list[str]:
    paths = TRACES.glob(pattern)
    return sorted(str(path.relative_to(TRACES)).removesuffix(".csv.xz") for path in paths)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("results"), help="where to write (default: results)")
    add("--allocators", nargs="+", choices=LABELS, default=list(LABELS), help="default: all")
    add(
        "--cases",
        nargs="+",
        default=["usual"],
        help="micro, replay, held, fits, trimmed, a trace, a case such as churn_1k or "
        "replay/llama_decode, or a shell pattern (default: all but trimmed)",
    )
    add("--held-out", action="store_true", help="also measure the held-out traces")
    add("--seconds", type=float, default=120, help="how long to repeat the timed cases for")
    add(
        "--quick",
        action="store_true",
        help="other defaults, for tuning: Stowage and the fastest peers, micro and replay, 20 s",
    )
    add("--peers", type=Path, help="a folder that keeps the peers' plug-ins from run to run")
    add("--redraw", action="store_true", help="measure nothing; report on OUT/compare.json")
    add("--worker", type=Path, default=ROOT / "bin/compare_worker")
    add("--library", type=Path, default=ROOT / "bin/libstowage.so")
    add("--wheels", type=Path, default=ROOT / "wheels", help="RMM's wheels, if not installed")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if options.quick:
        parser.set_defaults(allocators=QUICK_ALLOCATORS, cases=["micro", "replay"], seconds=20)
        options = parser.parse_args()
    if options.redraw:
        try:
            earlier = Results.load(options.out / "compare.json")
        except (OSError, ValueError, TypeError) as error:
            parser.error(f"cannot read {options.out / 'compare.json'}: {error}")
        write_report(earlier, options.out)
        return 0

    options.worker, options.library = options.worker.absolute(), options.library.absolute()
    if not options.worker.exists():
        parser.error(f"there is no {options.worker}; `./dev compare` builds it and runs this")
    held_out = trace_names("held_out/*.csv.xz") if options.held_out else []
    if options.held_out and not held_out:
        parser.error(f"{TRACES / 'held_out'} has no traces; record_traces.py makes them")
    results = Results({}, trace_names("*.csv.xz"), held_out)
    offered = {name: planned_cases(name, results) for name in LABELS if name in options.allocators}
    for pattern in options.cases:
        if not any(matches(case, pattern) for cases in offered.values() for case in cases):
            parser.error(f"no case of these allocators matches {pattern!r}")
    plan = {
        name: chosen
        for name, cases in offered.items()
        if (chosen := [c for c in cases if any(matches(c, pattern) for pattern in options.cases)])
    }

    results.machine = describe_machine(options.worker)
    options.out.mkdir(parents=True, exist_ok=True)
    run(plan, options, results)
    results.save(options.out / "compare.json")
    write_report(results, options.out)
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
