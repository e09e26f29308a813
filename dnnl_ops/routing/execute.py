"""The one place that runs an engine, falls back to stock, and records which of them it was."""

import logging
from functools import lru_cache
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.native import Declined
from dnnl_ops.problem.op import Op, Operands
from dnnl_ops.routing import report, settings
from dnnl_ops.routing.guard import to_stock
from dnnl_ops.routing.report import TimeStock, open_reports
from dnnl_ops.routing.routes import BackwardRoute, Choice, ForwardRoute, Route
from dnnl_ops.routing.settings import current
from dnnl_ops.torch_private.eager import unobserved

Stock = tuple[Any, ...]  # the same call for PyTorch: a function, its arguments, and any keywords
_SWITCHED_OFF = Choice((), "auto_dnnl is switched off: call enable_auto_dnnl()")


def choose(route: Route) -> Choice:
    return route.choices[current().engine] if settings.auto_dnnl else _SWITCHED_OFF


def is_served(route: ForwardRoute, operands: Operands) -> bool:
    """Whether an engine would take a call, or at least the gradient of its first operand."""
    if choose(route).kernels:
        return True
    if not (route.training and operands and operands[0] is not None and operands[0].requires_grad):
        return False
    op = route.task.geometry.op
    return bool(
        choose(route.backward(None, None) if op.joins_gradients else route.of_operand(op.operands[0])).kernels
    )


def forward(
    route: ForwardRoute, input: Tensor, operands: Operands, stock: Stock, out: Tensor | None = None
) -> Any:
    """The output, or the output and its indices. An engine writes into `out`, if there is one."""
    return _run(route, (input, operands, out), stock)


def backward(
    route: BackwardRoute, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands, stock: Stock
) -> Tensor:
    """The gradient of the input, or of the operand that the route names."""
    return _run(route, (grad, input, indices, operands), stock)


def _run(route: ForwardRoute | BackwardRoute, tensors: tuple[Any, ...], stock: Stock) -> Any:
    start = perf_counter() if open_reports else 0.0
    kernels, reason = route.choices[current().engine] if settings.auto_dnnl else _SWITCHED_OFF
    for engine, kernel in kernels:
        try:
            result = route.launch(kernel, *tensors)
        except Declined as why:
            reason = str(why)
        except RuntimeError as error:
            if current().strict:
                raise
            reason = f"{engine} failed: {str(error).partition(chr(10))[0]}"
            _log_once(reason)
            break
        else:
            if start:
                _note(route, engine, "", start, _stock_timer(route, tensors, stock))
            return result
    result = to_stock(*stock)
    if start:
        _note(route, "stock", reason, start)
    return result


def refuse(op: Op, direction: str, input: Any, reason: str, stock: Stock) -> Any:
    """Give stock a call that no engine is to see, and record why."""
    start = perf_counter()
    result = to_stock(*stock)
    if open_reports:
        note_refusal(op, direction, input, reason, start)
    return result


def note_refusal(op: Op, direction: str, input: Any, reason: str, start: float) -> None:
    with unobserved():
        known = isinstance(input, Tensor) and not input.is_nested and not torch.jit.is_tracing()
        shape = tuple(input.shape) if known and all(type(size) is int for size in input.shape) else ()
        dtype = input.dtype if isinstance(input, Tensor) else None
    report.add((op.name, direction, shape, dtype, "stock", reason), perf_counter() - start)


def leave_to_stock(route: Route, reason: str, stock: Stock) -> Any:
    """As `refuse`, for a call that has a route."""
    start = perf_counter()
    result = to_stock(*stock)
    if open_reports:
        _note(route, "stock", reason, start)
    return result


def _note(route: Route, engine: str, reason: str, start: float, time_stock: TimeStock | None = None) -> None:
    geometry = route.task.geometry
    call = geometry.op.name, route.direction, geometry.shape, route.task.dtype, engine, reason
    report.add(call, perf_counter() - start, time_stock)


def _stock_timer(route: Route, tensors: tuple[Any, ...], stock: Stock) -> TimeStock | None:
    if isinstance(route, ForwardRoute) and (tensors[2] is not None or route.task.geometry.op.writes_operands):
        return None  # Stock would write over our result, or write a second time.

    def time_stock() -> float:
        call, geometry = stock, route.task.geometry
        if isinstance(route, BackwardRoute) and geometry.op.has_indices and tensors[2] is None:
            grad, input, *_ = tensors  # Without us, the forward pass would have left indices.
            indices = to_stock(geometry.op.stock_forward, (input.detach(), (), geometry.args, True))[1]
            call = geometry.op.stock_backward, (geometry, grad, input, indices, ())
        start = perf_counter()
        to_stock(*call)
        return perf_counter() - start

    return time_stock


@lru_cache(256)
def _log_once(cause: str) -> None:
    logging.getLogger("dnnl_ops").warning("%s; falling back to stock torch", cause)
