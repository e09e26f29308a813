"""The contestants of `--models`."""

import copy
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch

import dnnl_ops
from dnnl_ops.bench import BenchError
from dnnl_ops.bench.calls import named_by_engine, patched
from dnnl_ops.bench.case import CHANNELS_LAST, FORWARD, NCHW, TRAINING, Outcome, Tensors, memory_format_of
from dnnl_ops.bench.compiled import compile_alone, warmed
from dnnl_ops.bench.contest import CannotRun, Entry, Lineup, hold
from dnnl_ops.bench.networks import NETWORKS, Network
from dnnl_ops.bench.peers import ipex, runtimes
from dnnl_ops.bench.results import STOCK, Figures, Row
from dnnl_ops.measure import answers
from dnnl_ops.measure.text import first_line
from dnnl_ops.measure.timing import Contestant, Effort

PACKAGES = (*dict.fromkeys(network.package for network in NETWORKS), *runtimes.RUNTIMES, ipex.PACKAGE)
EFFORT = Effort(25, 1.0, fewest=5)
LEAST_COSINE = 0.9  # Below it, our answer in lower precision counts as wrong.


class Built(NamedTuple):
    network: Network
    module: torch.nn.Module
    tensors: Tensors


def _eager(module: torch.nn.Module, tensors: Tensors) -> Contestant:
    return Contestant(tensors.step(module), tensors.grad_mode)


def _stock(built: Built) -> Contestant:
    return _eager(built.module, built.tensors)


def _channels_last(built: Built) -> Contestant:
    input, gradient = built.tensors
    if input.dim() < 4:
        raise CannotRun("only images have this layout")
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


def _optimized(built: Built, **options: Any) -> Contestant:
    return _eager(dnnl_ops.optimize(_for_inference(built), **options), built.tensors)


def _for_inference(built: Built) -> torch.nn.Module:
    if built.tensors.output_gradient is not None:
        raise CannotRun("for inference only")
    return built.module


def _compiled(built: Built, backend: str, freezing: bool) -> Contestant:
    if freezing and not list(built.module.parameters()):
        raise CannotRun("no weights to freeze")
    with built.tensors.grad_mode():
        step = built.tensors.step(compile_alone(copy.deepcopy(built.module), backend))
        return Contestant(warmed(step, freezing=freezing), built.tensors.grad_mode)


@lru_cache(1)  # Both runtimes get the same graph.
def _export(module: torch.nn.Module, input: torch.Tensor) -> tuple[bytes, torch.Tensor]:
    file = io.BytesIO()
    runtimes.export(module, {"input": input}, ["output"], file)
    with torch.no_grad():
        return file.getvalue(), module(input)


def _exported(built: Built, runtime: str) -> Contestant:
    runtimes.require(runtime)
    model, like = _export(_for_inference(built), built.tensors.input)
    output = torch.zeros(like.shape)
    arrays = {"input": built.tensors.input.numpy()}, {"output": output.numpy()}
    return runtimes.RUNTIMES[runtime]([model], *arrays, lambda _: output)


def _ipex(built: Built, name: str) -> Contestant:
    return ipex.prepare(name, built.network.build)


def precisions(optimized: Callable[..., Contestant]) -> dict[str, Entry]:
    """`optimize` as it is, and in each lower precision."""
    return {"optimize": Entry("ours", optimized)} | {
        f"optimize-{name}": Entry("ours", partial(optimized, precision=name), "lossy")
        for name in ("bfloat16", "int8")
    }


def lineup(engines: list[str], device: str) -> Lineup:
    entries = {STOCK: Entry("stock", _stock), CHANNELS_LAST: Entry("peer", _channels_last)}
    for name, engine in named_by_engine("patched", engines).items():
        entries[name] = Entry("ours", partial(_patched, engine=engine))
    if device != "cpu":
        entries[device] = Entry("ours", partial(_on_device, device=device))
    entries |= precisions(_optimized)
    entries |= {name: Entry("peer", partial(_exported, runtime=name)) for name in runtimes.RUNTIMES}
    for suffix, freezing in (("", False), ("-frozen", True)):
        for backend in ("inductor", "dnnl"):
            prepare = partial(_compiled, backend=backend, freezing=freezing)
            entries[backend + suffix] = Entry("ours" if backend == "dnnl" else "peer", prepare, "peers")
    return entries | {name: Entry("peer", partial(_ipex, name=name)) for name in ipex.contestants()}


def judge(entry: Entry, actual: Any, expected: Any) -> Figures | None:
    """The check of a whole model's answer."""
    if not entry.is_lossy:
        answers.check(actual, expected, answers.MODEL_TOLERANCE)
        return None
    if (cosine := answers.cosine(actual, expected)) < LEAST_COSINE and entry.role == "ours":
        raise answers.Mismatch(f"the cosine to stock's answer is {cosine:.3f}")
    return {"cosine": cosine}


def measure(network: Network, lineup: Lineup) -> Row:
    try:
        built = Built(network, *network.build())
    except Exception as error:  # A package built for another torch fails in many ways.
        raise BenchError(f"{network.package} cannot build {network.title}: {first_line(error)}") from None
    expected = Outcome.of(_stock(built).result()).answer()
    results = hold(
        lineup, (built,), lambda entry, got: judge(entry, Outcome.of(got).answer(), expected), EFFORT
    )
    direction = FORWARD if built.tensors.output_gradient is None else TRAINING
    details = {"model": network.title, "shape": list(built.tensors.input.shape)}
    return Row(str(network), NCHW, direction, results, details)
