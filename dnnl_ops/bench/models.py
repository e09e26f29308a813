"""The contestants of `--models`, and their targets."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch

import dnnl_ops
from dnnl_ops.bench import BenchError
from dnnl_ops.bench.case import CHANNELS_LAST, FORWARD, NCHW, TRAINING, Outcome, Tensors, memory_format_of
from dnnl_ops.bench.check import check_model
from dnnl_ops.bench.compiled import compile_alone, require_recent_torch, warmed
from dnnl_ops.bench.contest import CannotRun, Entrant, first_line, hold
from dnnl_ops.bench.networks import NETWORKS, Network
from dnnl_ops.bench.peers import exported, ipex
from dnnl_ops.bench.pooling import named_by_engine, patched
from dnnl_ops.bench.results import STOCK, Goal, Role, Row, mean_goal
from dnnl_ops.bench.timing import THOROUGH, Contestant

PACKAGES = (*dict.fromkeys(network.package for network in NETWORKS), *exported.PACKAGES, ipex.PACKAGE)

CLASSIFIERS = ("resnet18", "squeezenet1_1", "googlenet")
RUNTIMES = {"onnxruntime": exported.onnx_runtime, "openvino": exported.openvino}
# The networks on which `optimize` should keep up with the better of those.
SERVED = (
    *CLASSIFIERS,
    *("resnet50", "densenet121", "mobilenet_v3_small", "shufflenet_v2_x1_0", "efficientnet_b0", "basic_unet"),
)
# The speed-up that a contestant should have over another, by model.
TARGETS = {
    ("patched", STOCK): {
        "resnet18": 1,
        "squeezenet1_1": 1.5,
        "googlenet": 1.5,
        "s3d": 1.3,
        "cldice": 3,
        "nms2d": 8,
    },
    ("optimize", "inductor-frozen"): dict.fromkeys(CLASSIFIERS, 1 / 1.05),
    ("dnnl", "inductor"): dict.fromkeys(CLASSIFIERS, 1 / 1.05) | {"cldice": 3, "nms2d": 3},
    ("dnnl-frozen", "inductor-frozen"): dict.fromkeys(CLASSIFIERS, 1 / 1.05),
}


class Built(NamedTuple):
    network: Network
    module: torch.nn.Module
    tensors: Tensors


Entry = tuple[Role, Callable[[Built], Contestant]]


def _eager(module: torch.nn.Module, tensors: Tensors) -> Contestant:
    return Contestant(tensors.step(module), tensors.grad_mode)


def _stock(built: Built) -> Contestant:
    return _eager(built.module, built.tensors)


def _channels_last(built: Built) -> Contestant:
    input, gradient = built.tensors
    memory_format = memory_format_of(CHANNELS_LAST, input.dim())
    module = copy.deepcopy(built.module).to(memory_format=memory_format)  # type: ignore[call-overload]
    return _eager(module, Tensors(input.contiguous(memory_format=memory_format), gradient))


def _patched(built: Built, engine: str | None) -> Contestant:
    @contextmanager
    def context() -> Iterator[None]:
        with built.tensors.grad_mode(), patched(engine):
            yield

    return Contestant(built.tensors.step(built.module), context)


def _on_device(built: Built, device: str) -> Contestant:
    return _eager(copy.deepcopy(built.module).to(device), built.tensors.map(lambda tensor: tensor.to(device)))


def _optimized(built: Built) -> Contestant:
    if built.tensors.output_gradient is not None:
        raise CannotRun("for inference only")
    return _eager(dnnl_ops.optimize(built.module), built.tensors)


def _compiled(built: Built, backend: str, freezing: bool) -> Contestant:
    if freezing and not list(built.module.parameters()):
        raise CannotRun("no weights to freeze")
    if backend == "dnnl":
        require_recent_torch('the "dnnl" backend')
    with built.tensors.grad_mode():
        step = built.tensors.step(compile_alone(copy.deepcopy(built.module), backend))
        return Contestant(warmed(step, freezing=freezing), built.tensors.grad_mode)


def _exported(built: Built, runtime: str) -> Contestant:
    if built.tensors.output_gradient is not None:
        raise CannotRun("for inference only")
    return RUNTIMES[runtime](built.module, built.tensors.input)


def _ipex(built: Built, name: str) -> Contestant:
    return ipex.prepare(name, built.network.build)


def lineup(engines: list[str], device: str) -> dict[str, Entry]:
    entries: dict[str, Entry] = {STOCK: ("stock", _stock), CHANNELS_LAST: ("peer", _channels_last)}
    for name, engine in named_by_engine("patched", engines).items():
        entries[name] = ("ours", partial(_patched, engine=engine))
    if device != "cpu":
        entries[device] = ("ours", partial(_on_device, device=device))
    entries["optimize"] = ("ours", _optimized)
    entries |= {name: ("peer", partial(_exported, runtime=name)) for name in RUNTIMES}
    for suffix, freezing in (("", False), ("-frozen", True)):
        entries[f"inductor{suffix}"] = ("peer", partial(_compiled, backend="inductor", freezing=freezing))
        entries[f"dnnl{suffix}"] = ("ours", partial(_compiled, backend="dnnl", freezing=freezing))
    return entries | {name: ("peer", partial(_ipex, name=name)) for name in ipex.contestants()}


def measure(network: Network, entries: Mapping[str, Entry]) -> Row:
    try:
        built = Built(network, *network.build())
    except Exception as error:  # A package built for another torch fails in many ways.
        raise BenchError(f"{network.package} cannot build {network.title}: {first_line(error)}") from None
    expected = Outcome.of(_stock(built).result())

    def check(result: Any) -> None:
        check_model(Outcome.of(result), expected)

    entrants = {name: Entrant(role, partial(make, built), check) for name, (role, make) in entries.items()}
    direction = FORWARD if built.tensors.output_gradient is None else TRAINING
    details = {"model": network.title, "shape": list(built.tensors.input.shape)}
    return Row(str(network), NCHW, direction, hold(entrants, THOROUGH), details)


def goals(rows: list[Row]) -> list[Goal]:
    """The targets that these rows have the figures for."""
    found = [
        Goal(f"{row.name}: {contestant} over {over}", speedup, "at least", by_model[row.name])
        for (contestant, over), by_model in TARGETS.items()
        for row in rows
        if row.name in by_model and (speedup := row.speedup(contestant, over))
    ]
    optimized = [row for row in rows if row.name in CLASSIFIERS and row.speedup("optimize")]
    if len(optimized) == len(CLASSIFIERS):
        found.append(mean_goal("2-D classifiers: optimize over stock", optimized, "optimize", STOCK, 2))
    return found + _serving_goals([row for row in rows if row.name.partition(",")[0] in SERVED])


def _serving_goals(rows: list[Row]) -> list[Goal]:
    """`optimize` over the better of the runtimes, and over the better of stock's layouts."""

    def over_best(rivals: tuple[str, ...]) -> dict[str, float]:
        every = {row.name: [row.speedup("optimize", rival) or 0.0 for rival in rivals] for row in rows}
        return {name: min(speedups) for name, speedups in every.items() if all(speedups)}

    runtimes, eager = over_best(tuple(RUNTIMES)), over_best((STOCK, CHANNELS_LAST))
    found = [
        Goal(f"{name}: optimize over the better runtime", x, "at least", 0.8) for name, x in runtimes.items()
    ]
    if len(runtimes) > 1:
        mean, note = geometric_mean(runtimes.values()), f"{len(runtimes)} cases"
        found.append(
            Goal("geometric mean: optimize over the better runtime", mean, "at least", 0.95, note=note)
        )
    if len(eager) > 1:
        worst = min(eager, key=eager.__getitem__)
        name = "worst case: optimize over the better of stock and channels_last"
        found.append(Goal(name, eager[worst], "at least", 0.97, note=worst))
    return found
