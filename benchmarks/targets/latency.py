"""Targets on the cost of a call itself: every op on a tiny tensor, warm and on a new shape."""

import statistics
from dataclasses import replace

from dnnl_ops.bench import pooling
from dnnl_ops.bench.case import FORWARD, TRAINING, Case, cases_of
from dnnl_ops.bench.pooling import OURS
from dnnl_ops.bench.results import Findings, Goal, allowed_excess, groups
from dnnl_ops.bench.timing import THOROUGH
from dnnl_ops.bench.workloads import POOLS, Workload

NEW_SHAPES = 7


def _tiny_cases(direction: str) -> list[Case]:
    tiny = [
        Workload(
            op, op, (1, 2, *[4] * int(op[-2])), {"output_size" if "adaptive" in op else "kernel_size": 2}
        )
        for op in POOLS
    ]
    for rank in (1, 2, 3):
        kwargs = {"pad": [1, 1] * rank, "mode": "reflect"}
        tiny.append(Workload(f"reflection_pad{rank}d", "pad", (1, 2, *[4] * rank), kwargs))
    return cases_of(tiny, direction=direction)


def tiny() -> Findings:
    entries = pooling.lineup([], "cpu")
    rows = [pooling.measure(case, entries, THOROUGH) for case in _tiny_cases(FORWARD) + _tiny_cases(TRAINING)]
    goals = []
    for (layout, direction), group in groups(rows).items():
        excesses = [(excess, row.name) for row in group if (excess := row.excess(OURS)) is not None]
        worst, name = max(excesses, default=(None, ""))
        title = f"tiny tensors, {layout}, {direction}: time beyond stock + 15%"
        note = f"worst of {len(excesses)} ops: {name}"
        goals.append(Goal(title, worst, "at most", allowed_excess(direction), "seconds", note))
    return rows, goals


def first_call() -> Findings:
    goals = []
    for direction in (FORWARD, TRAINING):
        worst, name = max((_added_by_new_shape(case), str(case)) for case in _tiny_cases(direction))
        title = f"first call on a new shape, {direction}: time beyond stock"
        goals.append(Goal(title, worst, "at most", 1e-3, "seconds", f"worst: {name}"))
    return [], goals


def _added_by_new_shape(case: Case) -> float:
    """The median, over shapes that nothing has run on, of our first call's time less stock's."""
    *leading, width = case.workload.shape
    # Forward and training take different widths, as they may share what a first call prepares.
    first = width + 1 + (NEW_SHAPES if case.direction == TRAINING else 0)
    added = []
    for new_width in range(first, first + NEW_SHAPES):
        new = replace(case, workload=replace(case.workload, shape=(*leading, new_width)))
        tensors = new.tensors()
        added.append(pooling.ours(new, tensors).sample(1) - pooling.stock(new, tensors).sample(1))
    return statistics.median(added)
