"""The eager entrance: it serves plain tensors, and hands everything else to stock untouched."""

from time import perf_counter
from typing import Any

import torch
from torch import Tensor, is_autocast_enabled, is_grad_enabled
from torch.overrides import has_torch_function_unary

from dnnl_ops.engines.auto.convolution import is_plainly_stocks
from dnnl_ops.entrances import aten, out
from dnnl_ops.entrances.autograd import APPLY
from dnnl_ops.problem.arguments import InvalidCall
from dnnl_ops.problem.op import Autocast, Op, Operands, Request
from dnnl_ops.routing import declined, execute
from dnnl_ops.routing.cache import known_route, route_for
from dnnl_ops.routing.execute import Stock, is_served
from dnnl_ops.routing.guard import this_call, to_stock
from dnnl_ops.routing.report import open_reports, this_thread
from dnnl_ops.routing.routes import ForwardRoute
from dnnl_ops.routing.settings import current
from dnnl_ops.torch_private.eager import (
    PLAIN_TYPES,
    QUANTIZED,
    has_only_a_default_device,
    obstacle,
    saved_tensors_are_hooked,
    storage_obstacle,
    uncompiled,
    unobserved,
)
from dnnl_ops.torch_private.shortcuts import is_tracing

_HOOKED = "checkpointing or another hook on saved tensors expects what PyTorch saves"
_NO_AUTOCAST = Autocast.NOTHING  # An enum's member is slow to look up.
_PLAIN_OPERANDS = frozenset((*PLAIN_TYPES, type(None)))


@uncompiled
def serve(request: Request, stock: Stock) -> Any:
    """Run a request. `stock` is the same call as the user made it."""
    if this_call.routed:
        return stock[0](*stock[1], **stock[2])
    op, input, operands, args, indexed = request
    if stock[2] and stock[2].get("out") is not None:
        return out.serve(request, stock)
    casts = op.autocast is not _NO_AUTOCAST and is_autocast_enabled("cpu")
    route = None
    # Some calls are stock's whatever else holds, so first check only that their shapes are safe to read.
    readable = type(input) is Tensor and not has_torch_function_unary(input) and not is_tracing()
    if readable and op.family == "convolution" and _is_plainly_stocks(input, operands[0], casts):
        return to_stock(*stock)
    if readable and not casts and (not operands or _PLAIN_OPERANDS.issuperset(map(type, operands))):
        training = input.requires_grad or (_any_requires_grad(operands) if operands else False)
        route = known_route(op, input, operands, args, indexed, training and is_grad_enabled())
        if (
            route
            and not open_reports
            and (_gains_nothing(op, route, input) or not is_served(route, operands))
        ):
            if op.family == "convolution" and not route.is_remembered:
                declined.remember(route, *stock)
            return to_stock(*stock)

    reason = obstacle(input) or (operands and _operand_obstacle(input, operands))
    if reason and not (op.takes_quantized and reason == QUANTIZED):
        return _serve_if_plain_beneath(request, reason, stock)
    if op.autocast is not _NO_AUTOCAST and not input.is_cpu and (casts or is_autocast_enabled("dpcpp")):
        return _hand_over(op, input, "autocast is on for the device, where PyTorch casts first", stock)
    if casts:
        input, *operands = _autocast(op.autocast_of(indexed), (input, *operands))
    if route is None:
        try:
            training = is_grad_enabled() and _any_requires_grad((input, *operands))
            route = route_for(op, input, operands, args, indexed, training)
        except InvalidCall as error:
            return _hand_over(op, input, str(error), stock)
    if casts and op.autocast is Autocast.LOWER:  # Or stock would cast the tensors a second time.
        stock = op.stock_forward, (input, operands, route.task.geometry.args, indexed)
    if route.no_gain and _gains_nothing(op, route, input):
        return execute.leave_to_stock(route, route.no_gain, stock)
    if route.training and not op.saves_as_stock and saved_tensors_are_hooked():
        return execute.leave_to_stock(route, _HOOKED, stock)
    if route.training and is_served(route, operands):
        return APPLY[op](input, route, *operands)
    return execute.forward(route, input, operands, stock)


def _is_plainly_stocks(input: Tensor, weight: Any, casts: bool) -> bool:
    """Finding a route, with the caches that oneDNN leaves cold, costs a small network several percent."""
    try:
        plain = is_plainly_stocks(input, weight.shape, casts)
    except RuntimeError:  # Not every tensor has plain sizes and strides.
        return False
    return plain and not open_reports and current().engine == "auto"


def _gains_nothing(op: Op, route: ForwardRoute, input: Tensor) -> bool:
    """Where our aten kernel stands before stock's, the way to stock is the longer one."""
    return route.no_gain != "" and current().engine == "auto" and op not in aten.on_cpu and input.is_cpu


def _any_requires_grad(tensors: Operands) -> bool:
    for tensor in tensors:  # noqa: SIM110 (three times as quick as any())
        if tensor is not None and tensor.requires_grad:
            return True
    return False


def _operand_obstacle(input: Tensor, operands: Operands) -> str:
    for tensor in operands:
        if tensor is not None:
            if reason := storage_obstacle(tensor) if type(tensor) in PLAIN_TYPES else obstacle(tensor):
                return reason
            if tensor.is_cpu is not input.is_cpu:
                return "the tensors are on different devices"
    return ""


def _autocast(policy: Autocast, tensors: Operands) -> list[Any]:
    if policy is Autocast.NOTHING:
        return list(tensors)
    dtype = torch.float32 if policy is Autocast.FLOAT32 else torch.get_autocast_dtype("cpu")
    eligible = torch.float32, torch.bfloat16, torch.float16
    return [x.to(dtype) if x is not None and x.dtype in eligible else x for x in tensors]


def _serve_if_plain_beneath(request: Request, reason: str, stock: Stock) -> Any:
    """A default device changes none of our ops. Nor does a subclass whose __torch_function__ is off."""
    op, input, operands, args, indexed = request
    tensors = input, *operands
    if has_only_a_default_device(tensors):
        with unobserved():
            return serve(request, stock)
    if not _PLAIN_OPERANDS.issuperset(map(type, tensors)) and all(map(_is_passive, tensors)):
        plain = [x if type(x) in _PLAIN_OPERANDS else Tensor.as_subclass(x, Tensor) for x in tensors]  # type: ignore[arg-type]
        return serve((op, plain[0], plain[1:], args, indexed), stock)  # type: ignore[arg-type]
    return _hand_over(op, input, reason, stock)


def _is_passive(tensor: Tensor | None) -> bool:
    return tensor is None or (isinstance(tensor, Tensor) and not obstacle(tensor, any_type=True))


def _hand_over(op: Op, input: Any, reason: str, stock: Stock) -> Any:
    """Give stock a call that is not yet routed. It may come back, here or at the aten level."""
    function, args, kwargs = stock
    recorded, start = this_thread.recorded, perf_counter()
    result = function(*args, **kwargs)
    if open_reports and this_thread.recorded == recorded:
        execute.note_refusal(op, "forward", input, reason, start)
    return result
