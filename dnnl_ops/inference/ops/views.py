"""Ops that only rearrange elements."""

from typing import Any

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.ops.table import reads, require
from dnnl_ops.inference.sizes import Size, is_negative


@reads("alias detach lift_fresh lift_fresh_copy clone contiguous")
def _same(out: Node, input: Node, *options: Any) -> Node:
    return input


@reads("view _unsafe_view reshape reshape_as flatten.using_ints unsqueeze squeeze squeeze.dim squeeze.dims")
def _reshape(out: Node, input: Node, *sizes: Any) -> Node:
    return ir.reshape(input, out.shape)


@reads("expand")
def _expand(out: Node, input: Node, *sizes: Any) -> Node:
    return ir.expand(input, out.shape)


@reads("permute")
def _permute(out: Node, input: Node, dims: tuple[int, ...]) -> Node:
    return ir.permute(input, [dim % input.rank for dim in dims])


@reads("transpose.int t")
def transpose(out: Node | None, input: Node, first: int = 0, second: int = -1) -> Node:
    order = list(range(input.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return ir.permute(input, order)


@reads("slice.Tensor")
def _slice(out: Node, input: Node, dim: int, start: Any, end: Any, step: Any) -> Node:
    require(type(step) is int)
    dim %= input.rank
    size, length = input.shape[dim], out.shape[dim]
    if length == size:
        return input
    if start is not None and is_negative(start):
        reaches_end = end is None or (type(end) is int and end >= 2**62)
        start = size - length if reaches_end and step == 1 else size + start
    return ir.narrow(input, dim, start or 0, length, step)


@reads("select.int")
def _select(out: Node, input: Node, dim: int, index: Size) -> Node:
    dim %= input.rank
    return ir.reshape(ir.narrow(input, dim, index + input.shape[dim] * is_negative(index), 1), out.shape)


@reads("split.Tensor split_with_sizes unsafe_split.Tensor")
def _split(outs: list[Node], input: Node, sizes: Any, dim: int) -> list[Node]:
    parts, dim = [], dim % input.rank
    start: Size = 0
    for out in outs:
        parts.append(ir.narrow(input, dim, start, out.shape[dim]))
        start += out.shape[dim]
    return parts


@reads("unbind.int")
def _unbind(outs: list[Node], input: Node, dim: int) -> list[Node]:
    return [_select(out, input, dim, index) for index, out in enumerate(outs)]


@reads("repeat")
def _repeat(out: Node, input: Node, repeats: tuple[Size, ...]) -> Node:
    sizes = (1,) * (len(repeats) - input.rank) + input.shape
    single = ir.reshape(input, tuple(x for size in sizes for x in (1, size)))
    return ir.reshape(
        ir.expand(single, tuple(x for pair in zip(repeats, sizes, strict=True) for x in pair)), out.shape
    )


@reads("channel_shuffle")
def _channel_shuffle(out: Node, input: Node, groups: int) -> Node:
    batch, channels, *sides = input.shape
    require(type(channels) is int and type(groups) is int)
    grouped = ir.reshape(input, (batch, groups, channels // groups, *sides))  # type: ignore[operator]
    return ir.reshape(transpose(None, grouped, 1, 2), out.shape)


@reads("pixel_unshuffle")
def _pixel_unshuffle(out: Node, input: Node, factor: int) -> Node:
    require(input.rank == 4)
    blocks = ir.reshape(input, (*input.shape[:2], out.shape[2], factor, out.shape[3], factor))
    return ir.reshape(ir.permute(blocks, (0, 1, 3, 5, 2, 4)), out.shape)


@reads("pixel_shuffle")
def _pixel_shuffle(out: Node, input: Node, factor: int) -> Node:
    require(input.rank == 4)
    blocks = ir.reshape(input, (*out.shape[:2], factor, factor, *input.shape[2:]))
    return ir.reshape(ir.permute(blocks, (0, 1, 4, 2, 5, 3)), out.shape)
