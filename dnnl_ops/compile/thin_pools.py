"""A short max pool along one axis is a few shifted loads, which Inductor can fuse into what follows."""

from functools import partial, reduce
from typing import Any

import torch
from torch.fx import Graph, Node

import dnnl_ops.library  # noqa: F401  (registers the ops)
from dnnl_ops.passes.nodes import arguments, aten, is_elementwise
from dnnl_ops.passes.rewrite import Add, replace

# Fusing costs a load for each element of the window. It beat our kernel on every shape that was timed
# up to this length, and takes twice its time on large tensors at 45.
LONGEST_WINDOW = 31
_RANKS: dict[Any, int] = {torch.ops.dnnl_ops.max_pool2d.default: 2, torch.ops.dnnl_ops.max_pool3d.default: 3}


def inline_thin_pools(graph: Graph) -> None:
    """From the outputs up, so that a pool which feeds such a pool counts as fused too."""
    for node in reversed(graph.nodes):
        if node.target in _RANKS and (axis := _thin_axis(node)) and _feeds_only_elementwise_ops(node):
            replace([node], partial(_shifted_maxima, arguments(node)[0], *axis))


def _thin_axis(node: Node) -> tuple[int, int] | None:
    """The dimension and the length of a dense window that slides element by element, with no padding."""
    rank = _RANKS[node.target]
    kernel, stride, padding, dilation = (_per_axis(given, rank) for given in arguments(node)[1:5])
    if stride != [1] * rank or padding != [0] * rank or dilation != [1] * rank:
        return None
    match [(dim, length) for dim, length in enumerate(kernel, -rank) if length != 1]:
        case [(dim, int(length))] if length <= LONGEST_WINDOW:
            return dim, length
    return None


def _per_axis(given: Any, rank: int) -> list[Any]:
    given = list(given) if isinstance(given, list | tuple) else [given]
    return given * rank if len(given) == 1 else given


def _feeds_only_elementwise_ops(node: Node) -> bool:
    return all(
        is_elementwise(user) or (user.target is aten.slice.Tensor and _feeds_only_elementwise_ops(user))
        for user in node.users
    )


def _shifted_maxima(source: Node, dim: int, length: int, add: Add) -> Node:
    shifts = (add(aten.slice.Tensor, source, dim, i, i + 1 - length or None) for i in range(length))
    return reduce(partial(add, aten.maximum.default), shifts)
