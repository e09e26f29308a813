"""The text that ends `dnnl-ops run --report`."""

from collections import defaultdict
from collections.abc import Sequence

from dnnl_ops.cli.tally import Count
from dnnl_ops.routing.table import merged, table

_NOTICEABLE = 0.02  # of the run


def summary(own: Sequence[Count], children: Sequence[Count], seconds: float) -> str:
    counts = [*own, *children]
    calls = sum(count.calls for count in counts)
    accelerated = sum(count.calls for count in counts if count.engine != "stock")
    rows = sorted(merged(counts), key=lambda row: -row.seconds)
    lines = ["", table(rows), "", f"dnnl-ops: {accelerated} of {calls} calls were accelerated."]
    lines.append(f"  The program ran for {seconds:.2f} s. {_share(own, seconds)}")
    lives: dict[int, float] = defaultdict(float)
    for count in children:
        lives[count.process] = max(lives[count.process], count.process_seconds)
    if lives:
        workers = "1 worker process" if len(lives) == 1 else f"{len(lives)} worker processes"
        total = sum(lives.values())
        lines.append(f"  {workers} ran for {total:.2f} s in all. {_share(children, total)}")
        lines.append("  What workers save shortens the run only where the program waits for them.")
    lines.append("  The estimate comes from running a sample of the calls again with PyTorch's own kernels.")
    if seconds_saved(counts) < _NOTICEABLE * seconds:
        lines.append("  This program's time goes elsewhere. dnnl_ops.compare(model, x) shows where.")
    return "\n".join(lines) + "\n"


def seconds_saved(counts: Sequence[Count]) -> float:
    """Calls of a shape that was not sampled are taken to gain as the rest of their op's do."""
    by_op: dict[tuple[str, str], list[Count]] = defaultdict(list)
    for count in counts:
        if count.engine != "stock":
            by_op[count.op, count.direction].append(count)
    saved = 0.0
    for group in by_op.values():
        if sampled := [count for count in group if count.samples]:
            stock = sum(count.sampled_seconds / count.samples * count.calls for count in sampled)
            ratio = stock / sum(count.seconds for count in sampled)
            saved += (ratio - 1) * sum(count.seconds for count in group)
    return saved


def _share(counts: Sequence[Count], seconds: float) -> str:
    ours, saved = sum(count.seconds for count in counts), seconds_saved(counts)
    estimate = f"{round(saved, 2) + 0.0:.2f} s ({(seconds + saved) / seconds:.2f} times as fast)"  # no -0.00
    return f"These ops took {ours:.2f} s of that ({ours / seconds:.1%}). Estimated time saved: {estimate}."
