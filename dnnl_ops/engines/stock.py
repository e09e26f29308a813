"""Stock torch's ops, as they are without us."""

import threading
from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.problem.geometry import Geometry
from dnnl_ops.problem.ops import AVG, MAX, OPS, REFLECTION, Op

# Taken when this module loads, which is before any patch.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(torch.nn.functional, name)
    for name in (
        *(op.name for op in OPS.values() if op.family is not REFLECTION),
        *(f"{op.name}_with_indices" for op in OPS.values() if op.family.reduction == "max"),
        "pad",
    )
}


class _Inside(threading.local):
    """Marks a call that is on its way to stock, so that an entrance further down does not route it again."""

    eager = False  # it has passed the eager entrance
    routing = False  # it has passed routing


inside = _Inside()


def forward(op: Op, input: Tensor, args: tuple[Any, ...], indices: bool) -> Any:
    """Stock's output for aten's arguments, with its indices if they are asked for."""
    if op.family is AVG and op.rank == 1 and len(args) == 6:  # avg_pool1d has no divisor_override.
        if args[5] is not None:
            return forward(OPS["avg_pool2d"], input.unsqueeze(-2), _for_planes(op, args), False).squeeze(-2)
        args = args[:5]
    name = f"{op.name}_with_indices" if op.family is MAX and indices else op.name
    result = getattr(torch.ops.aten, name).default(input, *args)
    return result[0] if isinstance(result, tuple) and not indices else result


def backward(geometry: Geometry, grad: Tensor, input: Tensor | None, indices: Tensor | None) -> Tensor:
    """Stock's input gradient. It can be differentiated again. A mean needs no input."""
    op, args = geometry.op, geometry.windows.args
    if geometry.is_mean:
        return grad.expand(geometry.shape) / prod(geometry.shape[-op.rank :])
    assert input is not None
    found = []
    if op.family.reduction == "max":
        found = [forward(op, input.detach(), args, True)[1] if indices is None else indices.long()]
    kernel = getattr(torch.ops.aten, op.family.aten_backward.format(op.aten_rank)).default
    if op.family.adaptive:
        args = ()
    if op.rank == op.aten_rank:
        return kernel(grad, input, *args, *found)
    grad, input, *found = (tensor.unsqueeze(-2) for tensor in (grad, input, *found))
    return kernel(grad, input, *_for_planes(op, args), *found).squeeze(-2)


def _for_planes(op: Op, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A 1-D pool's arguments, for planes of one row."""
    neutral = (1, 1, 0, 1) if op.family is MAX else (1, 1, 0)
    return (
        *([first, *arg] if arg else arg for first, arg in zip(neutral, args, strict=False)),
        *args[len(neutral) :],
    )
