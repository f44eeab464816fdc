"""What a comparison measures, and the figures of one run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

LABELS = {
    "stowage": "Stowage, handles",
    "stowage_c": "Stowage, C pointers",
    "baseline": "baseline",
    "driver": "driver's pool",
    "torch": "PyTorch",
    "torch_expandable": "PyTorch expandable",
    "rmm_pool": "RMM pool",
    "rmm_arena": "RMM arena",
    "rmm_binning": "RMM binning",
}
OURS = ["stowage", "stowage_c"]
PEERS = [name for name in LABELS if name not in (*OURS, "baseline")]

# workload.h defines these. A case on a trace is named replay/TRACE, held/TRACE or fits/TRACE.
MICRO_CASES = ["pair_1kib", "pair_64mib", "churn_1k", "churn_100k", "threads_8"]
TRIMMED_CASES = ["trimmed/uniform", "trimmed/log_uniform"]


@dataclass
class Results:
    machine: dict[str, str]
    traces: list[str]
    held_out: list[str]
    # By allocator, case and figure; measure.h says what each figure means.
    figures: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    # By allocator and case, each round's "ns".
    rounds: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    @staticmethod
    def load(path: Path) -> "Results":
        return Results(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def add_round(self, allocator: str, case: str, figures: dict[str, float]) -> None:
        """The one rule for rounds: each time is the least seen, since a busy host only adds time.

        The other figures are the first round's.
        """
        kept = self.figures.setdefault(allocator, {}).setdefault(case, dict(figures))
        for name, value in figures.items():
            if name == "ns" or name.endswith("_ns"):
                kept[name] = min(kept[name], value)
        if "ns" in figures:
            self.rounds.setdefault(allocator, {}).setdefault(case, []).append(figures["ns"])

    def get(self, allocator: str, case: str, figure: str = "ns") -> float | None:
        return self.figures.get(allocator, {}).get(case, {}).get(figure)

    def complete(self, allocator: str, cases: list[str], figure: str = "ns") -> list[float]:
        """Returns the figure of each case, or nothing if one is missing."""
        values = [self.get(allocator, case, figure) for case in cases]
        return [] if None in values else [value for value in values if value is not None]

    def best(self, rivals: list[str], case: str, figure: str = "ns") -> tuple[float, str] | None:
        """Returns the lowest figure among the rivals, and whose it is."""
        measured = [(self.get(rival, case, figure), rival) for rival in rivals]
        return min(((value, rival) for value, rival in measured if value is not None), default=None)


def cases_on(kind: str, traces: list[str]) -> list[str]:
    return [f"{kind}/{trace}" for trace in traces]
