"""The one place that runs an engine, falls back to stock, and records which of them it was."""

import logging
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines import Declined
from dnnl_ops.engines.stock import inside
from dnnl_ops.problem.geometry import same_layout
from dnnl_ops.problem.ops import Op
from dnnl_ops.routing import report, settings
from dnnl_ops.routing.plans import Choice, Plan, Route
from dnnl_ops.routing.report import open_reports
from dnnl_ops.routing.settings import current
from dnnl_ops.torch_private.eager import unobserved
from dnnl_ops.torch_private.shortcuts import empty_on_cpu

_SWITCHED_OFF = Choice((), "auto_dnnl is switched off")


def choose(plan: Plan) -> Choice:
    return plan.choices[current.engine] if settings.auto_dnnl else _SWITCHED_OFF


def run(
    plan: Plan,
    choice: Choice,
    stock: Callable[..., Any],
    stock_args: Sequence[Any],
    source: Tensor,
    indices: Tensor | None = None,
    input: Tensor | None = None,
    target: Tensor | None = None,
) -> Any:
    """Run a plan on the first engine that takes it, or else return `stock(*stock_args)`.

    `source` is the input going forward, and the output's gradient going backward, when `indices` and
    `input` come too. The result is a tensor, or a pair if the engine wrote indices. An engine writes into
    `target`, if there is one.
    """
    start = perf_counter() if open_reports else 0.0
    routes, reason = choice
    for route in routes:
        try:
            result = _launch(plan, route, source, indices, input, target)
        except Declined as why:
            reason = str(why)
        except RuntimeError as error:
            if current.strict:
                raise
            reason = f"{route.engine} failed: {str(error).partition(chr(10))[0]}"
            _log_once(reason)
            break
        else:
            if start:
                _note(plan, route.engine, "", start)
            return result
    result = quietly(stock, stock_args)
    if start:
        _note(plan, "stock", reason, start)
    return result


def refuse(
    op: Op, direction: str, input: Any, reason: str, stock: Callable[..., Any], args: Sequence[Any]
) -> Any:
    """Return `stock(*args)` for a call that has no plan, and record why."""
    start = perf_counter()
    result = stock(*args)
    if open_reports:
        with unobserved():
            known = isinstance(input, Tensor) and not input.is_nested and not torch.jit.is_tracing()
            shape = tuple(input.shape) if known and all(type(size) is int for size in input.shape) else ()
            dtype = input.dtype if isinstance(input, Tensor) else None
        report.add((op.name, direction, shape, dtype, "stock", reason), perf_counter() - start)
    return result


def _launch(
    plan: Plan,
    route: Route,
    source: Tensor,
    indices: Tensor | None,
    input: Tensor | None,
    target: Tensor | None,
) -> Any:
    if not source.data_ptr():
        raise Declined("the tensor's memory is not allocated")
    if source.stride() != plan.source_strides:
        source = _in_layout(source, plan.source_strides)
    empty = empty_on_cpu if source.is_cpu else partial(_empty_beside, source)
    if target is None:
        target = empty(plan.target_shape, plan.target_strides, plan.task.dtype)
    _, kernel, index_dtype = route
    if index_dtype:
        indices = empty(plan.target_shape, plan.target_strides, index_dtype)
    elif indices is not None and indices.stride() != plan.source_strides:
        indices = _in_layout(indices, plan.source_strides)
    kernel(source, target, indices, input)
    if plan.final_strides:
        target = _in_layout(target, plan.final_strides)
        indices = None if indices is None else _in_layout(indices, plan.final_strides)
    return (target, indices) if index_dtype else target


def _empty_beside(
    tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> Tensor:
    return tensor.new_empty_strided(shape, strides, dtype=dtype)


def _in_layout(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    if same_layout(tensor.shape, tensor.stride(), strides):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor.detach())


def quietly(stock: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Call stock with no entrance routing the call again."""
    before, inside.routing = inside.routing, True
    try:
        return stock(*args)
    finally:
        inside.routing = before


def _note(plan: Plan, engine: str, reason: str, start: float) -> None:
    geometry = plan.task.geometry
    call = geometry.op.name, plan.direction, geometry.shape, plan.task.dtype, engine, reason
    report.add(call, perf_counter() - start)


@lru_cache(256)
def _log_once(cause: str) -> None:
    logging.getLogger("dnnl_ops").warning("%s; falling back to stock torch", cause)
