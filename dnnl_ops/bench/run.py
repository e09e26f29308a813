"""A run of the benchmark: refuse what cannot work, measure, print, and only then write files."""

import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from importlib import import_module, metadata
from pathlib import Path

import torch

import dnnl_ops
from dnnl_ops.bench import (
    BenchError,
    display,
    memory,
    models,
    networks,
    peers,
    plot,
    pooling,
    saving,
    workload_file,
)
from dnnl_ops.bench.case import FORWARD, LAYOUTS, TRAINING, cases_of
from dnnl_ops.bench.results import Findings
from dnnl_ops.bench.settings import Settings
from dnnl_ops.system import describe


@dataclass(frozen=True)
class Plan:
    """A run that is known to be possible."""

    packages: tuple[str, ...]
    """The distributions, besides torch and ours, whose versions matter."""
    carry_out: Callable[[], Findings]
    """Measures, and prints the times."""


def run(settings: Settings, json_file: Path | None, plot_file: Path | None) -> None:
    settings.refuse_conflicts()
    _require_outputs(settings, json_file, plot_file)
    if settings.threads:
        torch.set_num_threads(settings.threads)
    planner = _plan_targets if settings.targets else _plan_models if settings.models else _plan_calls
    plan = planner(settings)
    if settings.device == "dpcpp":
        try:
            dnnl_ops.device()
        except RuntimeError as error:
            raise BenchError(str(error)) from None

    system = describe()
    versions = _versions(plan.packages)
    display.show_system(system | versions | {"device": settings.device, "dtype": settings.dtype})
    rows, goals = plan.carry_out()
    display.show_goals(goals)
    if failed := ", ".join(str(row) for row in rows if row.failed):
        raise BenchError(f"dnnl-ops did not give stock's answer on {failed}")

    # Both are made before either is written, so that a failure changes neither.
    files = {}
    if json_file:
        files[json_file] = saving.document(_head(settings, system, versions), rows, goals)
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
    }
    return {
        "cpu": system["cpu"],
        "versions": {name: system[name] for name in ("dnnl-ops", "torch", "python")} | versions,
        "system": system,
        "settings": asdict(settings) | resolved,
    }


def _require_outputs(settings: Settings, json_file: Path | None, plot_file: Path | None) -> None:
    if plot_file:
        if settings.targets:
            raise BenchError("--targets has no comparison to draw, and cannot be used with --plot")
        plot.require_drawable(plot_file)
    taken = {(settings.workloads or workload_file.BUILT_IN).resolve()}
    for path in filter(None, (json_file, plot_file)):
        saving.require_writable(path)
        if path.resolve() in taken:
            raise BenchError(f"will not overwrite {path}: this run uses it for something else")
        taken.add(path.resolve())


def _versions(packages: tuple[str, ...]) -> dict[str, str]:
    return {name: found.version for name in packages for found in metadata.distributions(name=name)}


def _plan_calls(settings: Settings) -> Plan:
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
    lineup = pooling.lineup(settings.engines, settings.device) | (peers.lineup() if settings.peers else {})
    lineup = settings.chosen(lineup)

    def carry_out() -> Findings:
        rows = [pooling.measure(case, lineup) for case in display.progress(cases)]
        display.show_cases(rows)
        return rows, []

    return Plan(peers.PACKAGES if settings.peers else (), carry_out)


def _plan_models(settings: Settings) -> Plan:
    chosen = settings.filtered(networks.NETWORKS, lambda network: (network.name, network.title))
    if missing := sorted({network.package for network in chosen if not network.installed}):
        advice = f"{', '.join(missing)} not installed (the `models` extra)"
        chosen = [network for network in chosen if network.installed]
        if not chosen:
            raise BenchError(f"no model can run: {advice}")
        print(f"Leaving out some models: {advice}", file=sys.stderr)
    chosen = [replace(network, batch=batch) for batch in settings.batches or [1] for network in chosen]
    lineup = settings.chosen(models.lineup(settings.engines, settings.device))

    def carry_out() -> Findings:
        rows = [models.measure(network, lineup) for network in display.progress(chosen)]
        display.show_models(rows)
        return rows, models.goals(rows)

    return Plan(models.PACKAGES, carry_out)


def _plan_targets(settings: Settings) -> Plan:
    targets = import_module("dnnl_ops.bench.targets")  # Its source is benchmarks/targets.
    chosen = settings.filtered(list(targets.GROUPS), lambda name: (name,))

    def carry_out() -> Findings:
        findings = [targets.GROUPS[name]() for name in display.progress(chosen)]
        rows = [row for group, _ in findings for row in group]
        display.show_notes(rows)
        return rows, [goal for _, group in findings for goal in group]

    return Plan((), carry_out)
