"""Turn aten's pooling into `torch.ops.dnnl_ops.*` while a graph is traced, before Inductor takes it apart."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph

import dnnl_ops.library  # noqa: F401  (registers the ops)
from dnnl_ops.compile import filters
from dnnl_ops.passes.nodes import known_equal
from dnnl_ops.problem.interpolation import Interpolate
from dnnl_ops.problem.op import Op
from dnnl_ops.problem.ops import OPS
from dnnl_ops.problem.pooling import AdaptiveAvgPool

Table = dict[Any, Callable[..., Any]]


def _ours(name: str) -> Any:
    return getattr(torch.ops.dnnl_ops, name).default


_WITHOUT_INDICES = {_ours(f"{op.name}_with_indices"): _ours(op.name) for op in OPS.values() if op.has_indices}


def with_our_pooling(table: Table) -> Table:
    """A decomposition table with entries for every pooling kernel of aten, forward and backward."""
    entries: Table = {}
    for op in OPS.values():
        for name, lower in ((op.aten.forward, _forward), (op.aten.backward, _backward)):
            if name and op.schema and not isinstance(op, Interpolate):
                kernel = getattr(torch.ops.aten, name).default
                entries[kernel] = partial(_on_host, partial(lower, op), table.get(kernel))
    for if_filter in (filters.convolution, filters.convolution_backward):
        kernel = getattr(torch.ops.aten, if_filter.__name__).default
        entries[kernel] = partial(_on_host, if_filter, table.get(kernel))
    return table | entries


def drop_unused_indices(graph: Graph) -> None:
    """Aten's max pools always find indices. Ours are much faster without."""
    for node in graph.nodes:
        if node.target in _WITHOUT_INDICES and not any(
            user.args[1] == 1 and user.users for user in node.users
        ):
            node.target = _WITHOUT_INDICES[node.target]
            node.meta["val"] = node.meta["val"][0]
            for user in list(node.users):
                user.replace_all_uses_with(node)
                graph.erase_node(user)


def _on_host(lower: Callable[..., Any], theirs: Any, first: Tensor, *args: Any, **kwargs: Any) -> Any:
    if first.device.type in ("cpu", "dpcpp"):
        return lower(first, *args, **kwargs)
    return theirs(first, *args, **kwargs) if theirs else NotImplemented


def _forward(op: Op, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    if isinstance(op, AdaptiveAvgPool) and input.is_floating_point():
        (size,) = args
        if known_equal(size, input.shape[-op.rank :]):
            return input.clone(memory_format=_format(op, input))
        if known_equal(size, [1] * op.rank):
            return input.mean(list(range(-op.rank, 0)), keepdim=True)
    return _ours(f"{op.name}_with_indices" if op.has_indices else op.name)(input, *args, **kwargs)


def _backward(op: Op, grad: Tensor, input: Tensor, *args: Any) -> Tensor:
    size = list(grad.shape[-op.rank :])
    if isinstance(op, AdaptiveAvgPool) and known_equal(size, input.shape[-op.rank :]):
        return grad.clone(memory_format=_format(op, input))
    input, args, indices = op.from_aten_backward(grad, (input, *args))
    return _ours(f"{op.name}_backward")(grad, input, *args, *([] if indices is None else [indices]))


def _format(op: Op, input: Tensor) -> torch.memory_format:
    """The memory format of stock's adaptive average."""
    checked = op.check(input, (), (input.shape[-op.rank :],), False)
    return torch.channels_last if checked.output_channels_last else torch.contiguous_format
