"""record(): which engine ran each call, and why."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch


@dataclass
class Row:
    """The calls that share an op, a direction, an input shape and dtype, an engine and a reason."""

    op: str
    direction: str
    shape: tuple[int, ...]
    dtype: torch.dtype | None
    engine: str
    reason: str
    calls: int = 0
    seconds: float = 0.0


Call = tuple[str, str, tuple[int, ...], torch.dtype | None, str, str]


class Report:
    def __init__(self) -> None:
        # Each thread counts by itself. A lock would hang a signal handler or finaliser that pools inside it.
        self._counts: dict[tuple[Call, int], Row] = {}
        self._thread = threading.get_ident()
        self._covers_all = self._thread == threading.main_thread().ident

    @property
    def rows(self) -> list[Row]:
        """One row for each kind of call, in order of first appearance."""
        rows: dict[Call, Row] = {}
        for (call, _), counted in self._counts.copy().items():
            row = rows.setdefault(call, Row(*call))
            row.calls += counted.calls
            row.seconds += counted.seconds
        return list(rows.values())

    def __str__(self) -> str:
        if not self._counts:
            return "No call reached dnnl-ops."
        table = [("op", "direction", "shape", "dtype", "engine", "calls", "ms", "reason")]
        for row in self.rows:
            shape, dtype = "x".join(map(str, row.shape)), str(row.dtype).removeprefix("torch.")
            calls, time = str(row.calls), f"{row.seconds * 1e3:.3f}"
            table.append((row.op, row.direction, shape, dtype, row.engine, calls, time, row.reason))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


class _Thread(threading.local):
    recorded = 0  # how many of its calls have been counted


open_reports: list[Report] = []
this_thread = _Thread()


def add(call: Call, seconds: float) -> None:
    """Count one call in every open report that covers this thread."""
    thread = threading.get_ident()
    this_thread.recorded += 1
    for report in open_reports.copy():
        if report._covers_all or report._thread == thread:
            row = report._counts.setdefault((call, thread), Row(*call))
            row.calls += 1
            row.seconds += seconds


@contextmanager
def record() -> Iterator[Report]:
    """Collect the calls that reach dnnl-ops inside the block.

    A report opened in the main thread covers every thread; one opened elsewhere covers its own.
    """
    report = Report()
    open_reports.append(report)
    try:
        yield report
    finally:
        open_reports.remove(report)
