"""record(): which engine ran each call, and why."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from dnnl_ops.routing.table import Row, merged, table

Call = tuple[str, str, tuple[int, ...], torch.dtype | None, str, str]  # a row's first six fields
TimeStock = Callable[[], float]  # makes the same call again with PyTorch's kernel, and gives its seconds


class Report:
    def __init__(self) -> None:
        # Each thread counts by itself. A lock would hang a signal handler or finaliser that pools inside it.
        self._counts: dict[tuple[Call, int], Row] = {}
        self._thread = threading.get_ident()
        self._covers_all = self._thread == threading.main_thread().ident

    @property
    def rows(self) -> list[Row]:
        """One row for each kind of call, in order of first appearance."""
        return merged(self._counts.copy().values())

    def __str__(self) -> str:
        return table(self.rows)

    def _count(self, call: Call, seconds: float, time_stock: TimeStock | None) -> None:
        thread = threading.get_ident()
        if self._covers_all or self._thread == thread:
            row = self._counts.setdefault((call, thread), Row(*call))
            row.calls += 1
            row.seconds += seconds


class _Thread(threading.local):
    recorded = 0  # how many of its calls have been counted
    seconds = 0.0  # and their time


open_reports: list[Report] = []
this_thread = _Thread()


def add(call: Call, seconds: float, time_stock: TimeStock | None = None) -> None:
    """Count one call in every open report that covers this thread."""
    this_thread.recorded += 1
    this_thread.seconds += seconds
    for report in open_reports.copy():
        report._count(call, seconds, time_stock)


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
