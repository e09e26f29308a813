"""Slices in a row on one dimension become one slice."""

import sys
from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true as known

from dnnl_ops.passes.forms import Slice, as_slice, slice_op
from dnnl_ops.passes.nodes import copies, value
from dnnl_ops.passes.rewrite import replace

_OPEN_END = sys.maxsize


def slice_cascade(node: Node) -> bool:
    if not (second := as_slice(node)) or not (first := as_slice(second.source)):
        return False
    if not (merged := _merge(first, second, value(first.source).shape[first.dim])):
        return False
    pattern = [second.source, node]
    return replace(pattern, lambda add: add(slice_op(any(map(copies, pattern))), *merged))


def _merge(first: Slice, second: Slice, size: Any) -> Slice | None:
    """One slice with constant bounds that selects the same cells, whatever the size turns out to be."""
    if not first.start and first.end in (None, _OPEN_END) and first.step == 1:
        return second._replace(source=first.source)  # Indexing leaves one of these for the `:` of `x[:, 1:]`.
    if first.dim != second.dim or any(isinstance(bound, Node) for bound in (*first[2:], *second[2:])):
        return None
    if not (outer := _resolve(first, size)):
        return None
    length = (outer[1] - outer[0] + first.step - 1) // first.step
    if not (inner := _resolve(second, length)):
        return None
    start = _as_bound(outer[0] + inner[0] * first.step, size)
    end = _as_bound(outer[0] + inner[1] * first.step, size)
    if end is None:  # The same last cell, counted back from the first slice's end.
        end = _as_bound(outer[1] - (length - inner[1]) * first.step, size)
    if start is None or end is None or first.step * second.step > _OPEN_END:
        return None
    merged = Slice(first.source, first.dim, start, end, first.step * second.step)
    # Tracing takes a symbolic size to be at least 2, yet an exported program accepts 0 and 1 for it.
    untraced = () if isinstance(size, int) or known(size > 2) else (range(0), range(1))
    agree = all(_select(_select(cells, first), second) == _select(cells, merged) for cells in untraced)
    return merged if agree else None


def _select(cells: range, bounds: Slice) -> range:
    return cells[bounds.start : bounds.end : bounds.step]


def _resolve(bounds: Slice, size: Any) -> tuple[Any, Any] | None:
    """The start and the end as positions, with 0 <= start <= end <= size."""
    start = _clamp(bounds.start or 0, 0, size)
    if start is None:
        return None
    end = size if bounds.end in (None, _OPEN_END) else _clamp(bounds.end, start, size)
    return None if end is None else (start, end)


def _clamp(bound: int, lowest: Any, size: Any) -> Any:
    position = size + bound if bound < 0 else bound
    if known(position <= lowest):
        return lowest
    if known(position >= size):
        return size
    return position if known(position >= lowest) and known(position <= size) else None


def _as_bound(position: Any, size: Any) -> int | None:
    """A position as a constant distance from either end, if it is one."""
    if (from_start := _constant(position)) is not None:
        return from_start
    if (from_end := _constant(position - size)) is not None:
        return from_end if from_end < 0 else _OPEN_END
    return None


def _constant(number: Any) -> int | None:
    return number if isinstance(number, int) else number.node.maybe_as_int()
