"""Search for calls on which dnnl-ops is slower than stock torch, or takes more memory."""

import math
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from enum import Enum
from itertools import count as count_from
from random import Random
from typing import Annotated

import random_calls
import tables
import torch
import typer
from random_calls import Call
from sweep_trial import SLOW_SECONDS, Refused, Times, Trial

import dnnl_ops
from dnnl_ops.measure.text import duration, first_line
from dnnl_ops.measure.timing import Effort

Family = Enum("Family", {name: name for name in random_calls.FAMILIES})  # type: ignore[misc]
Level = Enum("Level", {"functional": "functional", "aten": "aten"})
Engine = Enum("Engine", {"auto": "auto", "simd": "simd", "onednn": "onednn"})

# A smaller call cannot take more than the scratch that it is allowed.
WEIGHED_FROM_WORK = 2**20


@dataclass
class Finding:
    number: int
    family: str
    call: Call
    times: Times | None = None
    engines: str = ""
    wrong: str = ""
    """Who gave a wrong answer, "stock" or "ours"; or else the error that ours raised."""
    excess_bytes: int = 0

    @property
    def load(self) -> float:
        return self.times.load if self.times else 0

    @property
    def failed(self) -> bool:
        return self.wrong not in ("", "stock")


def examine(number: int, family: str, call: Call, level: str | None) -> Finding:
    trial, finding = Trial(call, level), Finding(number, family, call)
    try:
        finding.engines, finding.wrong = trial.first_calls()
    except RuntimeError as error:
        finding.wrong = first_line(error)
        return finding
    finding.times = trial.glance()
    if finding.load > 0.95 and finding.times.ours < SLOW_SECONDS:
        finding.times = trial.time(Effort(rounds=3, seconds=0))
    elements = sum(tensor.numel() for tensor in trial.tensors.values())
    if max(call.work, elements) >= WEIGHED_FROM_WORK and trial.excess_bytes() > 0:
        finding.excess_bytes = max(0, trial.excess_bytes())
    return finding


def drawn(families: list[str], seed: int, start: int, text: str) -> Iterator[tuple[int, str, Call]]:
    """Call n of a family depends on the seed and on nothing else."""
    for number in count_from(start):
        for family in families:
            call = random_calls.draw(family, Random(f"{seed} {family} {number}"))
            if text in str(call) and hasattr(dnnl_ops.functional, call.function):
                yield number, family, call
        if number > start + 100_000:
            return


def show(findings: list[Finding], worst: int) -> None:
    def section(title: str, lines: list[tuple[Finding, str]]) -> None:
        print(f"\n{title}: {len(lines) or 'none'}")
        for finding, verdict in lines[:worst]:
            print(f"# {finding.family} {finding.number}, on {finding.engines or 'none'}: {verdict}")
            print(finding.call)

    def pace(finding: Finding) -> tuple[Finding, str]:
        assert finding.times
        stock, ours = finding.times.stock, finding.times.ours
        excuse = "; stock is wrong here" if finding.wrong == "stock" else ""
        figures = f"{duration(ours)} against {duration(stock)}"
        return finding, f"{ours / stock:.2f} times stock's time, {figures}{excuse}"

    by_load = sorted(findings, key=lambda finding: -finding.load)
    by_bytes = sorted(findings, key=lambda finding: -finding.excess_bytes)
    section("Slower than promised", [pace(finding) for finding in by_load if finding.load > 1])
    section(
        "More memory than stock and scratch",
        [(f, f"{f.excess_bytes / 2**20:.1f} MiB more") for f in by_bytes if f.excess_bytes],
    )
    section(
        "Wrong or failed",
        [(f, "not stock's answer" if f.wrong == "ours" else f.wrong) for f in findings if f.failed],
    )
    lines = []
    for family in dict.fromkeys(finding.family for finding in findings):
        group = [finding for finding in findings if finding.family == family and finding.times]
        speedups = [finding.times.stock / finding.times.ours for finding in group if finding.times] or [1]
        engines = Counter(finding.engines for finding in group).most_common()
        lines.append(
            [
                family,
                str(len(group)),
                tables.times(statistics.geometric_mean(speedups)),
                str(sum(finding.load > 1 for finding in group)),
                f"{max((finding.load for finding in group), default=0):.0%}",
                str(sum(finding.excess_bytes > 0 for finding in group)),
                ", ".join(f"{name} {calls}" for name, calls in engines),
            ]
        )
    headers = ["Family", "Calls", "Mean speed-up", "Too slow", "Most of the allowed time", "Too much memory"]
    tables.markdown("Summary", [*headers, "Engines"], lines)


def main(
    family: Annotated[list[Family] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    seed: int = 0,
    count: Annotated[int, typer.Option(min=1, help="Calls, of all families together.")] = 2000,
    start: Annotated[int, typer.Option(min=0, help="The number of each family's first call.")] = 0,
    text: Annotated[str, typer.Option("--filter", help="Only calls whose source holds this text.")] = "",
    threads: tables.Threads = 2,
    seconds: Annotated[float, typer.Option(min=0, help="Draw no more calls after this time.")] = math.inf,
    level: Annotated[
        Level | None, typer.Option(help="Call through the patch, not dnnl_ops.functional.")
    ] = None,
    engine: Engine | None = None,
    worst: Annotated[int, typer.Option(min=0, help="The most calls to print in each list.")] = 20,
) -> None:
    """Time seeded random calls against stock. Exits with 1 if any breaks a promise."""
    torch.set_num_threads(threads)
    families = [choice.value for choice in family or Family]
    patch_level = level.value if level else None
    deadline = time.monotonic() + seconds
    findings: list[Finding] = []
    with warnings.catch_warnings(), dnnl_ops.options(engine=engine.value) if engine else nullcontext():
        warnings.simplefilter("ignore")
        for number, name, call in drawn(families, seed, start, text):
            if sys.stderr.isatty():  # After a crash, this names the call.
                print(f"\r\x1b[K[{len(findings) + 1}/{count}] {name} {number}", end="", file=sys.stderr)
            try:
                findings.append(examine(number, name, call, patch_level))
            except Refused:
                continue
            if len(findings) == count or time.monotonic() > deadline:
                break
        # Suspects are timed again at the end, as a disturbance of the machine can outlast two readings.
        for finding in findings:
            if finding.load > 0.95:
                finding.times = Trial(finding.call, patch_level).time(Effort(rounds=15, seconds=0.2))
    show(findings, worst)
    if any(finding.load > 1 or finding.excess_bytes or finding.failed for finding in findings):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
