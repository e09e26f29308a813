"""Targets of the dpcpp device: what its fallback adds to an op, and networks against patched CPU."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import dnnl_ops
from dnnl_ops.bench import display
from dnnl_ops.bench.case import FORWARD, NCHW, TRAINING, Outcome
from dnnl_ops.bench.check import check_model
from dnnl_ops.bench.contest import Entrant, first_line, hold
from dnnl_ops.bench.device_models import resnet18, vgg_encoder
from dnnl_ops.bench.results import Findings, Goal, Result, Row
from dnnl_ops.bench.timing import Contestant, Effort

Step = Callable[[], Tensor]
CPU, DEVICE = "cpu", "dpcpp"
EFFORT = Effort(rounds=41, seconds=5)

# On tensors so small that the time is the dispatcher's and the fallback's.
OPS: dict[str, Callable[[Tensor, Tensor], Step]] = {
    "relu": lambda a, b: a.relu,
    "sum": lambda a, b: a.sum,
    "view": lambda a, b: partial(a.view, 16),
    "add": lambda a, b: partial(torch.add, a, b),
    "add_": lambda a, b: partial(a.add_, b),
    "mm": lambda a, b: partial(torch.mm, a, b),
    "cat": lambda a, b: partial(torch.cat, [a, b]),
    "addcmul": lambda a, b: partial(torch.addcmul, a, b, b),
    "softmax": lambda a, b: partial(a.softmax, 1),
}
# The network, its input's shape, the step, and the speed-up to reach.
NETWORKS = {
    "VGG layers, 480x640": (vgg_encoder, (1, 1, 480, 640), FORWARD, 1.15),
    "ResNet-18, batch 32": (resnet18, (32, 3, 224, 224), FORWARD, 1.15),
    "ResNet-18, batch 1": (resnet18, (1, 3, 224, 224), FORWARD, 1),
    "ResNet-18, batch 8, training": (resnet18, (8, 3, 224, 224), TRAINING, 1),
}


def fallback() -> Findings:
    def measure(name: str) -> tuple[Row, Goal]:
        a, b = torch.randn(4, 4), torch.randn(4, 4)
        results = _race(lambda device: Contestant(OPS[name](a.to(device, copy=True), b.to(device))))
        row = Row(name, NCHW, FORWARD, results, {"op": name, "shape": list(a.shape)})
        cpu, device = row.seconds(CPU), row.seconds(DEVICE)
        added = device - cpu if cpu and device else None
        return row, Goal(f"{name}: time that dpcpp adds", added, "at most", 1e-6, "seconds", _times(row))

    return _on_the_device(
        Goal("time that dpcpp adds to an op", None, "at most", 1e-6, "seconds"), measure, OPS
    )


def networks() -> Findings:
    def measure(name: str) -> tuple[Row, Goal]:
        make, shape, direction, target = NETWORKS[name]
        results = _race(partial(_network, make(), torch.randn(shape), direction == TRAINING))
        row = Row(name, NCHW, direction, results, {"model": name, "shape": list(shape)})
        speedup = row.speedup(DEVICE, CPU)
        return row, Goal(f"{name}: dpcpp over patched CPU", speedup, "at least", target, note=_times(row))

    return _on_the_device(Goal("dpcpp over patched CPU", None, "at least", 1.15), measure, NETWORKS)


def _on_the_device(unmeasured: Goal, measure: Callable[[str], Any], names: Iterable[str]) -> Findings:
    try:
        dnnl_ops.device()
    except RuntimeError as error:
        return [], [replace(unmeasured, note=first_line(error))]
    torch.manual_seed(0)
    measured = list(map(measure, names))
    return [row for row, _ in measured], [goal for _, goal in measured]


def _network(model: nn.Module, input: Tensor, trains: bool, device: str) -> Contestant:
    model, input = copy.deepcopy(model).to(device).train(trains), input.to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> Tensor:
        with torch.set_grad_enabled(trains):
            output = model(input)
        if trains:
            optimizer.zero_grad()
            output.square().mean().backward()
            optimizer.step()
        return output

    return Contestant(step, dnnl_ops.patch) if device == CPU else Contestant(step)


def _race(prepare: Callable[[str], Contestant]) -> dict[str, Result]:
    """Each must first give what unpatched CPU gives."""
    expected = Outcome.of(prepare(CPU).step())

    def check(result: Tensor) -> None:
        check_model(Outcome.of(result), expected)

    return hold({name: Entrant("ours", partial(prepare, name), check) for name in (CPU, DEVICE)}, EFFORT)


def _times(row: Row) -> str:
    return ", ".join(f"{name} {display.duration(s)}" for name in (CPU, DEVICE) if (s := row.seconds(name)))
