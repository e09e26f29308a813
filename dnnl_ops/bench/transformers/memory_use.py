"""`--transformers --memory`: what a job takes, with each contestant in a new process."""

import gc
from contextlib import closing
from itertools import islice
from typing import Any

import torch

import dnnl_ops
from dnnl_ops.bench import BenchError, memory
from dnnl_ops.bench.case import FORWARD
from dnnl_ops.bench.contest import CannotRun, Lineup
from dnnl_ops.bench.results import STOCK, Figures, Result, Row
from dnnl_ops.bench.transformers import samples
from dnnl_ops.bench.transformers.jobs import LONG, STREAM, Job, load
from dnnl_ops.bench.worker import Worker

MIB = 2**20
REQUESTS = (1_000, 10_000)
LENGTHS = (2048, 4096, 8192)
_LENGTHENED = {
    "max_position_embeddings": LENGTHS[-1],
    "ignore_mismatched_sizes": True,
    "num_hidden_layers": 2,
}


@torch.no_grad()
def _figures(job: Job, threads: int, options: dict[str, Any]) -> Figures:
    torch.set_num_threads(threads)
    model = load.__wrapped__(job.title, job.loader, **_LENGTHENED if job == LONG else {})
    weights = sum(parameter.nbytes for parameter in model.parameters())
    if is_ours := options.pop("ours"):
        model = dnnl_ops.optimize(model, **options)
        gc.collect()
    for input in [job.prepare(job.title)] * 3:
        job.run(model, input)
    figures = {"MiB of weights": weights / MIB, "MiB at the peak": memory.peak() / MIB}
    if job == LONG:
        memory.reset_peak()
        before = memory.peak()
        for length in LENGTHS:
            mask = (torch.arange(length) < 0.9 * length).long()[None]
            model(**{name: mask if name != "token_type_ids" else 0 * mask for name in input})
            figures[f"MiB more for {length} tokens"] = (memory.peak() - before) / MIB
    if job.family == STREAM and is_ours:
        for number, request in enumerate(islice(samples.requests((1, 1, 1, 2), 12), REQUESTS[-1]), 1):
            job.run(model, request)
            if number in REQUESTS:
                figures[f"MiB after {number} requests"] = memory.resident() / MIB
    return figures


def measure(job: Job, lineup: Lineup) -> Row:
    results = {}
    for name, entry in lineup.items():
        if entry.role != "peer":
            with closing(Worker()) as worker:
                try:
                    options = entry.prepare.keywords  # type: ignore[attr-defined]
                    figures = worker.call(_figures, job, torch.get_num_threads(), options)
                except CannotRun as error:
                    raise BenchError(f"{name} failed on {job}: {error}") from None
            results[name] = Result(entry.role, figures=figures)
    stocks = results[STOCK].figures
    allowed = 1.2 * stocks["MiB at the peak"] + stocks["MiB of weights"]
    for result in results.values():
        result.figures["of the allowed peak"] = result.figures["MiB at the peak"] / allowed
    return Row(job.name, "", FORWARD, results, {"model": job.title, "family": "memory", "shape": []})
