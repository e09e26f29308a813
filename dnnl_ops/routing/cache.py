"""Finds a call's route, in a bounded cache."""

from contextlib import suppress
from marshal import dumps, loads
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines import Indices, Task
from dnnl_ops.problem.arguments import InvalidCall
from dnnl_ops.problem.op import Args, Op, Operands
from dnnl_ops.routing import declined
from dnnl_ops.routing.routes import BackwardRoute, ForwardRoute, QuantizedRoute

CAPACITY = 2048
_routes: dict[object, ForwardRoute] = {}


def known_route(
    op: Op, input: Tensor, operands: Operands, args: Args, indexed: bool, training: bool
) -> ForwardRoute | None:
    """The route of a call on any tensor, if one was made for its like and is quick to find."""
    try:
        others = _describe(operands) if operands else ()
        # Unlike the arguments, marshal's bytes hash lists and tell 2 from 2.0, which stock refuses.
        spelling = dumps(args, 2)
        return _routes[op, input.shape, input.stride(), input.dtype, others, indexed, training, spelling]
    except (KeyError, ValueError, TypeError, RuntimeError):  # Not every tensor has plain sizes and strides.
        return None


def route_for(
    op: Op, input: Tensor, operands: Operands, args: Args, indexed: bool, training: bool
) -> ForwardRoute:
    """The forward route of a call on plain tensors, or InvalidCall.

    `indexed` says that the caller wants indices, and `training` that our own backward pass will follow.
    """
    if route := known_route(op, input, operands, args, indexed, training):
        return route
    others = _describe(operands)
    key = op, input.shape, input.stride(), input.dtype, others, indexed, training, _spelling(args)
    if route := _routes.get(key):
        return route
    kind = Indices.STOCK if indexed else Indices.OWN if training and op.has_indices else Indices.NONE
    geometry = op.check(input, operands, args, bool(kind))
    if len(_routes) >= CAPACITY:
        clear()  # Rebuilding a route costs less than keeping an order of use on every call.
    make = QuantizedRoute if input.is_quantized else ForwardRoute
    return _routes.setdefault(key, make(Task(geometry, input.dtype, False, kind), training))


def _describe(operands: Operands) -> tuple[Any, ...]:
    return tuple([None if x is None else (x.shape, x.stride(), x.dtype) for x in operands])


def _spelling(args: Args) -> bytes | str:
    """marshal refuses a torch.Size, and forgets a numpy value's type. Those go by their slower repr."""
    text = repr(args)
    with suppress(ValueError):
        if repr(loads(spelling := dumps(args, 2))) == text:
            return spelling
    return text


def backward_route_for(
    op: Op, grad: Tensor, input: Tensor, args: Args, indices: Tensor | None, operands: Operands = ()
) -> BackwardRoute:
    """The route of a backward call that does not come from our own forward pass, or InvalidCall."""
    forward = route_for(op, input, operands, args, indices is not None, False)
    for tensor, dtype in ((grad, input.dtype), (indices, torch.int64)):
        if tensor is not None and (tensor.shape, tensor.dtype, tensor.is_cpu) != (
            forward.output_shape,
            dtype,
            grad.is_cpu,
        ):
            raise InvalidCall("the gradient or the indices do not match the output")
    return forward.backward(grad, indices)


def clear() -> None:
    _routes.clear()
    declined.clear()  # Each of those has a route, so this bounds them too.
