"""The dpcpp device against patched CPU: `python -m dnnl_ops.bench.device [--filter TEXT]`."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import torch
import typer
from torch import nn

import dnnl_ops
from dnnl_ops import system
from dnnl_ops.bench import display
from dnnl_ops.bench.device_models import resnet18, vgg_encoder
from dnnl_ops.bench.timing import Contestant, Effort, Timing, race

Step = Callable[[], Any]
_EFFORT = Effort(rounds=41, seconds=5)

# On tensors so small that the time is the dispatcher's and the fallback's.
_OPS: dict[str, Callable[[torch.Tensor, torch.Tensor], Step]] = {
    "relu": lambda a, b: a.relu,
    "sum": lambda a, b: a.sum,
    "view": lambda a, b: partial(a.view, 16),
    "add": lambda a, b: partial(torch.add, a, b),
    "add_": lambda a, b: partial(a.add_, b),
    "mm": lambda a, b: partial(torch.mm, a, b),
    "cat": lambda a, b: partial(torch.cat, [a, b]),
    "addcmul": lambda a, b: partial(torch.addcmul, a, b, b),
}
# The network, its input's shape, whether it trains, and the speed-up to reach.
_MODELS = {
    "vgg 1x480x640 inference": (vgg_encoder, (1, 1, 480, 640), False, 1.15),
    "resnet18 batch 32 inference": (resnet18, (32, 3, 224, 224), False, 1.15),
    "resnet18 batch 1 inference": (resnet18, (1, 3, 224, 224), False, 1.0),
    "resnet18 batch 8 training": (resnet18, (8, 3, 224, 224), True, 1.0),
}


def _model_step(model: nn.Module, x: torch.Tensor, trains: bool) -> Step:
    optimizer = torch.optim.SGD(model.train(trains).parameters(), lr=1e-3, momentum=0.9)

    def step() -> torch.Tensor:
        with torch.set_grad_enabled(trains):
            output = model(x)
        if trains:
            optimizer.zero_grad()
            output.square().mean().backward()
            optimizer.step()
        return output

    return step


def _race(cpu: Step, dpcpp: Step) -> tuple[Timing, Timing]:
    torch.testing.assert_close(dpcpp().cpu(), cpu())
    timings = race({"cpu": Contestant(cpu), "dpcpp": Contestant(dpcpp)}, _EFFORT)
    return timings["cpu"], timings["dpcpp"]


def _time_op(name: str, devices: list[torch.device]) -> list[str]:
    a, b = torch.randn(4, 4), torch.randn(4, 4)
    cpu, dpcpp = _race(*(_OPS[name](a.to(device, copy=True), b.to(device)) for device in devices))
    added = dpcpp.seconds - cpu.seconds
    return _line(f"op {name}", cpu, dpcpp, f"adds {display.duration(added)}", "at most 1 us", added <= 1e-6)


def _time_model(name: str, devices: list[torch.device]) -> list[str]:
    make, shape, trains, target = _MODELS[name]
    model, x = make(), torch.randn(shape)
    cpu, dpcpp = _race(*(_model_step(copy.deepcopy(model).to(to), x.to(to), trains) for to in devices))
    ratio = cpu.seconds / dpcpp.seconds
    return _line(name, cpu, dpcpp, display.times(ratio), f"at least {display.times(target)}", ratio >= target)


def _line(name: str, cpu: Timing, dpcpp: Timing, measured: str, target: str, met: bool) -> list[str]:
    times = [f"{display.duration(timing.seconds)} ±{timing.spread:.0%}" for timing in (cpu, dpcpp)]
    return [name, *times, measured, target, "met" if met else "MISSED"]


def main(filter: Annotated[str, typer.Option(help="Only the cases whose name has this text.")] = "") -> None:
    """Time the dpcpp device against patched CPU, after checking that they agree."""
    cases = {f"op {name}": partial(_time_op, name) for name in _OPS}
    cases |= {name: partial(_time_model, name) for name in _MODELS}
    names = [name for name in cases if filter in name]
    if not names:
        raise typer.BadParameter(f"no case has {filter!r} in its name. The cases: {', '.join(cases)}")
    devices = [torch.device("cpu"), dnnl_ops.device()]
    display.show_system(system.describe())
    torch.manual_seed(0)
    with dnnl_ops.patch():
        lines = [cases[name](devices) for name in display.progress(names)]
    headers = ["case", "patched CPU", "dpcpp", "measured", "target", ""]
    display.table("dpcpp against patched CPU: median time and spread", headers, lines, {0, 4, 5})


if __name__ == "__main__":
    typer.run(main)
