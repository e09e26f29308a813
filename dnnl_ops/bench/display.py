"""What the benchmark prints: progress on standard error, tables on standard output."""

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.table import Table

from dnnl_ops.bench.case import TRAINING
from dnnl_ops.bench.results import BEST_PEER, STOCK, Result, Row, allowed_seconds, groups, roles, summaries
from dnnl_ops.measure.text import NAME_LENGTH, duration, figure, plain, times

T = TypeVar("T")

PROGRESS_LENGTH = 79  # A line that wraps cannot be redrawn.


def progress(items: Sequence[T]) -> Iterator[T]:
    """Name each item as its turn comes. Nothing is drawn meanwhile, which would disturb the timing."""
    start, end = ("\r\x1b[K", "") if sys.stderr.isatty() else ("", "\n")
    try:
        for number, item in enumerate(items, 1):
            line = plain(f"[{number}/{len(items)}] {item}", PROGRESS_LENGTH)
            print(start + line, end=end, file=sys.stderr, flush=True)
            yield item
    finally:
        print(start, end="", file=sys.stderr, flush=True)


def table(title: str, headers: list[str], lines: list[list[str]], text_columns: set[int]) -> None:
    """Print entries as text: never wrapped, or read as markup or as escape sequences."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        grid.add_column(plain(header, NAME_LENGTH), justify="left" if index in text_columns else "right")
    for line in lines:
        grid.add_row(*(plain(entry, NAME_LENGTH) for entry in line))
    print(f"\n{plain(title)}")
    Console(width=10_000, markup=False, emoji=False, highlight=False).print(grid)


def show_system(system: dict[str, str]) -> None:
    width = min(max(map(len, system), default=0), NAME_LENGTH)
    for key, value in system.items():
        print(plain(f"{key:{width}}  {value}"), flush=True)


def _time(result: Result) -> str:
    if result.timing is None:
        return "FAILED" if result.wrong else "n/a"
    return f"{duration(result.timing.seconds)} {f'±{result.timing.spread:.0%}':>4}"


def show_cases(rows: list[Row]) -> None:
    """A table for each layout, direction and family: a line for each case, a column for each contestant."""
    for (layout, direction, family), group in groups(rows).items():
        contestants = roles(group)
        headers, cells = ["case"], [[row.name for row in group]]
        for name, role in contestants.items():
            headers.append(name)
            cells.append([_time(row.results[name]) for row in group])
            if role != "ours":
                continue
            headers += ["speed-up", "engine"]
            cells.append([times(row.speedup(name)) for row in group])
            cells.append([row.results[name].engine or "-" for row in group])
            if "peer" in contestants.values():
                headers.append("over best peer")
                cells.append([times(row.speedup(name, BEST_PEER)) for row in group])
        text = {index for index, header in enumerate(headers) if header in ("case", "engine")}
        title = f"{family}, {layout}, {direction}: median time, spread, and speed-up over stock"
        table(title, headers, [list(line) for line in zip(*cells, strict=True)], text)
    show_notes(rows)
    show_summaries(rows)
    show_slow(rows)


def show_models(rows: list[Row]) -> None:
    """A line for each model and contestant, as there are few of the former and many of the latter."""
    lines = [
        [
            *(row.name, name, _time(result), times(row.speedup(name))),
            times(row.speedup(name, BEST_PEER)) if result.role == "ours" else "",
            duration(result.first_call) if result.first_call else "",
            result.engine or "",
            ", ".join(f"{figure(value)} {what}" for what, value in result.figures.items()),
        ]
        for row in rows
        for name, result in row.results.items()
    ]
    headers = [
        "model",
        "contestant",
        "time",
        "speed-up",
        "over best peer",
        "first call",
        "engine",
        "figures",
    ]
    table("Whole models: median time, spread, and speed-up over stock", headers, lines, {0, 1, 6, 7})
    show_notes(rows)
    show_summaries(rows)


def show_notes(rows: list[Row]) -> None:
    """Why a contestant has no time, or why ours went to stock."""
    cases: dict[tuple[str, str], dict[str, None]] = {}
    for row in rows:
        for name, result in row.results.items():
            if result.note:
                cases.setdefault((name, result.note), {})[row.name] = None
    if cases:
        print("\nNotes")
    everything = {row.name for row in rows}
    for (name, note), names in cases.items():
        where = "every case" if len(names) > 1 and names.keys() == everything else ", ".join(names)
        print(f"  {plain(f'{name}: {note}')} [{plain(where)}]")


def show_summaries(rows: list[Row]) -> None:
    lines = [
        [
            *key,
            f"{summary.contestant} over {summary.over}",
            f"{summary.cases} of {len(group)}",
            times(summary.geometric_mean),
            times(summary.worst),
            summary.worst_case,
        ]
        for key, group in groups(rows).items()
        for summary in summaries(group)
    ]
    headers = ["layout", "direction", "family", "speed-up of", "cases", "geometric mean", "worst"]
    if lines:
        table("Summary", [*headers, "worst case"], lines, {0, 1, 2, 3, 7})


def show_slow(rows: list[Row]) -> None:
    def is_slow(row: Row, name: str) -> bool:
        seconds, stocks = row.seconds(name), row.seconds(STOCK)
        return bool(seconds and stocks and seconds > allowed_seconds(stocks, row.direction == TRAINING))

    for name in (name for name, role in roles(rows).items() if role == "ours"):
        listed = plain(", ".join(str(row) for row in rows if is_slow(row, name))) or "none"
        limit = "stock + 15% + 20 us (50 us with backward)"
        print(f"\nCases where {plain(name, NAME_LENGTH)} takes longer than {limit}: {listed}")
