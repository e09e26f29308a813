"""What `dnnl_ops.keep_memory()` saves and what it holds: two processes without the patch take turns."""

import math
from functools import partial
from typing import Annotated, NamedTuple

import processes
import steps
import tables
import torch
import typer

from dnnl_ops.bench import display, memory
from dnnl_ops.bench.device_models import resnet18, vgg_encoder
from dnnl_ops.bench.timing import Effort, race

# The network, its input's shape, and whether it trains.
NETWORKS = {
    "VGG-style layers, 480x640": (vgg_encoder, (1, 1, 480, 640), False),
    "ResNet-18, batch 16": (resnet18, (16, 3, 224, 224), False),
    "ResNet-18, batch 8, training": (resnet18, (8, 3, 224, 224), True),
}
KEEPS_MEMORY = {"without": False, "with": True}


class Run(NamedTuple):
    seconds: float
    speedup: float
    peak: int
    growth: float


def measure(name: str, rounds: int) -> Run:
    with processes.started(dict.fromkeys(KEEPS_MEMORY, processes.PYTHON)) as workers:
        contestants = {
            way: processes.host(workers[way], partial(steps.network, *NETWORKS[name], keeps))
            for way, keeps in KEEPS_MEMORY.items()
        }
        processes.difference(contestants["with"].result(), contestants["without"].result())
        before, after = (timing.seconds for timing in race(contestants, Effort(rounds, math.inf)).values())
        peak, kept = (worker.call(memory.peak) for worker in workers.values())
    return Run(before, before / after, peak, kept / peak)


def main(
    text: Annotated[str, typer.Option("--filter", help="Only networks with this in their name.")] = "",
    threads: processes.Threads = 2,
    runs: tables.Runs = 1,
    rounds: processes.Rounds = 7,
) -> None:
    """The target, on the VGG-style layers: 1.4 times as fast, with at most 1.2 times the peak memory."""
    names = [name for name in NETWORKS if text in name]
    if not names:
        raise typer.BadParameter(f"matches none of {'; '.join(NETWORKS)}", param_hint="--filter")
    torch.set_num_threads(threads)
    lines = []
    for name in display.progress(names):
        seconds, speedups, peaks, growths = zip(*(measure(name, rounds) for _ in range(runs)), strict=True)
        before = [tables.median(seconds, tables.duration), tables.median(peaks, tables.size)]
        lines.append([name, *before, tables.ranged(speedups), tables.ranged(growths)])
    headers = ["Network", "Time", "Peak memory", "Speed-up with `keep_memory()`", "Peak memory with it"]
    tables.markdown(f"keep_memory(): torch {torch.__version__}, threads: {threads}", headers, lines)


if __name__ == "__main__":
    typer.run(main)
