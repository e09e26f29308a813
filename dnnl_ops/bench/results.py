"""What a run measured, and its summary."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from dnnl_ops.bench.workloads import FAMILY_OF, QUANTIZED
from dnnl_ops.measure.timing import Timing

STOCK = "stock"
BEST_PEER = "best peer"

Role = Literal["stock", "ours", "peer", "floor"]
Figures = dict[str, float]  # what is measured besides the time, such as the cosine to stock's answer


@dataclass
class Result:
    """One contestant on one case: a timing, or a note on why there is none."""

    role: Role
    timing: Timing | None = None
    engine: str | None = None
    note: str | None = None
    wrong: bool = False
    first_call: float | None = None  # with its set-up, such as a capture or a compilation
    lossy: bool = False  # whether it computes in less than float32
    figures: Figures = field(default_factory=dict)


@dataclass
class Row:
    """Every contestant's result on one case. `details` describe the case in the results file."""

    name: str
    layout: str
    direction: str
    results: dict[str, Result]
    details: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} ({self.layout})" if self.layout else self.name

    @property
    def family(self) -> str:
        """The cases that share a mean. Quantized ones stand apart, as stock's kernels for them are others."""
        family = FAMILY_OF.get(self.details.get("op", ""), self.details.get("family", ""))
        return f"quantized {family}" if self.details.get("dtype") in QUANTIZED else family

    @property
    def failed(self) -> bool:
        return any(result.wrong for result in self.results.values())

    def speedup(self, contestant: str, over: str = STOCK) -> float | None:
        """`BEST_PEER` is the fastest of stock and the peers. Lossy peers count only against a lossy one."""
        lossy = contestant in self.results and self.results[contestant].lossy
        seconds, baseline = self.seconds(contestant), self.seconds(over, lossy)
        return baseline / seconds if seconds and baseline else None

    def seconds(self, contestant: str, lossy: bool = False) -> float | None:
        if contestant == BEST_PEER:
            rivals = [
                r for r in self.results.values() if r.role in ("stock", "peer") and (lossy or not r.lossy)
            ]
            return min((result.timing.seconds for result in rivals if result.timing), default=None)
        result = self.results.get(contestant)
        return result.timing.seconds if result and result.timing else None


def allowed_seconds(stocks: float, trains: bool) -> float:
    """The time up to which a call counts as no slower than stock."""
    return 1.15 * stocks + (50e-6 if trains else 20e-6)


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


def groups(rows: list[Row], *, by_family: bool = True) -> dict[tuple[str, ...], list[Row]]:
    """The rows by layout, direction and family."""
    grouped: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        grouped.setdefault((row.layout, row.direction, row.family)[: 2 + by_family], []).append(row)
    return grouped
