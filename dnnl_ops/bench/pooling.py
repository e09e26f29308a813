"""The contestants of a single call: stock, ours, and the floor."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

import dnnl_ops
from dnnl_ops.bench import BenchError
from dnnl_ops.bench.case import Case, Outcome, Tensors
from dnnl_ops.bench.check import Reference
from dnnl_ops.bench.contest import CannotRun, Entrant, first_line, hold
from dnnl_ops.bench.results import STOCK, Result, Role, Row
from dnnl_ops.bench.text import quoted
from dnnl_ops.bench.timing import QUICK, Contestant, Effort
from dnnl_ops.engines import simd

OURS = "dnnl-ops"

# A contestant's role, and what sets it up for a case.
Entry = tuple[Role, Callable[[Case, Tensors], Contestant]]


def stock(case: Case, tensors: Tensors) -> Contestant:
    return Contestant(tensors.step(case.function))


@contextmanager
def patched(engine: Any = None) -> Iterator[None]:
    """The patch, on the named engine or else on the one that the environment chooses."""
    with dnnl_ops.patch(), dnnl_ops.options(engine=engine) if engine else nullcontext():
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
    entries: dict[str, Entry] = {STOCK: ("stock", stock)}
    for name, engine in named_by_engine(OURS, engines).items():
        entries[name] = ("ours", partial(ours, engine=engine, device=device))
    return entries


def absent(reason: str) -> Callable[..., Contestant]:
    """Stands in for a contestant that cannot run any case."""

    def refuse(*_: object) -> Contestant:
        raise CannotRun(reason)

    return refuse


def _entrants(case: Case, entries: Mapping[str, Entry]) -> dict[str, Entrant]:
    tensors = case.tensors()
    try:
        reference = Reference(case.workload, tensors)
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        name = quoted(case.workload.name)
        raise BenchError(f"workload {name}: torch refuses it: {first_line(error)}") from None

    def check(role: Role, result: Any) -> None:
        if role == "ours":
            reference.check(Outcome.of(result))
        elif role == "peer":
            reference.check_peer(Outcome.of(result))

    return {
        name: Entrant(role, partial(make, case, tensors), partial(check, role))
        for name, (role, make) in entries.items()
    }


def our_entrant(case: Case) -> Entrant:
    """Ours alone, for a race against ours on another case."""
    return _entrants(case, {OURS: ("ours", ours)})[OURS]


def row_of(case: Case, results: dict[str, Result]) -> Row:
    workload = case.workload
    details = {
        "op": workload.op,
        "shape": workload.shape,
        "kwargs": workload.kwargs,
        "dtype": workload.quantized or str(case.dtype).removeprefix("torch."),
    }
    return Row(workload.name, case.layout, case.direction, results, details)


def measure(case: Case, entries: Mapping[str, Entry], effort: Effort = QUICK) -> Row:
    return row_of(case, hold(_entrants(case, entries), effort))
