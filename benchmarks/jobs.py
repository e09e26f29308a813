"""Whole jobs under `python` and under `dnnl-ops run`, in two processes that take turns."""

import statistics
from typing import Annotated

import job_programs
import processes
import torch
import typer
from job_programs import JOBS

from dnnl_ops.bench import display
from dnnl_ops.bench.case import Outcome
from dnnl_ops.bench.check import Mismatch, check_model
from dnnl_ops.bench.contest import CannotRun
from dnnl_ops.bench.timing import Effort, race
from dnnl_ops.bench.worker import Worker

HEADERS = ["job", "python", "dnnl-ops run", "speed-up", "quartiles", "difference", "target", ""]


def measure(name: str, workers: dict[str, Worker], effort: Effort) -> list[str]:
    make_step, target = JOBS[name]
    contestants = {way: processes.host(worker, make_step) for way, worker in workers.items()}
    expected, actual = (contestant.result() for contestant in contestants.values())
    for part, wanted in expected.items():
        try:
            check_model(Outcome(actual[part]), Outcome(wanted))
        except Mismatch as error:
            raise Mismatch(f"{part}: {error}") from None
    difference = max((actual[part] - x).abs().max() / x.abs().max() for part, x in expected.items())
    stock, ours = race(contestants, effort).values()
    speedup = stock.seconds / ours.seconds
    low, _, high = statistics.quantiles(a / b for a, b in zip(stock.samples, ours.samples, strict=False))
    return [
        name,
        *(display.duration(timing.seconds) for timing in (stock, ours)),
        display.times(speedup),
        f"{low:.2f} to {high:.2f}",
        f"{difference:.0e}",
        display.times(target),
        "met" if speedup >= target else "MISSED",
    ]


def main(
    text: Annotated[
        list[str] | None, typer.Option("--filter", help="Only jobs with this in their name. Repeatable.")
    ] = None,
    threads: processes.Threads = 2,
    rounds: Annotated[int, typer.Option(min=3, help="The most turns of each process.")] = 21,
    seconds: Annotated[float, typer.Option(min=0, help="The time after which a process takes no more.")] = 6,
    keep_memory: Annotated[bool, typer.Option("--keep-memory", help="Pass it to `dnnl-ops run`.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Show where our time goes.")] = False,
) -> None:
    """Check and time whole jobs. Needs the `jobs` extra. Exits with 1 if one fails its check."""
    names = [name for name in JOBS if any(part in name for part in text or [""])]
    if not names:
        raise typer.BadParameter(f"matches none of {', '.join(JOBS)}", param_hint="--filter")
    torch.set_num_threads(threads)
    launcher = [*processes.LAUNCHER, *["--keep-memory"] * keep_memory]
    workers = {"python": processes.start(*processes.PYTHON), "ours": processes.start(*launcher)}
    lines, failures = [], []
    for name in display.progress(names):
        try:
            lines.append(measure(name, workers, Effort(rounds, seconds)))
        except (CannotRun, Mismatch) as error:
            failures.append(f"FAILED {name}: {error}")
            continue
        if profile:
            ops = workers["ours"].call(job_programs.profile, name)
            total = sum(time for _, time in ops)
            shares = [[op, display.duration(time), f"{time / total:.0%}"] for op, time in ops[:8]]
            display.table(f"{name} under dnnl-ops run", ["op", "time", "share"], shares, {0})
    display.table(f"Whole jobs: torch {torch.__version__}, threads: {threads}", HEADERS, lines, {0, 7})
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    typer.run(main)
