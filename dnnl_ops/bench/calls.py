"""The contestants of a single call: stock, ours, and the floor."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

import dnnl_ops
from dnnl_ops.bench import BenchError
from dnnl_ops.bench.case import Case, Outcome, Tensors
from dnnl_ops.bench.contest import CannotRun, Entry, Lineup, hold
from dnnl_ops.bench.reference import Reference
from dnnl_ops.bench.results import STOCK, Row
from dnnl_ops.engines import simd
from dnnl_ops.measure.text import first_line, quoted
from dnnl_ops.measure.timing import Contestant, Effort

OURS = "dnnl-ops"
EFFORT = Effort(9, 0.25)


def stock(case: Case, tensors: Tensors) -> Contestant:
    return Contestant(tensors.step(case.function))


@contextmanager
def patched(engine: Any = None) -> Iterator[None]:
    """The patch, on the named engine or else on the one that the environment chooses."""
    with dnnl_ops.patch(), dnnl_ops.options(engine=engine):
        yield


def ours(case: Case, tensors: Tensors, engine: str | None = None, device: str = "cpu") -> Contestant:
    if case.workload.quantized and device != "cpu":
        raise CannotRun(f"{device} has no quantized tensors")
    function = case.workload.bound(case.dtype, lambda tensor: tensor.to(device))
    return Contestant(tensors.map(lambda tensor: tensor.to(device)).step(function), partial(patched, engine))


def floor(case: Case, tensors: Tensors) -> Contestant:
    """Read what the call must read and write what it must write, once each, into memory that exists."""
    input, gradient = tensors
    input = input.int_repr() if input.is_quantized else input
    if (grid := case.workload.operands(case.dtype).get("grid")) is not None:
        read = torch.cat([input.flatten(), grid.flatten()])
    else:
        read = input
    per_index = torch.int64.itemsize // input.itemsize if case.workload.kwargs.get("return_indices") else 0
    output = input.new_empty(math.prod(case.workload.output_shape) * (1 + per_index))
    if gradient is None:
        return Contestant(partial(simd.floor, read, output))
    input_gradient = torch.empty_like(input)

    def forward_and_backward() -> None:
        simd.floor(read, output)
        simd.floor(gradient, input_gradient)

    return Contestant(forward_and_backward)


def named_by_engine(name: str, engines: list[str]) -> dict[str, str | None]:
    """A contestant for each engine. Its name tells the engine only if there are several."""
    if len(engines) > 1:
        return {f"{name}-{engine}": engine for engine in engines}
    return {name: engines[0] if engines else None}


def lineup(engines: list[str], device: str) -> dict[str, Entry]:
    """Stock on the CPU, and ours on `device` with each of `engines`."""
    return {STOCK: Entry("stock", stock)} | {
        name: Entry("ours", partial(ours, engine=engine, device=device))
        for name, engine in named_by_engine(OURS, engines).items()
    }


def measure(case: Case, lineup: Lineup) -> Row:
    workload, tensors = case.workload, case.tensors()
    try:
        reference = Reference(workload, tensors)
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise BenchError(f"workload {quoted(workload.name)}: torch refuses it: {first_line(error)}") from None

    def check(entry: Entry, result: Any) -> None:
        if entry.role in ("ours", "peer"):
            (reference.check if entry.role == "ours" else reference.check_peer)(Outcome.of(result))

    dtype = workload.quantized or str(case.dtype).removeprefix("torch.")
    details = {"op": workload.op, "shape": workload.shape, "kwargs": workload.kwargs, "dtype": dtype}
    return Row(
        workload.name, case.layout, case.direction, hold(lineup, (case, tensors), check, EFFORT), details
    )
