"""The chart of speed against memory, with a point for each allocator."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

from compare_results import LABELS, OURS, Results, cases_on


@dataclass(frozen=True)
class Point:
    allocator: str
    memory: float
    nanoseconds: float
    # The allocator takes a fixed pool up front; `memory` is the smallest that served.
    sized_by_hand: bool


def points(results: Results) -> list[Point]:
    """Leaves out an allocator unless it has figures for every trace."""
    found = []
    for name in results.figures:
        times = results.complete(name, cases_on("replay", results.traces))
        memory = results.complete(name, cases_on("held", results.traces), "held")
        if sized_by_hand := name.startswith("rmm"):
            # Where no size served, the largest one tried stands in, in the peer's favour.
            memory = [
                size
                for case in cases_on("fits", results.traces)
                if (size := results.get(name, case, "fits") or results.get(name, case, "fails_at"))
            ]
        if times and len(memory) == len(times):
            found.append(Point(name, fmean(memory), geometric_mean(times), sized_by_hand))
    return found


def _label(axes: Any, point: Point, taken: list[Any]) -> None:
    """Puts the label in the first spot around its point that is clear of everything `taken`."""
    ours = point.allocator in OURS
    text = f"{LABELS[point.allocator]}: {point.nanoseconds:,.0f} ns, {point.memory:.3f}x"
    spots = [(9, 0), (-9, 0), (9, 13), (9, -13), (-9, 13), (-9, -13), (9, 26), (9, -26)]
    for spot in spots:
        label = axes.annotate(
            text,
            (point.memory, point.nanoseconds),
            xytext=spot,
            textcoords="offset points",
            ha="left" if spot[0] > 0 else "right",
            va="center",
            fontsize=9,
            fontweight="bold" if ours else "normal",
        )
        box = label.get_window_extent()
        inside = axes.bbox.x0 < box.x0 and box.x1 < axes.bbox.x1
        if spot == spots[-1] or (inside and not any(box.overlaps(other) for other in taken)):
            break
        label.remove()
    taken.append(box)
    if spot[1] != 0:
        line = {"arrowstyle": "-", "color": "#999999", "shrinkA": 0, "shrinkB": 4}
        axes.annotate("", label.xy, xytext=spot, textcoords="offset points", arrowprops=line)


def draw(results: Results, path: Path) -> None:
    """Needs matplotlib, and at least one point."""
    from matplotlib import rc_context, ticker
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox

    shown = points(results)
    figure = Figure(figsize=(8, 5))
    FigureCanvasAgg(figure)
    figure.subplots_adjust(left=0.1, right=0.97, top=0.92, bottom=0.16)
    axes = figure.add_subplot(xscale="log", yscale="log")
    axes.set_title(
        f"{len(results.traces)} PyTorch traces on {results.machine['GPU']}: lower left is better",
        loc="left",
        parse_math=False,
    )
    axes.set_xlabel("memory held / peak live bytes (mean)")
    axes.set_ylabel("ns for an allocation and its free (geometric mean)")
    axes.set_xlim(0.98, 1.35 * max(point.memory for point in shown))
    times = [point.nanoseconds for point in shown]
    axes.set_ylim(min(times) / 1.8, max(times) * 1.8)
    axes.xaxis.set_major_locator(ticker.FixedLocator([1, 1.1, 1.25, 1.5, 2, 3, 4, 6, 8]))
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axes.minorticks_off()
    axes.grid(color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)

    taken = []
    for point in shown:
        colour = "#d9480f" if point.allocator in OURS else "#364f6b"
        place = (point.memory, point.nanoseconds)
        axes.scatter(*place, 55, edgecolors=colour, c="white" if point.sized_by_hand else colour)
        x, y = axes.transData.transform(place)
        taken.append(Bbox.from_bounds(x - 5, y - 5, 10, 10))
    for point in sorted(shown, key=lambda point: -point.memory):
        _label(axes, point, taken)
    if any(point.sized_by_hand for point in shown):
        note = (
            "Hollow: takes a fixed pool up front; shown at the smallest pool that each trace fits."
        )
        figure.text(0.1, 0.02, note, fontsize=8, color="#555555")
    # Without random ids and a date, the same figures give the same file.
    with rc_context({"svg.hashsalt": "stowage"}):
        figure.savefig(path, metadata={"Date": None})
