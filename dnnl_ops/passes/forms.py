"""Permutes, slices and means, read alike in all their spellings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch.fx import Node

from dnnl_ops.passes.nodes import arguments, aten, is_traced_tensor, value


class Permute(NamedTuple):
    source: Node
    dims: list[int]


class Slice(NamedTuple):
    source: Node
    dim: int
    start: Any
    end: Any
    step: Any


class Mean(NamedTuple):
    source: Node
    dims: list[int]
    keepdim: bool
    options: dict[str, Any]


def permute_op(copy: bool) -> Any:
    return aten.permute_copy.default if copy else aten.permute.default


def slice_op(copy: bool) -> Any:
    return aten.slice_copy.Tensor if copy else aten.slice.Tensor


def as_permute(node: Node) -> Permute | None:
    if rank := _rank(node, aten.permute.default, aten.permute_copy.default):
        source, dims = arguments(node)
        return Permute(source, [dim % rank for dim in dims])
    if rank := _rank(node, aten.transpose.int, aten.transpose_copy.int, aten.t.default, aten.t_copy.default):
        source, *swapped = arguments(node)
        first, second = swapped or (0, -1)
        dims = list(range(rank))
        dims[first], dims[second] = dims[second], dims[first]
        return Permute(source, dims)
    return None


def as_slice(node: Node) -> Slice | None:
    if rank := _rank(node, aten.slice.Tensor, aten.slice_copy.Tensor):
        source, dim, start, end, step = arguments(node)
        return Slice(source, dim % rank, start, end, step)
    return None


def as_mean(node: Node) -> Mean | None:
    if rank := _rank(node, aten.mean.dim, aten.mean.default):
        source, *reduction, dtype = arguments(node)
        dims, keepdim = reduction or (None, False)
        options = {"dtype": dtype} if "dtype" in node.kwargs else {}
        return Mean(source, sorted(dim % rank for dim in dims or range(rank)), keepdim, options)
    return None


def is_identity(dims: Sequence[int]) -> bool:
    return list(dims) == list(range(len(dims)))


def _rank(node: Node, *ops: Any) -> int:
    """The rank of the input, if the node is one of these ops and was traced; otherwise 0."""
    if node.target in ops and is_traced_tensor(node) and is_traced_tensor(source := arguments(node)[0]):
        return value(source).dim()
    return 0
