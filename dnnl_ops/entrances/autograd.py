"""The autograd Functions of the eager entrance."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from dnnl_ops.engines import Indices, stock
from dnnl_ops.problem.geometry import Geometry
from dnnl_ops.problem.ops import ADAPTIVE_AVG, ADAPTIVE_MAX, AVG, MAX, REFLECTION
from dnnl_ops.routing import execute
from dnnl_ops.routing.plans import Choice, Plan, plan_for
from dnnl_ops.torch_private.eager import obstacle, saved_tensors_are_hooked, uncompiled
from dnnl_ops.torch_private.shortcuts import bare_apply

_STOCK_INDICES = Indices.STOCK  # An enum's member is slow to look up.


def _stock_forward(plan: Plan, input: Tensor) -> Any:
    geometry = plan.task.geometry
    result = stock.forward(geometry.op, input, geometry.windows.args, bool(plan.task.indices))
    # Stock's 1-D results are views, and autograd forbids changing a Function's view in place.
    return tuple(tensor.detach() for tensor in result) if type(result) is tuple else result.detach()


def _as_stock_saves(plan: Plan, input: Tensor, indices: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Checkpointing may recompute on another engine or on stock, and compares what each has saved."""
    geometry = plan.task.geometry
    op = geometry.op
    if plan.task.indices:
        if indices is None:
            indices = execute.quietly(stock.forward, (op, input, geometry.windows.args, True))[1]
        indices = indices.long()
    if op.rank == op.aten_rank:
        return input, indices
    with torch.enable_grad():
        return input.unsqueeze(-2), None if indices is None else indices.unsqueeze(-2)


def _backward(plan: Plan, grad: Tensor, input: Tensor | None, indices: Tensor | None) -> Tensor:
    args = plan.task.geometry, grad, input, indices
    return execute.run(plan, execute.choose(plan), stock.backward, args, grad, indices, input)


class _PoolingFunction(Function):
    """It saves the input and any indices, never the output, so that the caller may change that in place."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, plan: Plan, choice: Choice) -> Any:
        result = execute.run(plan, choice, _stock_forward, (plan, input), input)
        output, indices = result if type(result) is tuple else (result, None)
        ctx.plan, task = plan, plan.task
        if task.geometry.is_mean:
            return output
        if saved_tensors_are_hooked():
            ctx.save_for_backward(*_as_stock_saves(plan, input, indices))
        else:
            ctx.save_for_backward(input, indices)
        if task.indices is not _STOCK_INDICES:
            return output
        ctx.mark_non_differentiable(indices)
        ctx.set_materialize_grads(False)
        return output, indices

    @staticmethod
    @uncompiled
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, None, None]:
        if grad is None:
            return None, None, None
        plan = ctx.plan
        input, indices = ctx.saved_tensors or (None, None)
        if input is not None and input.dim() > len(plan.source_shape):
            input, indices = input.squeeze(-2), None if indices is None else indices.squeeze(-2)
        plan = plan.backward(indices)
        if reason := obstacle(grad):
            args = plan.task.geometry, grad, input, indices
            return execute.run(plan, Choice((), reason), stock.backward, args, grad), None, None
        if torch.is_grad_enabled():
            return _BackwardFunction.apply(grad, input, indices, plan), None, None
        return _backward(plan, grad, input, indices), None, None


class _BackwardFunction(Function):
    """A backward pass that is itself differentiated. It is linear in the gradient, and flat in the input."""

    @staticmethod
    def forward(ctx: Any, grad: Tensor, input: Tensor | None, indices: Tensor | None, plan: Plan) -> Tensor:
        ctx.geometry = plan.task.geometry
        ctx.save_for_backward(input, indices)
        return _backward(plan, grad, input, indices).detach()

    @staticmethod
    @uncompiled
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        input, indices = ctx.saved_tensors
        flat = torch.zeros_like(input) if ctx.needs_input_grad[1] else None
        return _transpose_backward(ctx.geometry, outer, input, indices), flat, None, None


def _transpose_backward(geometry: Geometry, outer: Tensor, input: Tensor, indices: Tensor | None) -> Tensor:
    op, args = geometry.op, geometry.windows.args
    if op.family.reduction == "max":
        if indices is None:
            indices = stock.forward(op, input.detach(), args, True)[1]
        return pick(outer, indices, op.rank)
    if obstacle(outer):
        return stock.forward(op, outer, args, False)
    plan = plan_for(op, outer, args, False, True)
    return APPLY[op.family](outer, plan, execute.choose(plan))


def pick(values: Tensor, indices: Tensor, rank: int) -> Tensor:
    """The cells of each plane that the indices name, and 0 for index -1."""
    planes = values.reshape(*values.shape[:-rank], -1)
    flat = indices.flatten(-rank).long()
    return planes.gather(-1, flat.clamp(min=0)).masked_fill(flat < 0, 0).reshape(indices.shape)


# One class for each family, so that a graph or a profile names the op.
class MaxPoolingFunction(_PoolingFunction):
    pass


class AvgPoolingFunction(_PoolingFunction):
    pass


class AdaptiveMaxPoolingFunction(_PoolingFunction):
    pass


class AdaptiveAvgPoolingFunction(_PoolingFunction):
    pass


class ReflectionPadFunction(_PoolingFunction):
    pass


APPLY = {
    MAX: bare_apply(MaxPoolingFunction),
    AVG: bare_apply(AvgPoolingFunction),
    ADAPTIVE_MAX: bare_apply(AdaptiveMaxPoolingFunction),
    ADAPTIVE_AVG: bare_apply(AdaptiveAvgPoolingFunction),
    REFLECTION: bare_apply(ReflectionPadFunction),
}
