"""The built-in NCHW pooling cases on this installation and on another, in two processes that take turns."""

import math
import statistics
from functools import partial
from pathlib import Path
from typing import Annotated

import processes
import steps
import tables
import torch
import typer

from dnnl_ops import system
from dnnl_ops.bench import display, workload_file
from dnnl_ops.bench.timing import Effort, race
from dnnl_ops.bench.worker import Worker
from dnnl_ops.bench.workloads import Workload

DIRECTIONS = {"Forward": False, "Forward and backward": True}


def measure(workload: Workload, trains: bool, workers: dict[str, Worker], rounds: int) -> float:
    """This installation's speed-up over the other."""
    make_step = partial(steps.patched_call, workload.op, workload.shape, workload.kwargs, trains)
    contestants = {name: processes.host(worker, make_step) for name, worker in workers.items()}
    processes.difference(contestants["this"].result(), contestants["other"].result())
    timings = race(contestants, Effort(rounds, math.inf))
    return timings["other"].seconds / timings["this"].seconds


def main(
    python: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="The Python of the other installation.")
    ],
    text: Annotated[str, typer.Option("--filter", help="Only cases with this in their name.")] = "",
    threads: processes.Threads = 2,
    runs: tables.Runs = 1,
    rounds: processes.Rounds = 5,
) -> None:
    """The target over release 0.1, forward and backward: a geometric mean of 1.3."""
    pools = [w for w in workload_file.load() if w.family == "pooling" and not w.quantized and text in w.name]
    if not pools:
        raise typer.BadParameter("matches no pooling case", param_hint="--filter")
    torch.set_num_threads(threads)
    # By case, direction and run.
    speedups: list[list[list[float]]] = [[[] for _ in DIRECTIONS] for _ in pools]
    for run in range(runs):
        # -E keeps PYTHONPATH from showing this installation to the other Python.
        with processes.started(
            {"other": (str(python.absolute()), "-E"), "this": processes.PYTHON}
        ) as workers:
            for name, worker in workers.items() if run == 0 else ():
                kernels = worker.call(system.describe)["simd"]
                print(f"{name}: {worker.call(steps.installation)}; kernels: {kernels}", flush=True)
                if not kernels.startswith("works"):
                    raise SystemExit("Without its kernels, that installation would be timed on PyTorch's.")
            for _, workload, case in zip(
                display.progress([w.name for w in pools]), pools, speedups, strict=True
            ):
                for trains, found in zip(DIRECTIONS.values(), case, strict=True):
                    found.append(measure(workload, trains, workers, rounds))
    lines = [
        [workload.name, *map(tables.ranged, case)] for workload, case in zip(pools, speedups, strict=True)
    ]
    means = [
        tables.ranged([statistics.geometric_mean(run) for run in zip(*direction, strict=True)])
        for direction in zip(*speedups, strict=True)
    ]
    title = f"Speed-up over the other installation, NCHW, threads: {threads}"
    tables.markdown(title, ["Case", *DIRECTIONS], [*lines, ["Geometric mean", *means]])


if __name__ == "__main__":
    typer.run(main)
