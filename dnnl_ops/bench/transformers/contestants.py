"""The contestants of `--transformers`, and what is measured besides their time."""

import math
import statistics
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import torch

import dnnl_ops
from dnnl_ops.bench import BenchError
from dnnl_ops.bench.case import FORWARD
from dnnl_ops.bench.contest import Entry, Lineup, hold
from dnnl_ops.bench.models import judge, precisions
from dnnl_ops.bench.peers import ipex
from dnnl_ops.bench.peers.runtimes import RUNTIMES
from dnnl_ops.bench.results import STOCK, Figures, Row
from dnnl_ops.bench.transformers import limits, peers, samples
from dnnl_ops.bench.transformers.jobs import CLASSIFIERS, ENCODERS, GENERATE, SPEECH, STREAM, Job, load
from dnnl_ops.measure.text import first_line
from dnnl_ops.measure.timing import Contestant, Effort, Timing

PACKAGES = ("transformers", "sentence-transformers", *RUNTIMES, "ctranslate2", ipex.PACKAGE)
EFFORT = Effort(15, 0.4)
REQUESTS = 60


class _Stream(Contestant):
    """Each sample is one request, which it has not seen before."""

    def __init__(self, job: Job, model: Any, first: Any) -> None:
        super().__init__(partial(job.run, model, first))
        self._serve, self._requests = partial(job.run, model), samples.requests()

    def sample(self, seconds: float | None = None) -> float:
        request, start = next(self._requests), perf_counter()
        self._serve(request)
        return perf_counter() - start


@lru_cache(3)  # one model in each precision
def _optimize(model: Any, **options: Any) -> Any:
    return dnnl_ops.optimize(model, **options)


def _in_torch(job: Job, input: Any, _: Any, *, ours: bool, **options: Any) -> Contestant:
    model = load(job.title, job.loader)
    if ours:
        job.run(
            model := _optimize(model, **options), input
        )  # So that the check sees a call like those timed.
    return _Stream(job, model, input) if job.family == STREAM else Contestant(partial(job.run, model, input))


_OURS = {STOCK: Entry("stock", partial(_in_torch, ours=False))} | precisions(partial(_in_torch, ours=True))
_RUNTIMES = {name: Entry("peer", partial(peers.exported, runtime=name)) for name in RUNTIMES} | {
    "onnxruntime-int8": Entry("peer", partial(peers.exported, runtime="onnxruntime", int8=True), "lossy")
}
_RUNTIMES |= {
    name: Entry("peer", partial(peers.intels_extension, name=name)) for name in ipex.contestants()[1:]
}
_DECODERS = {
    "ctranslate2": Entry("peer", partial(peers.ctranslate2, precision="float32")),
    "ctranslate2-int8": Entry("peer", partial(peers.ctranslate2, precision="int8"), "lossy"),
}
_PEERS = {ENCODERS: _RUNTIMES, CLASSIFIERS: _RUNTIMES, GENERATE: _DECODERS, SPEECH: _DECODERS}
LINEUP = _OURS | _RUNTIMES | _DECODERS


def _judge(entry: Entry, actual: Any, expected: Any) -> Figures | None:
    """In less precision, one other token changes all that follow. So tokens are counted, and never wrong."""
    if not (entry.is_lossy and isinstance(expected, torch.Tensor) and not expected.is_floating_point()):
        return judge(entry, actual, expected)
    length = min(len(actual), len(expected))
    return {
        "of the tokens the same": (actual[:length] == expected[:length]).cumprod(0).sum().item()
        / len(expected)
    }


@torch.no_grad()
def measure(job: Job, lineup: Lineup) -> Row:
    try:
        model, input = load(job.title, job.loader), job.prepare(job.title)
    except OSError as error:
        raise BenchError(f"cannot load {job.title}: {first_line(error)}") from None
    expected, work = limits.work_of(model, partial(job.run, model, input))
    entries = {name: entry for name, entry in lineup.items() if name in _OURS | _PEERS.get(job.family, {})}
    effort = Effort(REQUESTS, math.inf) if job.family == STREAM else EFFORT
    results = hold(entries, (job, input, expected), partial(_judge, expected=expected), effort)
    timings = {name: result.timing for name, result in results.items() if result.timing}

    for name, timing in timings.items():
        figures = results[name].figures
        if job.family == STREAM:  # The median request would hide a slow one, so the time is the mean.
            ratios = (x / stocks for x, stocks in zip(timing.samples, timings[STOCK].samples, strict=True))
            figures["times stock's time at worst"] = max(ratios)
            results[name].timing = Timing([statistics.mean(timing.samples)] * 2)
        elif job.family == GENERATE:
            figures["tokens a second"] = len(expected) / timing.seconds
        if job.family != STREAM and not entries[name].is_lossy:
            figures |= work.share(timing.seconds)
    shape = list(next(iter(input.values())).shape) if isinstance(input, dict) else []
    return Row(job.name, "", FORWARD, results, {"model": job.title, "family": job.family, "shape": shape})
