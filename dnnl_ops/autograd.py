"""The autograd Functions of the eager entrance."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from dnnl_ops import routing, stock
from dnnl_ops.engines import Indices
from dnnl_ops.geometry import Geometry
from dnnl_ops.ops import ADAPTIVE_AVG, ADAPTIVE_MAX, AVG, MAX, REFLECTION
from dnnl_ops.plans import Choice, Plan, plan_for
from dnnl_ops.torch_private.eager import obstacle, saved_tensors_are_hooked, uncompiled


def _stock_forward(*args: Any) -> Any:
    # Stock's 1-D results are views, and autograd forbids changing a Function's view in place.
    result = stock.forward(*args)
    return tuple(tensor.detach() for tensor in result) if type(result) is tuple else result.detach()


def _forward(plan: Plan, choice: Choice, input: Tensor) -> Any:
    task = plan.task
    args = task.geometry.op, input, task.geometry.windows.args, bool(task.indices)
    return routing.run(plan, choice, _stock_forward, args, input)


def _save(ctx: Any, plan: Plan, input: Tensor, indices: Tensor | None) -> None:
    """Save the input and any indices, never the output, so that the caller may change that in place."""
    geometry = plan.task.geometry
    op = geometry.op
    ctx.plan = plan
    if geometry.is_mean:
        return
    if not saved_tensors_are_hooked():
        ctx.save_for_backward(input, indices)
        return
    # Checkpointing may recompute on another engine or on stock, and compares: save exactly what stock does.
    if plan.task.indices:
        if indices is None:
            indices = routing.quietly(stock.forward, (op, input, geometry.windows.args, True))[1]
        indices = indices.long()
    if op.rank != op.aten_rank:
        with torch.enable_grad():
            input, indices = input.unsqueeze(-2), None if indices is None else indices.unsqueeze(-2)
    ctx.save_for_backward(input, indices)


def _saved(ctx: Any) -> tuple[Tensor | None, Tensor | None]:
    input, indices = ctx.saved_tensors or (None, None)
    if input is not None and input.dim() > len(ctx.plan.source_shape):
        return input.squeeze(-2), None if indices is None else indices.squeeze(-2)
    return input, indices


def _backward(plan: Plan, grad: Tensor, input: Tensor | None, indices: Tensor | None) -> Tensor:
    args = plan.task.geometry, grad, input, indices
    return routing.run(plan, routing.choose(plan), stock.backward, args, grad, indices, input)


class _PoolingFunction(Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, plan: Plan, choice: Choice) -> Any:
        result = _forward(plan, choice, input)
        output, indices = result if type(result) is tuple else (result, None)
        _save(ctx, plan, input, indices)
        if plan.task.indices is not Indices.STOCK:
            return output
        ctx.mark_non_differentiable(indices)
        ctx.set_materialize_grads(False)
        return output, indices

    @staticmethod
    @uncompiled
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, None, None]:
        if grad is None:
            return None, None, None
        input, indices = _saved(ctx)
        plan = ctx.plan.backward(indices)
        if reason := obstacle(grad):
            args = plan.task.geometry, grad, input, indices
            return routing.run(plan, Choice((), reason), stock.backward, args, grad), None, None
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
    return FUNCTIONS[op.family].apply(outer, plan, routing.choose(plan))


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


FUNCTIONS = {
    MAX: MaxPoolingFunction,
    AVG: AvgPoolingFunction,
    ADAPTIVE_MAX: AdaptiveMaxPoolingFunction,
    ADAPTIVE_AVG: AdaptiveAvgPoolingFunction,
    REFLECTION: ReflectionPadFunction,
}
