"""Markdown tables, ready for docs/performance.md, of figures that were measured in several runs."""

import statistics
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from dnnl_ops.measure import text
from dnnl_ops.measure.text import plain

Runs = Annotated[int, typer.Option(min=1, help="Runs, each in new processes. Shows their median and range.")]
Threads = Annotated[int, typer.Option(min=1, help="One thread is timed in CPU time, for a busy machine.")]


def times(ratio: float) -> str:
    return text.times(ratio).replace("x", "\N{MULTIPLICATION SIGN}")


def duration(seconds: float) -> str:
    return text.duration(seconds).replace("us", "\N{MICRO SIGN}s")


def median(values: Sequence[float | None], show: Callable[[float], str] = times) -> str:
    """Empty unless every run has the figure."""
    found = [value for value in values if value is not None]
    return show(statistics.median(found)) if found and len(found) == len(values) else ""


def ranged(values: Sequence[float | None], show: Callable[[float], str] = times) -> str:
    """The median, then the lowest and the highest."""
    middle, found = median(values, show), [value for value in values if value is not None]
    if not middle or len(found) == 1:
        return middle
    unit = middle.lstrip("-0123456789.,")
    return f"{middle} ({' to '.join(show(end).removesuffix(unit) for end in (min(found), max(found)))})"


def markdown(title: str, headers: list[str], lines: list[list[str]], text_columns: int = 1) -> None:
    rule = ["---" if index < text_columns else "--:" for index in range(len(headers))]
    print(f"\n{plain(title)}\n")
    for line in (headers, rule, *lines):
        print("| " + " | ".join(plain(entry).replace("|", r"\|") for entry in line) + " |", flush=True)
