"""Whole jobs under `python` and under `dnnl-ops run`, in processes that take turns."""

import math
import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Annotated, NamedTuple

import job_programs
import tables
import torch
import typer
from job_programs import JOBS

from dnnl_ops.bench import display
from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.bench.worker import Worker
from dnnl_ops.measure.answers import MODEL_TOLERANCE, Mismatch, check
from dnnl_ops.measure.timing import Effort, race

STOCK, OURS, KEEPING = "`python`", "`dnnl-ops run`", "With `--keep-memory`"
PEERS = CHANNELS_LAST, INDUCTOR, IPEX = "channels_last", "`torch.compile`", "`ipex.optimize`"
LAUNCHER = ("-m", "dnnl_ops", "run")


class Run(NamedTuple):
    seconds: dict[str, float]
    difference: float

    def speedup(self, way: str) -> float | None:
        return self.seconds[STOCK] / self.seconds[way] if way in self.seconds else None


def measure(name: str, workers: dict[str, Worker], rounds: int) -> Run:
    make_step, _ = JOBS[name]
    seeded = partial(job_programs.seeded, make_step)
    contestants = {way: worker.host("job", seeded) for way, worker in workers.items() if way not in PEERS}
    expected, *others = (contestant.result() for contestant in contestants.values())
    difference = max(check(actual, expected, MODEL_TOLERANCE) for actual in others)
    peers: dict[str, Callable[[], job_programs.Step]] = {INDUCTOR: partial(job_programs.compiled, make_step)}
    if name.rpartition("-")[0] in job_programs.NETWORKS:
        peers[CHANNELS_LAST] = partial(make_step, torch.channels_last)
        peers[IPEX] = partial(make_step, torch.channels_last, ipex=True)
    for way in peers.keys() & workers.keys():
        try:
            peer = workers[way].host("job", partial(job_programs.seeded, peers[way]))
            check(peer.result(), expected, MODEL_TOLERANCE)
            contestants[way] = peer
        except (CannotRun, Mismatch) as error:
            print(f"{name}: {way} is left out: {error}", file=sys.stderr)
    timings = race(contestants, Effort(rounds, math.inf))
    return Run({way: timing.seconds for way, timing in timings.items()}, difference)


def show_profile(name: str, worker: Worker) -> None:
    ops = worker.call(job_programs.profile, JOBS[name][0])
    total = sum(time for _, time in ops)
    shares = [[op, tables.duration(time), f"{time / total:.0%}"] for op, time in ops[:8]]
    tables.markdown(f"{name} under {OURS}", ["Op", "Time", "Share"], shares)


def show(found: dict[str, list[Run]], ways: list[str]) -> None:
    lines = [
        [
            name,
            tables.median([run.seconds[STOCK] for run in runs], tables.duration),
            *(tables.ranged([run.speedup(way) for run in runs]) for way in ways),
            f"{max(run.difference for run in runs):.0e}",
        ]
        for name, runs in found.items()
    ]
    title = f"Whole jobs: torch {torch.__version__}, threads: {torch.get_num_threads()}"
    tables.markdown(title, ["Job", STOCK, *ways, "Difference"], lines)
    short = [
        f"{name} ({tables.times(JOBS[name][1])})"
        for name, runs in found.items()
        if statistics.median(run.speedup(OURS) or 0 for run in runs) < JOBS[name][1]
    ]
    print(f"\nShort of the target: {', '.join(short) or 'none'}")


def main(
    text: Annotated[
        list[str] | None, typer.Option("--filter", help="Only jobs with this in their name. Repeatable.")
    ] = None,
    threads: tables.Threads = 2,
    runs: tables.Runs = 1,
    rounds: Annotated[int, typer.Option(min=3, help="The turns of each process in a run.")] = 11,
    keep_memory: Annotated[
        bool, typer.Option("--keep-memory", help="Add a process with this option.")
    ] = False,
    channels_last: Annotated[
        bool, typer.Option("--channels-last", help="Add stock's networks in that layout.")
    ] = False,
    peers: Annotated[bool, typer.Option("--peers", help="Add torch.compile, which takes minutes.")] = False,
    ipex: Annotated[bool, typer.Option("--ipex", help="Add Intel's extension, on torch 2.8.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Show where our time goes.")] = False,
) -> None:
    """Check and time whole jobs. Needs the `jobs` extra. Exits with 1 if one fails its check."""
    names = [name for name in JOBS if any(part in name for part in text or [""])]
    if not names:
        raise typer.BadParameter(f"matches none of {', '.join(JOBS)}", param_hint="--filter")
    torch.set_num_threads(threads)
    commands: dict[str, tuple[str, ...]] = {STOCK: (), OURS: LAUNCHER}
    commands |= {KEEPING: (*LAUNCHER, "--keep-memory")} if keep_memory else {}
    commands |= {CHANNELS_LAST: ()} if channels_last else {}
    commands |= {INDUCTOR: ()} if peers else {}
    commands |= {IPEX: ()} if ipex else {}
    found: dict[str, list[Run]] = {name: [] for name in names}
    failures = []
    for run in range(runs):
        with ExitStack() as stack:
            workers = {
                way: stack.enter_context(closing(Worker([sys.executable, *options, job_programs.__file__])))
                for way, options in commands.items()
            }
            for name in display.progress(list(found)):
                try:
                    found[name].append(measure(name, workers, rounds))
                except (CannotRun, Mismatch) as error:
                    failures.append(f"FAILED {name}: {error}")
                    del found[name]
            for name in found if profile and run == runs - 1 else ():
                show_profile(name, workers[OURS])
    show(found, list(commands)[1:])
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    typer.run(main)
