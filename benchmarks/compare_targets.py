"""Stowage's targets, judged on the figures of one run."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from compare_results import MICRO_CASES, PEERS, Results, cases_on


@dataclass(frozen=True)
class Series:
    """One number for each case, or None where it was not measured."""

    values: dict[str, float | None]
    higher_is_better: bool
    unit: str = "x"
    # Rivals that lack a figure for some case, and might have been the one to beat.
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target:
    name: str
    series: Series
    at_least: float
    goal: float | None = None
    # Without one, the worst case counts.
    mean: Callable[[list[float]], float] | None = None

    def measured(self) -> tuple[float, str] | None:
        """Returns the figure, and its case if that is the worst of several."""
        known = [(value, case) for case, value in self.series.values.items() if value is not None]
        if not known or len(known) < len(self.series.values):
            return None
        if self.mean is not None:
            return self.mean([value for value, _ in known]), ""
        value, case = min(known) if self.series.higher_is_better else max(known)
        return value, case if len(known) > 1 else ""

    def verdict(self) -> str:
        measured = self.measured()
        if measured is None:
            return "not measured"
        if not self._reaches(measured[0], self.at_least):
            return "short"
        if self.series.missing:
            return f"open: lacks {', '.join(self.series.missing)}"
        reached_goal = self.goal is not None and self._reaches(measured[0], self.goal)
        return "met, goal too" if reached_goal else "met"

    def _reaches(self, value: float, bound: float) -> bool:
        return value >= bound if self.series.higher_is_better else value <= bound


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return None if top is None or not bottom else top / bottom


def speedups(
    results: Results, ours: str, cases: list[str], figure: str = "ns", rivals: list[str] = PEERS
) -> Series:
    """Each case's best rival over ours."""
    values = {}
    for case in cases:
        best = results.best(rivals, case, figure)
        values[case] = _ratio(best[0] if best else None, results.get(ours, case, figure))
    missing = [r for r in rivals if any(results.get(r, case, figure) is None for case in cases)]
    return Series(values, higher_is_better=True, missing=tuple(missing))


def _costs(results: Results, cases: list[str], figure: str, unit: str = "x") -> Series:
    return Series({case: results.get("stowage", case, figure) for case in cases}, False, unit)


def _slowdown(results: Results, allocator: str, case: str, reference: str) -> Series:
    ratio = _ratio(results.get(allocator, case), results.get(allocator, reference))
    return Series({case: ratio}, higher_is_better=False)


def _fits(results: Results, traces: list[str]) -> Series:
    """A search that ended without a fit is a miss, not a gap."""
    measured = results.figures.get("stowage", {})
    values = {
        case: measured[case].get("fits", math.inf) if case in measured else None
        for case in cases_on("fits", traces)
    }
    return Series(values, higher_is_better=False)


def trace_targets(results: Results, traces: list[str]) -> list[Target]:
    replays = cases_on("replay", traces)
    one_stream = [case for case in replays if results.get("stowage", case, "streams") in (1, None)]
    speed = speedups(results, "stowage", replays)
    baseline = speedups(results, "stowage", one_stream, rivals=["baseline"])
    cold = speedups(results, "stowage", replays, "cold_ns", ["driver"])
    tail = speedups(results, "stowage", replays, "p999_ns")
    held = _costs(results, cases_on("held", traces), "held")
    return [
        Target("handles against the best peer, traces: mean", speed, 5, 10, geometric_mean),
        Target("handles against the best peer, traces: worst", speed, 2, 10),
        Target(
            "handles against the baseline, one stream: mean", baseline, 10, None, geometric_mean
        ),
        Target("cold pass against the driver's pool: mean", cold, 1, 2, geometric_mean),
        Target("99.9th percentile against the best peer's: worst", tail, 1, 2),
        Target("held / peak live: mean", held, 1.028, 1.02, fmean),
        Target("held / peak live: worst", held, 1.04, 1.02),
        Target("fits / peak live: worst", _fits(results, traces), 1.02, 1.01),
    ]


def all_targets(results: Results) -> list[Target]:
    micro = speedups(results, "stowage", MICRO_CASES)
    pointers = speedups(results, "stowage_c", MICRO_CASES + cases_on("replay", results.traces))
    threads = _slowdown(results, "stowage", "threads_8", "threads_1")
    c_threads = _slowdown(results, "stowage_c", "threads_8", "threads_1")
    million = _slowdown(results, "stowage", "scale_1m", "scale_100k")
    host_bytes = _costs(results, ["scale_1m"], "host_bytes", " B")
    copies = [f"{mover}_{pool}" for mover in ("kernel", "copy") for pool in ("fresh", "reused")]
    bandwidth = Series({name: results.get("stowage", "bandwidth", name) for name in copies}, False)
    return [
        Target("handles against the best peer, micro cases: worst", micro, 3, 10),
        *trace_targets(results, results.traces),
        Target("C pointers against the best peer, all cases: mean", pointers, 3, 5, geometric_mean),
        Target("C pointers against the best peer, all cases: worst", pointers, 1.5, 5),
        Target("8 threads / 1 thread, handles", threads, 1.5, 1.1),
        Target("8 threads / 1 thread, C pointers", c_threads, 1.5, 1.1),
        Target("Get with 1,000 buffers live", _costs(results, ["get"], "ns", " ns"), 10, 5),
        Target("time with a million live / with 100,000", million, 2),
        Target("host memory a buffer, a million live", host_bytes, 128),
        Target("kernel and copy time / on cuMemAlloc memory: worst", bandwidth, 1.05, 1.01),
    ]
