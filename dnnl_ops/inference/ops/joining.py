"""Concatenation, padding and lookups."""

from typing import Any

import torch

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.ops.elementwise import as_node
from dnnl_ops.inference.ops.table import reads, require
from dnnl_ops.inference.sizes import is_negative


@reads("cat")
def _cat(out: Node, tensors: tuple[Node, ...], dim: int) -> Node:
    parts = [ir.cast(tensor, out.dtype) for tensor in tensors if 0 not in tensor.shape]
    require(parts, "a tensor is empty")
    return parts[0] if len(parts) == 1 else ir.make("cat", parts, out.shape, dim=dim % out.rank)


@reads("stack")
def _stack(out: Node, tensors: tuple[Node, ...], dim: int) -> Node:
    return _cat(
        out, tuple(ir.reshape(tensor, ir.resized(out.shape, dim % out.rank, 1)) for tensor in tensors), dim
    )


@reads("roll")
def _roll(out: Node, input: Node, shifts: Any, dims: Any) -> Node:
    require(len(dims) == len(shifts))
    for shift, dim in zip(shifts, dims, strict=True):
        size, dim = input.shape[dim], dim % input.rank
        require(type(size) is type(shift) is int)
        if cut := -shift % size:
            input = _cat(out, (ir.narrow(input, dim, cut, size - cut), ir.narrow(input, dim, 0, cut)), dim)
    return input


@reads("pad")
def _pad(out: Node, input: Node, pad: Any, mode: str, value: Any) -> Node:
    amounts = [(0, 0)] * (input.rank - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    for dim, pair in enumerate(amounts):
        before, after = (amount if is_negative(amount) else 0 for amount in pair)
        if (before, after) != (0, 0):
            require(mode == "constant", "it crops")
            input = ir.narrow(input, dim, -before, input.shape[dim] + before + after)
            amounts[dim] = pair[0] - before, pair[1] - after
    if all(pair == (0, 0) for pair in amounts):
        return input
    return ir.make(
        "pad", [input, as_node(value or 0, out.dtype)], out.shape, amounts=tuple(amounts), mode=mode
    )


reads("constant_pad_nd")(lambda out, input, pad, value: _pad(out, input, pad, "constant", value))


def _lookup(out: Node, source: Node, dims: list[int], indices: list[Node], at: int, wraps: bool) -> Node:
    """Pick along some dimensions. The indices' own come after `at` of the others."""
    require(all(index.dtype in (torch.int64, torch.int32) for index in indices), "it selects by a mask")
    require(len(dims) <= 2)
    others = [dim for dim in range(source.rank) if dim not in dims]
    rank, ordered = out.rank - len(others), ir.permute(source, dims + others)
    split = len(dims) + at
    spread = ir.reshape(ordered, (*ordered.shape[:split], *[1] * rank, *ordered.shape[split:]))
    indices = [ir.reshape(index, (*index.shape, *[1] * (len(others) - at))) for index in indices]
    return ir.make("gather", [spread, *indices], out.shape, wraps=wraps)


@reads("embedding")
def _embedding(out: Node, weight: Node, indices: Node, *options: Any) -> Node:
    return _lookup(out, weight, [0], [indices], 0, False)


@reads("index_select")
def _index_select(out: Node, input: Node, dim: int, index: Node) -> Node:
    require(input.rank and index.rank)
    return _lookup(out, input, [dim % input.rank], [index], dim % input.rank, False)


@reads("index.Tensor")
def _index(out: Node, input: Node, indices: tuple[Node | None, ...]) -> Node:
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    are_adjacent = dims == list(range(dims[0], dims[-1] + 1))
    return _lookup(out, input, dims, [x for x in indices if x is not None], dims[0] * are_adjacent, True)


@reads("gather")
def _gather(out: Node, input: Node, dim: int, index: Node, sparse: bool) -> Node:
    require(input.rank and index.rank)
    dim %= input.rank
    others = [other for other in range(input.rank) if other != dim]
    for other in others:
        input = ir.narrow(input, other, 0, out.shape[other])
    spread = ir.reshape(ir.permute(input, [dim, *others]), (input.shape[dim], *ir.resized(out.shape, dim, 1)))
    return ir.make("gather", [spread, index], out.shape, wraps=False)
