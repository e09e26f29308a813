"""What a run measured, and its summary."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from dnnl_ops.bench.case import FORWARD
from dnnl_ops.bench.timing import Timing
from dnnl_ops.bench.workloads import FAMILY_OF, QUANTIZED

STOCK = "stock"
BEST_PEER = "best peer"
# No call may take longer than this many times stock's time, plus `allowed_excess`.
ALLOWED_FACTOR = 1.15

Role = Literal["stock", "ours", "peer", "floor"]


@dataclass
class Result:
    """One contestant on one case: a timing, or a note on why there is none."""

    role: Role
    timing: Timing | None = None
    engine: str | None = None
    note: str | None = None
    wrong: bool = False


@dataclass
class Row:
    """Every contestant's result on one case. `details` describe the case in the results file."""

    name: str
    layout: str
    direction: str
    results: dict[str, Result]
    details: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} ({self.layout})"

    @property
    def family(self) -> str:
        """The cases that share a mean. Quantized ones stand apart, as stock's kernels for them are others."""
        family = FAMILY_OF.get(self.details.get("op", ""), "")
        return f"quantized {family}" if self.details.get("dtype") in QUANTIZED else family

    @property
    def failed(self) -> bool:
        return any(result.wrong for result in self.results.values())

    def seconds(self, contestant: str) -> float | None:
        """A contestant's median time. `BEST_PEER` is the fastest of stock and the peers."""
        if contestant == BEST_PEER:
            rivals = [result for result in self.results.values() if result.role in ("stock", "peer")]
            return min((result.timing.seconds for result in rivals if result.timing), default=None)
        result = self.results.get(contestant)
        return result.timing.seconds if result and result.timing else None

    def speedup(self, contestant: str, over: str = STOCK) -> float | None:
        seconds, baseline = self.seconds(contestant), self.seconds(over)
        return baseline / seconds if seconds and baseline else None

    def excess(self, contestant: str) -> float | None:
        """The seconds by which a contestant is slower than `ALLOWED_FACTOR` times stock."""
        seconds, stock = self.seconds(contestant), self.seconds(STOCK)
        return seconds - ALLOWED_FACTOR * stock if seconds and stock else None


def allowed_excess(direction: str) -> float:
    """The `Row.excess` up to which a call counts as no slower than stock."""
    return 20e-6 if direction == FORWARD else 50e-6


@dataclass(frozen=True)
class Summary:
    """One contestant's speed-up over another, across the cases that both ran."""

    contestant: str
    over: str
    cases: int
    geometric_mean: float
    worst: float
    worst_case: str


def summarise(rows: list[Row], contestant: str, over: str = STOCK) -> Summary | None:
    speedups = [(speedup, row.name) for row in rows if (speedup := row.speedup(contestant, over))]
    if not speedups:
        return None
    mean = statistics.geometric_mean(speedup for speedup, _ in speedups)
    return Summary(contestant, over, len(speedups), mean, *min(speedups))


@dataclass(frozen=True)
class Goal:
    """A measured figure beside its target. `measured` is None where `note` says why there is none."""

    name: str
    measured: float | None
    bound: Literal["at least", "at most"]
    target: float
    unit: Literal["ratio", "seconds", "bytes"] = "ratio"
    note: str = ""

    @property
    def met(self) -> bool | None:
        if self.measured is None:
            return None
        return self.measured >= self.target if self.bound == "at least" else self.measured <= self.target


Findings = tuple[list[Row], list[Goal]]


def mean_goal(name: str, rows: list[Row], contestant: str, over: str, target: float) -> Goal:
    """A target for the geometric mean of a speed-up."""
    summary = summarise(rows, contestant, over)
    if summary is None:
        return Goal(name, None, "at least", target, note="did not run")
    note = f"{summary.cases} cases; worst {summary.worst:.2f}x on {summary.worst_case}"
    return Goal(name, summary.geometric_mean, "at least", target, note=note)


def roles(rows: Iterable[Row]) -> dict[str, Role]:
    """The contestants of any of `rows`, in their order."""
    return {name: result.role for row in rows for name, result in row.results.items()}


def summaries(rows: list[Row]) -> list[Summary]:
    """Everybody over stock, and ours over the best peer of each case if peers ran."""
    contestants = roles(rows)
    pairs = [(name, STOCK) for name in contestants if name != STOCK]
    if "peer" in contestants.values():
        pairs.append((BEST_PEER, STOCK))
        pairs += [(name, BEST_PEER) for name, role in contestants.items() if role == "ours"]
    return [summary for pair in pairs if (summary := summarise(rows, *pair))]


def families(rows: list[Row]) -> dict[tuple[str, str, str], list[Row]]:
    """The rows by layout, direction and family."""
    grouped: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        grouped.setdefault((row.layout, row.direction, row.family), []).append(row)
    return grouped


def groups(rows: list[Row]) -> dict[tuple[str, str], list[Row]]:
    """The rows by layout and direction."""
    grouped: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        grouped.setdefault((row.layout, row.direction), []).append(row)
    return grouped
