"""Targets on built-in workloads run another way: in 16 bits, against a copy, or through aten."""

from dataclasses import replace
from functools import partial

import torch

import dnnl_ops
from dnnl_ops.bench import pooling, workload_file
from dnnl_ops.bench.case import LAYOUTS, NCHW, Case, Tensors, cases_of
from dnnl_ops.bench.contest import hold
from dnnl_ops.bench.pooling import OURS
from dnnl_ops.bench.results import STOCK, Findings, Goal, Row, mean_goal
from dnnl_ops.bench.timing import THOROUGH, Contestant
from dnnl_ops.bench.workloads import Workload
from dnnl_ops.versions import require_torch

HALVES = {"bfloat16": torch.bfloat16, "float16": torch.float16}


def _pools_and_pads() -> list[Workload]:
    return [w for w in workload_file.load() if w.family in ("pooling", "padding") and not w.quantized]


def sixteen_bit() -> Findings:
    def measure(case: Case) -> Row:
        dtypes = {"float32": torch.float32} | HALVES
        entrants = {name: pooling.our_entrant(replace(case, dtype=dtype)) for name, dtype in dtypes.items()}
        return pooling.row_of(case, hold(entrants))

    rows = [measure(case) for case in cases_of(_pools_and_pads())]
    return rows, [
        mean_goal(
            f"{name} over our float32, {layout}", [r for r in rows if r.layout == layout], name, "float32", 1
        )
        for layout in LAYOUTS
        for name in HALVES
    ]


def same_size() -> Findings:
    def copy(_: Case, tensors: Tensors) -> Contestant:
        return Contestant(tensors.input.clone)

    entries = pooling.lineup([], "cpu")
    entries["copy"] = ("floor", copy)
    unchanged = [w for w in _pools_and_pads() if w.op == "adaptive_avg_pool2d" and w.shape == w.output_shape]
    rows = [pooling.measure(Case(workload), entries, THOROUGH) for workload in unchanged]
    # A copy cannot be beaten by copying, so its target has a margin for noise.
    return rows, [
        Goal(f"{row.name}: {OURS} over copy", row.speedup(OURS, "copy"), "at least", 1 / 1.05) for row in rows
    ]


def aten_level() -> Findings:
    def ours(case: Case, tensors: Tensors) -> Contestant:
        return Contestant(tensors.step(case.function), partial(dnnl_ops.patch, level="aten"))

    title, target = 'patch(level="aten") over stock, nchw max and average', 8
    try:
        require_torch('patch(level="aten")')
    except RuntimeError as error:
        return [], [Goal(title, None, "at least", target, note=str(error))]
    windowed = [workload for workload in _pools_and_pads() if workload.kind in ("max_pool", "avg_pool")]
    entries: dict[str, pooling.Entry] = {STOCK: ("stock", pooling.stock), "aten": ("ours", ours)}
    rows = [pooling.measure(case, entries) for case in cases_of(windowed, (NCHW,))]
    return rows, [mean_goal(title, rows, "aten", STOCK, target)]
