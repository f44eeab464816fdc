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
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from fnmatch import fnmatchcase
from pathlib import Path

import compare_chart
import compare_peers
import compare_report
from compare_results import LABELS, MICRO_CASES, OURS, Results, cases_on

# The defaults suit the folder that `./dev stage` makes.
ROOT = Path(__file__).resolve().parent.parent
TRACES = ROOT / "benchmarks/traces"

BUILDERS = {"torch": compare_peers.build_torch, "rmm": compare_peers.build_rmm}
MOST_CRASHES = 3


def planned_cases(allocator: str, results: Results) -> list[str]:
    """Speed comes first, before the memory cases have filled and emptied the card."""
    traces = results.traces + results.held_out
    cases = [*MICRO_CASES, "threads_1", *cases_on("replay", traces)]
    if allocator in ("stowage", "baseline"):
        cases.append("get")
    if allocator == "stowage":
        cases += ["scale_100k", "scale_1m", "bandwidth"]
    if not allocator.startswith("rmm"):  # RMM holds whatever it is given.
        cases += cases_on("held", traces)
    if allocator not in ("stowage_c", "baseline"):  # These use the pools of stowage and driver.
        cases += cases_on("fits", traces if allocator == "stowage" else results.traces)
    return cases


def matches(case: str, pattern: str) -> bool:
    if pattern == "micro":
        return case in (*MICRO_CASES, "threads_1")
    return any(fnmatchcase(name, pattern) for name in (case, *case.split("/")))


def measure(allocator: str, cases: list[str], command: list[str], results: Results) -> None:
    """Runs the worker; after a crash, runs it again on the cases that it had not reached."""
    environment = {name: value for name, value in os.environ.items() if "ALLOC_CONF" not in name}
    if allocator == "torch_expandable":
        environment["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    figures = results.figures.setdefault(allocator, {})
    for _ in range(MOST_CRASHES):
        worker = subprocess.run(
            [*command, allocator, *cases],
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        lines = [json.loads(line) for line in worker.stdout.splitlines() if line.startswith('{"')]
        for line in lines:
            if "error" in line:
                results.failures.append(f"{allocator}, {line['case']}: {line['error']}")
            else:
                figures[line["case"]] = line["figures"]
        if worker.returncode != 0 or any("error" in line for line in lines):
            print(worker.stderr[-2000:], end="", file=sys.stderr)
        if worker.returncode == 0:
            return
        if worker.returncode > 0:
            results.failures.append(f"{allocator} stopped: {worker.stderr[-300:].strip()}")
            return
        cases = cases[len(lines) :]
        cause = signal.strsignal(-worker.returncode)
        if worker.returncode == -signal.SIGALRM:
            cause = "took too long"
        results.failures.append(f"{allocator}, {cases[0] if cases else 'exit'}: {cause}")
        if not (cases := cases[1:]):
            return
    results.failures.append(f"{allocator}: gave up before {cases[0]}")


def describe_machine(worker: Path) -> dict[str, str]:
    """Exits where there is no GPU, before any peer is built or earlier results are replaced."""
    probe = subprocess.run([worker, "--describe"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        sys.exit(f"The comparison needs a GPU: {probe.stderr.strip()}")
    cpus = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["unknown"]
    return json.loads(probe.stdout) | {"CPU": f"{cpus[0]}, {len(os.sched_getaffinity(0))} cores"}


def run(plan: dict[str, list[str]], options: argparse.Namespace, results: Results) -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as background:
        families = {allocator: allocator.partition("_")[0] for allocator in plan}
        if "rmm" in families.values():
            compare_peers.unpack_wheels(options.wheels, Path(scratch) / "site")
        builds = {
            family: background.submit(build, Path(scratch))
            for family, build in BUILDERS.items()
            if family in families.values()
        }
        # A compiler at work would slow whichever allocator is timed beside it.
        wait(builds.values())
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
            command = [str(options.worker), f"--library={library}", f"--traces={TRACES}"]
            command.append(f"--fits-seconds={8 if allocator in OURS else 1}")
            start = time.monotonic()
            measure(allocator, cases, command, results)
            done = f"{len(results.figures[allocator])} of {len(cases)} cases"
            print(f"{allocator}: {done} in {time.monotonic() - start:.1f} s", file=sys.stderr)
            results.save(options.out / "compare.json")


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
        default=["*"],
        help="micro, replay, held, fits, a trace, a case such as churn_1k or replay/llama_decode, "
        "or a shell pattern (default: all)",
    )
    add("--held-out", action="store_true", help="also measure the held-out traces")
    add("--redraw", action="store_true", help="measure nothing; report on OUT/compare.json")
    add("--worker", type=Path, default=ROOT / "bin/compare_worker")
    add("--library", type=Path, default=ROOT / "bin/libstowage.so")
    add("--wheels", type=Path, default=ROOT / "wheels", help="RMM's wheels, if not installed")
    return parser


def main() -> int:
    parser = make_parser()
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
