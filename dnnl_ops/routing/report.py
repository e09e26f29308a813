"""record(): which engine ran each call, and why."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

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
        self._rows: dict[Call, Row] = {}
        self._thread = threading.current_thread()

    @property
    def rows(self) -> list[Row]:
        """One row for each kind of call, in order of first appearance."""
        with _lock:
            return [replace(row) for row in self._rows.values()]

    def __str__(self) -> str:
        if not self._rows:
            return "No pooling call reached dnnl-ops."
        table = [("op", "direction", "shape", "dtype", "engine", "calls", "ms", "reason")]
        for row in self.rows:
            shape, dtype = "x".join(map(str, row.shape)), str(row.dtype).removeprefix("torch.")
            calls, time = str(row.calls), f"{row.seconds * 1e3:.3f}"
            table.append((row.op, row.direction, shape, dtype, row.engine, calls, time, row.reason))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


open_reports: list[Report] = []
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def add(call: Call, seconds: float) -> None:
    """Count one call in every open report that covers this thread."""
    owners = threading.current_thread(), threading.main_thread()
    with _lock:
        for report in open_reports:
            if report._thread in owners:
                row = report._rows.setdefault(call, Row(*call))
                row.calls += 1
                row.seconds += seconds


@contextmanager
def record() -> Iterator[Report]:
    """Collect the pooling calls made inside the block.

    A report opened in the main thread covers every thread; one opened elsewhere covers its own.
    """
    report = Report()
    with _lock:
        open_reports.append(report)
    try:
        yield report
    finally:
        with _lock:
            open_reports.remove(report)
