"""Targets on how our time changes with the window, the thread count and the input's size."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from dnnl_ops.bench import BenchError, memory, pooling
from dnnl_ops.bench.case import Case, Tensors
from dnnl_ops.bench.contest import Entrant, hold
from dnnl_ops.bench.results import Findings, Goal, Row
from dnnl_ops.bench.timing import THOROUGH, Contestant
from dnnl_ops.bench.workloads import Workload
from dnnl_ops.engines import simd

KINDS = ("max_pool2d", "avg_pool2d")
WINDOW_IMAGE = (1, 1, 1024, 1024)
THREADS_IMAGE = (1, 1, 2048, 2048)
SCRATCH_BYTES = 4 * 2**20


def _pool(op: str, shape: tuple[int, ...], kernel: int, stride: int = 1) -> Case:
    kwargs = {"kernel_size": kernel, "stride": stride, "padding": kernel // 2}
    return Case(Workload(f"{op} on {'x'.join(map(str, shape))}", op, shape, kwargs))


def _checked_on_a_strip(case: Case, tensors: Tensors | None = None) -> Entrant:
    """Ours, checked on fewer planes and rows: stock in float64 would take minutes or gigabytes."""
    _, channels, _, width = case.workload.shape
    shape = (1, min(channels, 2), 64, width)
    strip = pooling.our_entrant(replace(case, workload=replace(case.workload, shape=shape)))

    def prepare() -> Contestant:
        strip.check(strip.prepare().result())
        return pooling.ours(case, tensors or case.tensors())

    return Entrant("ours", prepare)


def window() -> Findings:
    rows = []
    for op in KINDS:
        cases = {f"window {kernel}": _pool(op, WINDOW_IMAGE, kernel) for kernel in (7, 63)}
        results = hold({name: _checked_on_a_strip(case) for name, case in cases.items()}, THOROUGH)
        rows.append(pooling.row_of(cases["window 7"], results))
    title = "time at window 63 over window 7"
    return rows, [Goal(f"{r.name}: {title}", r.speedup("window 7", "window 63"), "at most", 3) for r in rows]


@contextmanager
def _patched_on(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with pooling.patched():
            yield
    finally:
        torch.set_num_threads(before)


def threads() -> Findings:
    def on(count: int, entrant: Entrant) -> Entrant:
        return Entrant("ours", lambda: replace(entrant.prepare(), context=partial(_patched_on, count)))

    rows = []
    for op in KINDS:
        case = _pool(op, THREADS_IMAGE, 9)
        entrant = _checked_on_a_strip(case)
        rows.append(
            pooling.row_of(case, hold({"1 thread": on(1, entrant), "2 threads": on(2, entrant)}, THOROUGH))
        )
    return rows, [
        Goal(f"{r.name}: 2 threads over 1", r.speedup("2 threads", "1 thread"), "at least", 1.7) for r in rows
    ]


def _cells_past_the_cache() -> int:
    """Float32 cells for twice the largest cache, and for an output above 32 MiB.

    glibc maps new pages for every block of that size, so that both sizes pay for them and not just one.
    """
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    caches = [1024 * int(file.read_text().strip().removesuffix("K")) for file in files]
    return 2 * max([66 * 2**20, *caches]) // 4


def scaling() -> Findings:
    cells = _cells_past_the_cache()
    try:
        memory.require("scaling", 4 * cells * 16)  # Both inputs, and the larger output.
    except BenchError as error:
        return [], [Goal("ten times the batch or the area", None, "at most", 1.2, note=str(error))]
    batch, side = math.ceil(cells / (64 * 112 * 112)), math.isqrt(cells)
    long_side = math.isqrt(10 * cells)
    shapes = {
        "batch": ((batch, 64, 112, 112), (10 * batch, 64, 112, 112)),
        "area": ((1, 1, side, side), (1, 1, long_side, long_side)),
    }
    findings = [
        _tenfold(what, _pool(op, small, 3, 2), _pool(op, large, 3, 2))
        for what, (small, large) in shapes.items()
        for op in KINDS
    ]
    return [row for row, _ in findings], [goal for _, goals in findings for goal in goals]


def _allocating_floor(case: Case, tensors: Tensors) -> Contestant:
    """The floor, paying for its output's new pages as a real call does."""
    input, shape = tensors.input, case.workload.output_shape
    return Contestant(lambda: simd.floor(input, torch.empty(shape)))


def _scratch_per_thread(case: Case, tensors: Tensors) -> float:
    """The memory that a first call on this shape takes beyond its output."""
    contestant = pooling.ours(case, tensors)
    memory.reset_peak()
    before = memory.peak()
    output = contestant.result()
    return max(0, memory.peak() - before - output.nbytes) / torch.get_num_threads()


def _tenfold(what: str, small: Case, large: Case) -> tuple[Row, list[Goal]]:
    entrants = {}
    for size, case in (("", small), (" x10", large)):
        shape = case.workload.shape
        tensors = Tensors(torch.randn(shape[-1]).expand(shape).contiguous())  # Far quicker than all random.
        entrants[f"ours{size}"] = _checked_on_a_strip(case, tensors)
        entrants[f"floor{size}"] = Entrant("floor", partial(_allocating_floor, case, tensors))
    scratch = _scratch_per_thread(large, tensors)
    row = pooling.row_of(small, hold(entrants, THOROUGH))
    ours, floor = row.speedup("ours", "ours x10"), row.speedup("floor", "floor x10")
    ratio, note = (
        (ours / floor, f"time grew {ours:.1f}x, the floor's {floor:.1f}x") if ours and floor else (None, "")
    )
    title = f"{row.name}, ten times the {what}"
    return row, [
        Goal(f"{title}: growth over the floor's", ratio, "at most", 1.2, note=note),
        Goal(f"{title}: scratch per thread", scratch, "at most", SCRATCH_BYTES, "bytes"),
    ]
