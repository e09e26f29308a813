"""Turn the convolutions that are filters into `torch.ops.dnnl_ops.*`, where those beat Inductor's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines import Indices, Task
from dnnl_ops.engines.auto.filters import beats_inductor
from dnnl_ops.problem.arguments import InvalidCall
from dnnl_ops.problem.convolution import from_convolution
from dnnl_ops.problem.op import Args


def _if_faster(input: Tensor, weight: Tensor, bias: Tensor | None, options: Args, backward: bool) -> Any:
    """The name of our op and the arguments after its input, or None."""
    # With a window of symbolic size, Inductor can fail to order the strides of what follows our op.
    if any(type(size) is not int for size in weight.shape) or weight.shape[1:2] != (1,):
        return None
    try:
        op, args = from_convolution(weight, options)
        geometry = op.check(input, (weight, bias), args, False)
    except InvalidCall:
        return None
    if not geometry.is_filter:
        return None
    if weight.device != input.device or any(type(x) is not int for sizes in geometry.args[:3] for x in sizes):
        return None
    faster = input.is_floating_point() and beats_inductor(Task(geometry, input.dtype, backward, Indices.NONE))
    return (op.name, (weight, bias, *geometry.args)) if faster else None


def convolution(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    if not (ours := _if_faster(input, weight, bias, options, False)):
        return NotImplemented
    return getattr(torch.ops.dnnl_ops, ours[0]).default(input, *ours[1])


def convolution_backward(grad: Tensor, input: Tensor, weight: Tensor, bias_sizes: Any, *options: Any) -> Any:
    wanted: Sequence[bool] = options[-1]
    if not (ours := wanted[0] and _if_faster(input, weight, None, options, True)):
        return NotImplemented
    first, others = (
        getattr(torch.ops.dnnl_ops, f"{ours[0]}_backward").default(grad, input, *ours[1]),
        (None, None),
    )
    if any(wanted[1:]):
        call = grad, input, weight, bias_sizes, *options[:-1], [False, *wanted[1:]]
        others = torch.ops.aten.convolution_backward.default(*call)[1:]
    return first, *others
