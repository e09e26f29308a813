"""Run `dnnl-ops bench` several times, and print the median and the range of its figures."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import tables
import typer

from dnnl_ops.bench.results import BEST_PEER, STOCK, Result, Row, roles, summarise
from dnnl_ops.measure.text import figure
from dnnl_ops.measure.timing import Timing

IMAGE_CHANNELS = 32
# Below this, the cost of a call from Python decides more than the kernel does.
LONG_SECONDS = 200e-6

Case = tuple[Row, ...]  # its row in each run


def rows_of(results: dict[str, Any]) -> list[Row]:
    def result(found: dict[str, Any]) -> Result:
        timing = Timing(found["samples"]) if found["samples"] else None
        return Result(
            found["role"], timing, lossy=found.get("lossy", False), figures=found.get("figures", {})
        )

    return [
        Row(c["name"], c["layout"], c["direction"], {k: result(v) for k, v in c["results"].items()}, c)
        for c in results["cases"]
    ]


def kind(row: Row) -> str:
    """The calls that share a mean."""
    if row.family == "filters":
        channels = row.details["shape"][-int(row.details["op"][-2]) - 1]
        return "filters on images" if channels <= IMAGE_CHANNELS else "depthwise layers"
    return f"`{row.details['op']}`" if row.family == "resampling" else row.family


def means(cases: list[Case], contestant: str, over: str = STOCK) -> list[float | None]:
    summaries = (summarise(list(run), contestant, over) for run in zip(*cases, strict=True))
    return [summary.geometric_mean if summary else None for summary in summaries]


def worst(cases: list[Case], contestant: str, over: str, from_seconds: float = 0) -> str:
    speedups = [
        (statistics.median(row.speedup(contestant, over) or 0 for row in case), case[0].name)
        for case in cases
        if statistics.median(row.seconds(contestant) or 0 for row in case) > from_seconds
    ]
    return f"{tables.times(min(speedups)[0])}, {min(speedups)[1]}" if speedups else ""


def show_means(cases: list[Case]) -> None:
    groups: dict[tuple[str, str], list[Case]] = {}
    for case in cases:
        groups.setdefault((kind(case[0]), case[0].layout), []).append(case)
    contestants = roles(case[0] for case in cases)
    peers = [name for name, role in contestants.items() if role in ("peer", "floor")]
    for ours in (name for name, role in contestants.items() if role == "ours"):
        headers = ["Calls", "Layout", "Cases", "Over PyTorch", "Worst case"]
        headers += ["Over the best peer", "Worst case over 200 \N{MICRO SIGN}s"] if peers else []
        lines = []
        for key, group in groups.items():
            line = [*key, str(len(group)), tables.ranged(means(group, ours)), worst(group, ours, STOCK)]
            if peers:
                line += [tables.ranged(means(group, ours, BEST_PEER))]
                line += [worst(group, ours, BEST_PEER, LONG_SECONDS)]
            lines.append(line)
        tables.markdown(f"{ours}, {cases[0][0].direction}: geometric means", headers, lines, 2)

    def peers_mean(group: list[Case], peer: str) -> str:
        ran = sum(case[0].seconds(peer) is not None for case in group)
        return tables.median(means(group, peer)) + (
            f" ({ran} of {len(group)})" if 0 < ran < len(group) else ""
        )

    if peers:
        lines = [[*key, *(peers_mean(group, peer) for peer in peers)] for key, group in groups.items()]
        tables.markdown(
            "The peers over PyTorch, on the cases that they ran", ["Calls", "Layout", *peers], lines, 2
        )


def show_each(cases: list[Case]) -> None:
    others = [name for name in roles(case[0] for case in cases) if name != STOCK]
    lines = [
        [
            case[0].name,
            case[0].layout,
            tables.median([row.seconds(STOCK) for row in case], tables.duration),
            *(tables.ranged([row.speedup(name) for row in case]) for name in others),
        ]
        for case in cases
    ]
    tables.markdown("Speed-up over PyTorch", ["Case", "Layout", "PyTorch", *others], lines, 2)


def show_leads(cases: list[Case]) -> None:
    ours = [name for name, role in roles(case[0] for case in cases).items() if role == "ours"]
    groups = {case[0].name: [case] for case in cases}
    for case in cases:
        groups.setdefault(f"Geometric mean {case[0].family}".strip(), []).append(case)
    lines = [
        [key, *(tables.ranged(means(group, name, BEST_PEER)) for name in ours)]
        for key, group in groups.items()
    ]
    tables.markdown("Speed-up over the best peer", ["Case", *ours], lines)
    lines = [
        [
            case[0].name,
            name,
            what,
            tables.ranged([row.results[name].figures.get(what) for row in case], figure),
        ]
        for case in cases
        for name in ours
        for what in case[0].results[name].figures
    ]
    if lines:
        tables.markdown("Other figures", ["Case", "Contestant", "What", "Measured"], lines, 3)


def show(runs: list[dict[str, Any]], each: bool = False) -> None:
    settings, cases = runs[0]["settings"], list(zip(*map(rows_of, runs), strict=True))
    versions = ", ".join(f"{name} {version}" for name, version in runs[0]["versions"].items())
    print(f"{runs[0]['cpu']}; threads: {settings['threads']}; runs: {len(runs)}; {versions}")
    is_whole = "op" not in cases[0][0].details
    if each or is_whole:
        show_each(cases)
    (show_leads if is_whole else show_means)(cases)


def main(
    context: typer.Context,
    runs: tables.Runs = 3,
    each: Annotated[bool, typer.Option("--each", help="Also show each case.")] = False,
    save: Annotated[Path | None, typer.Option(file_okay=False, help="Keep each run's files here.")] = None,
) -> None:
    """Every other option goes to `dnnl-ops bench`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = save or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        files = [folder / f"run-{number + 1}.json" for number in range(runs)]
        for file in files:
            command = [sys.executable, "-m", "dnnl_ops", "bench", *context.args, "--json", str(file)]
            with file.with_suffix(".txt").open("wb") as printed:
                if status := subprocess.run(command, stdout=printed).returncode:
                    print(file.with_suffix(".txt").read_text(errors="replace"))
                    raise typer.Exit(status)
        show([json.loads(file.read_text()) for file in files], each)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(main)
    app()
