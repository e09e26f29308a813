"""Contestants in processes of their own, for what cannot be undone within one: each runs this file.

Release 0.1 runs it too, so it imports nothing from dnnl_ops that 0.1 lacks.
"""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Annotated

import torch
import typer
from torch import Tensor

from dnnl_ops.bench import worker
from dnnl_ops.bench.case import Outcome
from dnnl_ops.bench.check import Mismatch, check_model
from dnnl_ops.bench.timing import Contestant

Step = Callable[[], dict[str, Tensor]]
Threads = Annotated[
    int, typer.Option(min=1, help="One thread is timed by its CPU time, which works on a busy machine.")
]
Rounds = Annotated[int, typer.Option(min=3, help="The turns of each process in a run.")]
PYTHON = (sys.executable,)
LAUNCHER = (sys.executable, "-m", "dnnl_ops", "run")


@contextmanager
def started(commands: Mapping[str, Sequence[str]]) -> Iterator[dict[str, worker.Worker]]:
    """A process for each command that runs a Python script."""
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(closing(worker.Worker([*command, __file__])))
            for name, command in commands.items()
        }


def host(process: worker.Worker, make_step: Callable[[], Step]) -> Contestant:
    """The step that `make_step` returns over there, after the same seed in every process."""
    return process.host("step", partial(_prepare, make_step))


def _prepare(make_step: Callable[[], Step]) -> Contestant:
    torch.manual_seed(0)
    contestant = Contestant(make_step())
    if torch.get_num_threads() == 1:
        contestant.clock = time.process_time
    return contestant


def difference(actual: dict[str, Tensor], expected: dict[str, Tensor]) -> float:
    """As a share of each part's largest magnitude. Raises `Mismatch` if it is more than rounding."""
    for part, wanted in expected.items():
        try:
            check_model(Outcome(actual[part]), Outcome(wanted))
        except Mismatch as error:
            raise Mismatch(f"{part}: {error}") from None
    return max(float((actual[part] - x).abs().max() / x.abs().max()) for part, x in expected.items())


if __name__ == "__main__":
    worker.serve()
