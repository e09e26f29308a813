"""The autograd Functions of the eager entrance."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from dnnl_ops.engines import Indices
from dnnl_ops.problem.geometry import Geometry
from dnnl_ops.problem.op import Op, Operands
from dnnl_ops.problem.ops import OPS
from dnnl_ops.routing import execute
from dnnl_ops.routing.cache import route_for
from dnnl_ops.routing.guard import to_stock
from dnnl_ops.routing.routes import BackwardRoute, ForwardRoute
from dnnl_ops.torch_private.eager import obstacle, saved_tensors_are_hooked, storage_obstacle, uncompiled
from dnnl_ops.torch_private.shortcuts import bare_apply

_STOCK_INDICES = Indices.STOCK  # An enum's member is slow to look up.
_DIFFERENTIATED = "the gradient is itself differentiated"


def _stock_forward(route: ForwardRoute, input: Tensor, operands: Operands) -> Any:
    geometry = route.task.geometry
    result = geometry.op.stock_forward(input, operands, geometry.args, bool(route.task.indices))
    # Stock's 1-D results are views, and autograd forbids changing a Function's view in place.
    return tuple(tensor.detach() for tensor in result) if type(result) is tuple else result.detach()


def _as_stock_saves(route: ForwardRoute, saved: Operands, indices: Tensor | None) -> Operands:
    """Checkpointing may recompute on another engine or on stock, and swaps in what that one has saved."""
    geometry = route.task.geometry
    if route.task.indices:
        indices = (to_stock(_stock_forward, (route, saved[0], ()))[1] if indices is None else indices).long()
    with torch.enable_grad():
        return geometry.op.as_stock_saves(geometry, (*saved, indices))


def _backward(route: BackwardRoute, grad: Tensor, input: Any, indices: Tensor | None) -> Tensor:
    geometry = route.task.geometry
    stock = geometry.op.stock_backward, (geometry, grad, input, indices, ())
    if reason := obstacle(grad):
        return execute.leave_to_stock(route, reason, stock)
    return execute.backward(route, grad, input, indices, (), stock)


def gradients(
    route: BackwardRoute, grad: Tensor, input: Any, operands: Operands, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """Of an op with operands. Stock finds in one call those that no engine takes."""
    geometry, (kernels, reason) = route.task.geometry, execute.choose(route)
    if geometry.op.joins_gradients:
        return _joint_gradients(route, grad, input, operands, wanted)
    routes = [route, *map(route.of_operand, geometry.op.operands)]

    def by_stock(which: Sequence[bool]) -> list[Tensor | None]:
        return list(geometry.op.stock_gradients(geometry, grad, input, operands, which))

    def alone(index: int) -> Tensor | None:
        return by_stock([other == index for other in range(len(routes))])[index]

    ours = [want and bool(execute.choose(each).kernels) for each, want in zip(routes, wanted, strict=True)]
    if any(ours) and (hindrance := _hindrance(grad, (input, *operands))):
        ours, reason = [False] * len(ours), hindrance if kernels else reason
    rest = [want and not is_ours for want, is_ours in zip(wanted, ours, strict=True)]
    found: list[Tensor | None] = [None] * len(routes)
    if any(rest):
        stock = by_stock, (rest,)
        found = execute.leave_to_stock(route, reason, stock) if rest[0] else to_stock(*stock)
    dense = route.dense(grad) if sum(ours) > 1 else grad
    for index in reversed(
        range(len(routes))
    ):  # The input's comes last, and so is in the cache for its reader.
        if ours[index]:
            found[index] = execute.backward(routes[index], dense, input, None, operands, (alone, (index,)))
    return found


def _joint_gradients(
    route: BackwardRoute, grad: Tensor, input: Any, operands: Operands, wanted: Sequence[bool]
) -> list[Tensor | None]:
    geometry = route.task.geometry
    stock = geometry.op.stock_gradients, (geometry, grad, input, operands, wanted)
    if reason := _hindrance(grad, (input, *operands)):
        found = execute.leave_to_stock(route, reason, stock)
    else:
        found = execute.backward(route, grad, input, None, operands, stock)
    return [gradient if want else None for gradient, want in zip(found, wanted, strict=True)]


def _hindrance(grad: Tensor, saved: Operands) -> str:
    """A hook on saved tensors may give back any kind."""
    if torch.is_grad_enabled():
        return _DIFFERENTIATED
    reasons = (storage_obstacle(tensor) for tensor in saved if tensor is not None)
    return obstacle(grad) or next(filter(None, reasons), "")


class _Function(Function):
    """It saves what stock does, and never the output, so that the caller may change that in place."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, route: ForwardRoute, *operands: Tensor | None) -> Any:
        result = execute.forward(route, input, operands, (_stock_forward, (route, input, operands)))
        output, indices = result if type(result) is tuple else (result, None)
        ctx.route, task = route, route.task
        saved = task.geometry.op.saved(task.geometry, input, operands)
        ctx.hooked = saved_tensors_are_hooked()
        ctx.save_for_backward(*(_as_stock_saves(route, saved, indices) if ctx.hooked else (*saved, indices)))
        if task.indices is not _STOCK_INDICES:
            return output
        ctx.mark_non_differentiable(indices)
        ctx.set_materialize_grads(False)
        return output, indices

    @staticmethod
    @uncompiled
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return None, None
        saved, geometry = ctx.saved_tensors, ctx.route.task.geometry
        input, *operands, indices = geometry.op.from_stock_saves(geometry, saved) if ctx.hooked else saved
        route = ctx.route.backward(grad, indices)
        if operands:
            wanted = ctx.needs_input_grad
            first, *others = gradients(route, grad, input, operands, (wanted[0], *wanted[2:]))
            return first, None, *others
        if torch.is_grad_enabled() and not obstacle(grad):
            if saved_tensors_are_hooked():  # What this pass saves may be swapped for stock's too.
                stock = geometry.op.stock_backward, (route.task.geometry, grad, input, indices, ())
                return execute.leave_to_stock(route, _DIFFERENTIATED, stock), None
            return _BackwardFunction.apply(grad, input, indices, route), None
        return _backward(route, grad, input, indices), None


class _BackwardFunction(Function):
    """A backward pass that is itself differentiated. It is linear in the gradient, and flat in the input."""

    @staticmethod
    def forward(ctx: Any, grad: Tensor, input: Any, indices: Tensor | None, route: BackwardRoute) -> Tensor:
        ctx.geometry = route.task.geometry
        ctx.save_for_backward(input, indices)
        return _backward(route, grad, input, indices).detach()

    @staticmethod
    @uncompiled
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        input, indices = ctx.saved_tensors
        flat = torch.zeros_like(input) if ctx.needs_input_grad[1] else None
        return _transpose_backward(ctx.geometry, outer, input, indices), flat, None, None


def _transpose_backward(geometry: Geometry, outer: Tensor, input: Tensor, indices: Tensor | None) -> Tensor:
    op, args = geometry.op, geometry.args
    if op.has_indices:
        if indices is None:
            indices = op.stock_forward(input.detach(), (), args, True)[1]
        return pick(outer, indices, op.rank)
    if obstacle(outer):
        return op.stock_forward(outer, (), args, False)
    return APPLY[op](outer, route_for(op, outer, (), args, False, True))


def pick(values: Tensor, indices: Tensor, rank: int) -> Tensor:
    """The elements of each channel that the indices name, and 0 for index -1."""
    channels = values.reshape(*values.shape[:-rank], -1)
    flat = indices.flatten(-rank).long()
    return channels.gather(-1, flat.clamp(min=0)).masked_fill(flat < 0, 0).reshape(indices.shape)


# One class for each kind of op, so that a graph or a profile names it.
FUNCTIONS: dict[str, type[Function]] = {
    name: type(name, (_Function,), {"__module__": __name__}) for name in {op.function for op in OPS.values()}
}
APPLY: dict[Op, Callable[..., Any]] = {op: bare_apply(FUNCTIONS[op.function]) for op in OPS.values()}
