"""A run of the benchmark: refuse what cannot work, measure, print, and only then write files."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

import dnnl_ops
from dnnl_ops.bench import (
    BenchError,
    calls,
    display,
    memory,
    models,
    networks,
    peers,
    plot,
    saving,
    workload_file,
)
from dnnl_ops.bench.case import FORWARD, LAYOUTS, TRAINING, cases_of
from dnnl_ops.bench.contest import Lineup
from dnnl_ops.bench.results import Row
from dnnl_ops.bench.settings import Settings
from dnnl_ops.bench.transformers import contestants, jobs, memory_use
from dnnl_ops.system import describe

Model = TypeVar("Model", networks.Network, jobs.Job)


class Suite(NamedTuple):
    """A run that is known to be possible."""

    cases: Sequence[Any]
    lineup: Lineup
    measure: Callable[[Any, Lineup], Row]
    show: Callable[[list[Row]], None]
    packages: tuple[str, ...]  # the distributions, besides torch and ours, whose versions matter


def run(settings: Settings, json_file: Path | None, plot_file: Path | None) -> None:
    settings.refuse_conflicts()
    _require_outputs(settings, json_file, plot_file)
    if settings.threads:
        torch.set_num_threads(settings.threads)
    suite = (_transformers if settings.transformers else _models if settings.models else _calls)(settings)
    lineup = settings.chosen(suite.lineup)
    if settings.device == "dpcpp":
        try:
            dnnl_ops.device()
        except RuntimeError as error:
            raise BenchError(str(error)) from None

    system = describe()
    versions = {name: found.version for name in suite.packages for found in metadata.distributions(name=name)}
    display.show_system(system | versions | {"device": settings.device, "dtype": settings.dtype})
    rows = [suite.measure(case, lineup) for case in display.progress(suite.cases)]
    suite.show(rows)
    if failed := ", ".join(str(row) for row in rows if row.failed):
        raise BenchError(f"dnnl-ops did not give stock's answer on {failed}")

    # Both are made before either is written, so that a failure changes neither.
    files = {}
    if json_file:
        files[json_file] = saving.document(_head(settings, system, versions), rows)
    if plot_file:
        title = "{cpu}, threads: {threads}, torch {torch}, {dtype}".format(**system, dtype=settings.dtype)
        files[plot_file] = plot.draw(rows, title, plot_file.suffix)
    for path, data in files.items():
        saving.write(path, data)


def _head(settings: Settings, system: dict[str, str], versions: dict[str, str]) -> dict[str, object]:
    """What the results file says about the machine and the run."""
    resolved = {
        "threads": torch.get_num_threads(),
        "workloads": settings.workloads and str(settings.workloads),
        "targets": False,  # Format version 1 has this key.
    }
    return {
        "cpu": system["cpu"],
        "versions": {name: system[name] for name in ("dnnl-ops", "torch", "python")} | versions,
        "system": system,
        "settings": asdict(settings) | resolved,
    }


def _require_outputs(settings: Settings, json_file: Path | None, plot_file: Path | None) -> None:
    if plot_file:
        plot.require_drawable(plot_file)
    taken = {(settings.workloads or workload_file.BUILT_IN).resolve()}
    for path in filter(None, (json_file, plot_file)):
        saving.require_writable(path)
        if path.resolve() in taken:
            raise BenchError(f"will not overwrite {path}: this run uses it for something else")
        taken.add(path.resolve())


def _calls(settings: Settings) -> Suite:
    listed = workload_file.load(settings.workloads or workload_file.BUILT_IN)
    listed = [workload for workload in listed if workload.family in (settings.families or [workload.family])]
    if not listed:
        raise BenchError(f"no workload is of the family {' or '.join(settings.families)}")
    cases = cases_of(
        settings.filtered(listed, lambda workload: (workload.name, workload.op)),
        LAYOUTS if settings.layout == "both" else (settings.layout,),
        TRAINING if settings.backward else FORWARD,
        getattr(torch, settings.dtype),
    )
    if not cases:
        raise BenchError(
            "no chosen workload can run so: 1-D and one-channel inputs have no channels_last layout, "
            "and quantized ones no backward"
        )
    for case in cases:
        memory.require(case.workload.name, case.bytes_needed)
    lineup = calls.lineup(settings.engines, settings.device) | (peers.lineup() if settings.peers else {})
    return Suite(cases, lineup, calls.measure, display.show_cases, peers.PACKAGES if settings.peers else ())


def _runnable(settings: Settings, listed: list[Model]) -> list[Model]:
    chosen = settings.filtered(listed, lambda model: (model.name, getattr(model, "family", model.title)))
    if advice := "; ".join(sorted({model.missing for model in chosen if model.missing})):
        chosen = [model for model in chosen if not model.missing]
        if not chosen:
            raise BenchError(f"no model can run: {advice}")
        print(f"Leaving out some models: {advice}", file=sys.stderr)
    return chosen


def _models(settings: Settings) -> Suite:
    chosen = _runnable(settings, networks.NETWORKS)
    cases = [replace(network, batch=batch) for batch in settings.batches or [1] for network in chosen]
    lineup = models.lineup(settings.engines, settings.device)
    return Suite(cases, lineup, models.measure, display.show_models, models.PACKAGES)


def _transformers(settings: Settings) -> Suite:
    cases = _runnable(settings, jobs.JOBS + [jobs.LONG] * settings.memory)
    measure = memory_use.measure if settings.memory else contestants.measure
    return Suite(cases, contestants.LINEUP, measure, display.show_models, contestants.PACKAGES)
