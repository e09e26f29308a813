"""What `dnnl-ops run --report` counts in each process: the time of our calls, and samples of PyTorch's."""

import marshal
import os
import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import torch

from dnnl_ops.routing.report import Call, Report, TimeStock, open_reports
from dnnl_ops.routing.table import Row

_MOST_KINDS = 2000  # Past it, new shapes are counted together, so that a long run's tally stays small.
_SAMPLING_SECONDS, _SAMPLING_SHARE = 0.5, 0.03  # Sampling may take the one, plus the other of the run.
_QUICK_SECONDS = 0.05


@dataclass
class Count(Row):
    samples: int = 0
    sampled_seconds: float = 0.0  # PyTorch's, for that many of the calls
    process: int = 0
    process_seconds: float = 0.0  # how long the process had run at the last call


class Tally(Report):
    """Counts from now on. A child leaves its counts in `folder` as it goes, as workers are often killed."""

    def __init__(self, folder: str, started: float, is_child: bool) -> None:
        super().__init__()
        self._folder = folder
        self._begin(started, is_child)
        os.register_at_fork(after_in_child=lambda: self._begin(perf_counter(), True))
        open_reports.append(self)

    def _begin(self, started: float, is_child: bool) -> None:
        self._started, self._is_child, self._sampling = started, is_child, 0.0
        self._sampled: set[tuple[str, str]] = set()
        self.counts: dict[tuple[Call, int], Count] = {}

    def program_seconds(self) -> float:
        """How long this process has run, without the sampling."""
        return perf_counter() - self._started - self._sampling

    def _count(self, call: Call, seconds: float, time_stock: TimeStock | None) -> None:
        thread = threading.get_ident()
        if len(self.counts) >= _MOST_KINDS and (call, thread) not in self.counts:
            call = (call[0], call[1], (), call[3], call[4], call[5])
        count = self.counts.setdefault((call, thread), Count(*call, process=os.getpid()))
        count.calls += 1
        count.seconds += seconds
        if time_stock and count.calls.bit_count() == 1:
            self._sample(count, time_stock)
        if self._is_child:
            count.process_seconds = self.program_seconds()
            self._save(count)

    def _sample(self, count: Count, time_stock: TimeStock) -> None:
        allowed = _SAMPLING_SECONDS + _SAMPLING_SHARE * self.program_seconds()
        if self._sampling > allowed and (count.op, count.direction) in self._sampled:
            return
        self._sampled.add((count.op, count.direction))
        start = perf_counter()
        with suppress(RuntimeError):  # PyTorch lacks some kernels that we have.
            seconds = time_stock()
            if not count.samples and seconds < _QUICK_SECONDS:  # Its first call on a shape may set things up.
                seconds = time_stock()
            count.samples += 1
            count.sampled_seconds += seconds
        self._sampling += perf_counter() - start

    def _save(self, count: Count) -> None:
        fields = vars(count) | {"dtype": str(count.dtype).removeprefix("torch.")}
        with suppress(OSError):  # The folder goes when the program ends, and a child may outlive that.
            file = os.open(f"{self._folder}/{count.process}-{id(count)}", os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(file, marshal.dumps(fields))
            finally:
                os.close(file)


def take_counts_of_children(folder: str) -> list[Count]:
    counts = []
    for path in Path(folder).glob("*"):
        with suppress(EOFError):  # Its process was killed before it wrote.
            fields = marshal.loads(path.read_bytes())
            counts.append(Count(**fields | {"dtype": getattr(torch, fields["dtype"], None)}))
    shutil.rmtree(folder, ignore_errors=True)
    return counts
