"""Contestants in processes of their own, for what cannot be undone within one: each runs this file."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import torch
import typer

from dnnl_ops.bench import worker
from dnnl_ops.bench.timing import Contestant

Threads = Annotated[
    int, typer.Option(min=1, help="One thread is timed by its CPU time, which works on a busy machine.")
]
PYTHON = (sys.executable,)
LAUNCHER = (sys.executable, "-m", "dnnl_ops", "run")


def start(*command: str) -> worker.Worker:
    return worker.Worker([*command, __file__])


def host(process: worker.Worker, make_step: Callable[[], Callable[[], Any]]) -> Contestant:
    """The step that `make_step` returns over there, after the same seed in every process."""
    return process.host("step", partial(_prepare, make_step))


def _prepare(make_step: Callable[[], Callable[[], Any]]) -> Contestant:
    torch.manual_seed(0)
    contestant = Contestant(make_step())
    if torch.get_num_threads() == 1:
        contestant.clock = time.process_time
    return contestant


if __name__ == "__main__":
    worker.serve()
