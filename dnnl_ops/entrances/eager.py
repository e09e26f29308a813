"""The eager entrance: it serves plain tensors, and hands everything else to stock untouched."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function_unary

from dnnl_ops.engines.stock import inside
from dnnl_ops.entrances import aten
from dnnl_ops.entrances.autograd import APPLY
from dnnl_ops.problem.ops import MAX, Op
from dnnl_ops.problem.windows import InvalidCall
from dnnl_ops.routing import execute
from dnnl_ops.routing.plans import known_plan, plan_for
from dnnl_ops.routing.report import open_reports
from dnnl_ops.routing.settings import current
from dnnl_ops.torch_private.eager import has_only_a_default_device, obstacle, uncompiled, unobserved
from dnnl_ops.torch_private.shortcuts import is_tracing


@uncompiled
def pool(
    op: Op,
    input: Tensor,
    args: tuple[Any, ...],
    indices: bool,
    stock: Callable[..., Any],
    stock_args: tuple[Any, ...],
) -> Any:
    """Run `op` with aten's `args`. `stock(*stock_args)` is the same call as the user made it."""
    if is_dynamo_compiling():
        return stock(*stock_args)
    plan = None
    # A tiny call is stock's whatever else holds, so first check only that its shape is safe to read.
    if type(input) is Tensor and not has_torch_function_unary(input) and not is_tracing():
        plan = known_plan(op, input, args, indices, input.requires_grad and is_grad_enabled())
        if plan and plan.tiny and not open_reports and current.engine == "auto":
            return stock(*stock_args)
    if inside.eager or inside.routing:
        return stock(*stock_args)
    if reason := obstacle(input):
        if has_only_a_default_device(input):
            with unobserved():
                return pool(op, input, args, indices, stock, stock_args)
        return hand_over(op, input, reason, stock, stock_args)
    try:
        plan = plan or plan_for(op, input, args, indices, input.requires_grad and is_grad_enabled())
    except InvalidCall as error:
        return hand_over(op, input, str(error), stock, stock_args)
    if plan.autocasts and not (indices and op.family is MAX):  # Autocast passes over max_pool3d_with_indices.
        if not input.is_cpu:
            return stock(*stock_args)  # The device's own autocast and pooling kernels take it from here.
        if torch.is_autocast_enabled("cpu"):
            return pool(op, input.float(), args, indices, stock, stock_args)
    choice = execute.choose(plan)
    if plan.training and choice.routes:
        return APPLY[op.family](input, plan, choice)
    return execute.run(plan, choice, stock, stock_args, input)


def hand_over(op: Op, input: Any, reason: str, stock: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Give stock a call that this entrance cannot serve. Our aten kernels may yet take it, and record it."""
    inside.eager = True
    try:
        if aten.covers(input):
            return stock(*args)
        return execute.refuse(op, "forward", input, reason, stock, args)
    finally:
        inside.eager = False
