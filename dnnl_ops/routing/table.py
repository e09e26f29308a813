"""A report's rows, and their text."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

_MOST_ROWS = 20
_HEADER = ("op", "direction", "shape", "dtype", "engine", "calls", "ms", "reason")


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


def merged(counted: Iterable[Row]) -> list[Row]:
    """One row for each kind of call, in order of first appearance."""
    rows: dict[object, Row] = {}
    for part in counted:
        call = part.op, part.direction, part.shape, part.dtype, part.engine, part.reason
        row = rows.setdefault(call, Row(*call))
        row.calls += part.calls
        row.seconds += part.seconds
    return list(rows.values())


def table(rows: Sequence[Row]) -> str:
    """One line for each row. A long table is grouped by op instead, with the costliest first."""
    if not rows:
        return "No call reached dnnl-ops."
    groups = [[row] for row in rows] if len(rows) <= _MOST_ROWS else _grouped(rows)
    lines = [_HEADER, *map(_line, groups)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _seconds(rows: Iterable[Row]) -> float:
    return sum(row.seconds for row in rows)


def _grouped(rows: Sequence[Row]) -> list[list[Row]]:
    groups: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    costs: dict[str, float] = defaultdict(float)
    for row in rows:
        groups[row.op, row.direction, row.engine, row.reason].append(row)
        costs[row.op] += row.seconds
    return sorted(groups.values(), key=lambda group: (-costs[group[0].op], group[0].op, -_seconds(group)))


def _line(rows: Sequence[Row]) -> tuple[str, ...]:
    costliest = max(rows, key=lambda row: row.seconds)
    shape, others = "x".join(map(str, costliest.shape)), {row.shape for row in rows} - {costliest.shape}
    return (
        costliest.op,
        costliest.direction,
        f"{shape} and {len(others)} more" if others else shape,
        ",".join(sorted({str(row.dtype).removeprefix("torch.") for row in rows})),
        costliest.engine,
        str(sum(row.calls for row in rows)),
        f"{_seconds(rows) * 1e3:.3f}",
        costliest.reason,
    )
