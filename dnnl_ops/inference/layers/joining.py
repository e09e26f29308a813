"""Concatenation and padding: results that are put together from parts."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from dnnl_ops.engines import stock
from dnnl_ops.inference.builder import Builder
from dnnl_ops.inference.graphs import is_tensor
from dnnl_ops.inference.layers.arithmetic import layout_like
from dnnl_ops.inference.layers.layer import Call, Layer, Parsers, View, rank_of, require
from dnnl_ops.inference.values import Value, innermost
from dnnl_ops.problem.geometry import same_layout
from dnnl_ops.torch_private.dynamo import native_pad


@dataclass(eq=False)
class Concatenation(Layer):
    dim: int
    joins_channels: bool

    def lower(self, builder: Builder) -> Value:
        parts, dim = [builder[node] for node in self.inputs], self.dim
        first = parts[0]
        shape = (*first.shape[:dim], sum(part.shape[dim] for part in parts), *first.shape[dim + 1 :])
        whole = first._replace(shape=shape)
        if builder.home or any(self._misplaced(parts, whole)):
            order = innermost(dim, len(shape)) if self.joins_channels else layout_like(first)
            whole = builder.result(shape, order)
            for part, place in self._misplaced(parts, whole):
                builder.copy(part, place)
        return whole

    def _misplaced(self, parts: list[Value], whole: Value) -> list[tuple[Value, Value]]:
        """The parts that do not lie in `whole` already, each with its place."""
        found, start = [], 0
        for part in parts:
            place = whole.narrow(self.dim, start, part.shape[self.dim])
            start += part.shape[self.dim]
            require(part.shape == place.shape, "the shapes do not match")
            if part[:2] != place[:2] or not same_layout(part.shape, part.strides, place.strides):
                found.append((part, place))
        return found


@dataclass(eq=False)
class Padding(Layer):
    amounts: Any  # before and after, from the last dimension
    mode: str
    value: float

    def lower(self, builder: Builder) -> Value:
        source, amounts = builder[self.inputs[0]], builder.resolve(self.amounts)
        if not any(amounts):
            return source
        sides = list(zip(range(len(source.shape) - 1, -1, -1), amounts[::2], amounts[1::2], strict=False))
        require(self.mode == "constant" or min(amounts) >= 0, "it crops")
        shape = list(source.shape)
        for dim, before, after in sides:
            shape[dim] += before + after
            kept = source.shape[dim] + min(before, 0) + min(after, 0)
            require(kept > 0, "it crops everything")
            source = source.narrow(dim, -min(before, 0), kept)
        rank = len(shape)
        # A convolution is likely to follow, which would need the channels innermost.
        order = innermost(1, rank) if rank > 3 and len(sides) <= rank - 2 else layout_like(source)
        whole = builder.result(tuple(shape), order)
        regions = [whole]
        for dim, before, _ in reversed(sides):
            regions.append(regions[-1].narrow(dim, max(before, 0), source.shape[dim]))
        builder.copy(source, regions.pop())
        for dim, before, after in sides:  # Each fills out a larger region from the one inside it.
            region, size, first = regions.pop(), source.shape[dim], max(before, 0)
            for at, count in ((0, before), (first + size, after)):
                if count > 0:
                    border = region.narrow(dim, at, count)
                    filling = self._filling(builder, region.narrow(dim, first, size), dim, count, at == 0)
                    builder.copy(filling.expand(border.shape), border)
        return whole

    def _filling(self, builder: Builder, inside: Value, dim: int, count: int, is_before: bool) -> Value:
        size = inside.shape[dim]
        if self.mode == "constant":
            return builder.constant(self.value)
        if self.mode == "replicate":
            return inside.narrow(dim, 0 if is_before else size - 1, 1)
        require(count < size + (self.mode == "circular"), "the padding is longer than the input")
        if self.mode == "circular":
            return inside.narrow(dim, size - count if is_before else 0, count)
        return inside.narrow(dim, count if is_before else size - 2, count, -1)


def _cat(call: Call, tensors: Any, dim: int = 0, axis: int | None = None) -> Layer:
    rank, dim = rank_of(call.node), dim if axis is None else axis
    require(
        isinstance(tensors, list | tuple) and type(dim) is int and all(rank_of(x) == rank for x in tensors)
    )
    return Concatenation(list(tensors), dim % rank, dim % rank == (1 if rank > 3 else rank - 1))


def _pad(call: Call, input: Node, pad: Any, mode: str = "constant", value: float | None = None) -> Layer:
    require(isinstance(pad, list | tuple) and (value is None or type(value) in (int, float)))
    require(not any(map(is_tensor, pad)))
    if all(type(amount) is int and not amount for amount in pad):
        return View([input])
    return Padding([input], tuple(pad), mode, float(value or 0))


PARSERS: Parsers = [
    ((torch.cat, torch.concat, torch.concatenate), _cat),
    ((stock.FUNCTIONS["pad"], native_pad), _pad),
]
