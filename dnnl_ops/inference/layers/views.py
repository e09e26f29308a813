"""Ops that only rearrange elements. Most cost a plan nothing."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node

from dnnl_ops.inference.builder import Builder
from dnnl_ops.inference.graphs import is_tensor, name_of
from dnnl_ops.inference.layers.layer import Call, Layer, Parsers, View, rank_of, require
from dnnl_ops.inference.values import Value, innermost
from dnnl_ops.problem.geometry import Sizes
from dnnl_ops.torch_private.dynamo import example


def reshape(builder: Builder, value: Value, sizes: Sequence[int]) -> Value:
    shape = tuple(value.elements // -prod(sizes) if size == -1 else size for size in sizes)
    require(prod(shape) == value.elements, "the shapes do not match")
    if viewed := value.view(shape):
        return viewed
    # An image whose channels were regrouped, as by a shuffle, is best left with its channels innermost.
    rank = len(shape)
    if rank > 3 and (target := builder.temporary(shape, innermost(1, rank))).view(value.shape):
        builder.copy(value, target.view(value.shape) or target)
        return target
    return builder.dense(value, tuple(range(len(value.shape)))).view(shape) or value


def _flatten(builder: Builder, value: Value, start: int, end: int) -> Value:
    shape = value.shape or (1,)
    start, end = start % len(shape), end % len(shape)
    return reshape(builder, value, (*shape[:start], -1, *shape[end + 1 :]))


def _unflatten(builder: Builder, value: Value, dim: int, sizes: Sizes) -> Value:
    dim %= len(value.shape)
    return reshape(builder, value, (*value.shape[:dim], *sizes, *value.shape[dim + 1 :]))


def _unsqueeze(builder: Builder, value: Value, dim: int) -> Value:
    dim %= len(value.shape) + 1
    return reshape(builder, value, (*value.shape[:dim], 1, *value.shape[dim:]))


def _squeeze(builder: Builder, value: Value, dims: int | Sizes | None) -> Value:
    rank = len(value.shape)
    chosen = range(rank) if dims is None else [dims] if isinstance(dims, int) else dims
    kept = [n for d, n in enumerate(value.shape) if n > 1 or not (d in chosen or d - rank in chosen)]
    return reshape(builder, value, kept)


def _permute(builder: Builder, value: Value, order: Sizes) -> Value:
    return value.permute(order)


def _transpose(builder: Builder, value: Value, first: int, second: int) -> Value:
    order = list(range(len(value.shape)))
    order[first], order[second] = order[second], order[first]
    return value.permute(order)


def _expand(builder: Builder, value: Value, sizes: Sizes) -> Value:
    require(0 not in sizes, "a tensor is empty")
    return value.expand(tuple(value.shape[d] if n == -1 else n for d, n in enumerate(sizes, -len(sizes))))


def _split(builder: Builder, value: Value, sizes: int | Sizes, dim: int) -> list[Value]:
    total = value.shape[dim]
    lengths = [min(sizes, total - at) for at in range(0, total, sizes)] if isinstance(sizes, int) else sizes
    require(sum(lengths) == total and min(lengths) > 0, "a tensor is empty")
    return [value.narrow(dim, *part) for part in zip(accumulate(lengths, initial=0), lengths, strict=False)]


def _chunk(builder: Builder, value: Value, chunks: int, dim: int) -> list[Value]:
    return _split(builder, value, -(-value.shape[dim] // chunks), dim)


def _narrow(builder: Builder, value: Value, dim: int, start: int, length: int) -> Value:
    start += value.shape[dim] if start < 0 else 0
    require(0 <= start < start + length <= value.shape[dim], "a tensor is empty")
    return value.narrow(dim, start, length)


def _index(builder: Builder, value: Any, key: Any) -> Any:
    if not isinstance(value, Value):
        return value[key]
    items = list(key) if isinstance(key, tuple) else [key]
    if Ellipsis in items:
        named, at = sum(item is not None for item in items) - 1, items.index(Ellipsis)
        items[at : at + 1] = [slice(None)] * (len(value.shape) - named)
    dim = 0
    for item in items:
        if item is None:
            value = _unsqueeze(builder, value, dim)
        elif isinstance(item, slice):
            picked = range(value.shape[dim])[item]
            require(picked, "a tensor is empty")
            value = value.narrow(dim, picked.start, len(picked), picked.step)
        else:
            require(type(item) is int)
            value, dim = _squeeze(builder, _narrow(builder, value, dim, item, 1), dim), dim - 1
        dim += 1
    return value


def _channel_shuffle(builder: Builder, value: Value, groups: int) -> Value:
    regrouped = _transpose(builder, _unflatten(builder, value, 1, (groups, -1)), 1, 2)
    return reshape(builder, regrouped, value.shape)


def _pixel_shuffle(builder: Builder, value: Value, factor: int) -> Value:
    require(len(value.shape) == 4)
    batch, _, height, width = value.shape
    blocks = _unflatten(builder, value, 1, (-1, factor, factor)).permute((0, 1, 4, 2, 5, 3))
    return reshape(builder, blocks, (batch, -1, height * factor, width * factor))


def _sizes(*sizes: Any, shape: Any = None, dims: Any = None) -> tuple[Any]:
    """Given one by one, or as one sequence."""
    given = sizes or (dims if shape is None else shape,)
    require(given[0] is not None and not isinstance(given[0], torch.dtype))
    is_sequence = isinstance(given[0], Sequence) or (
        isinstance(given[0], Node) and isinstance(example(given[0]), torch.Size)
    )
    return (given[0] if is_sequence else given,)


def _parse(
    function: Callable[..., Any],
    read: Callable[..., tuple[Any, ...]],
    call: Call,
    input: Node,
    *args: Any,
    **kwargs: Any,
) -> Layer:
    require(not any(is_tensor(x) for x in call.node.all_input_nodes if x is not input))
    require(function is _index or rank_of(input))
    return View([input], function, read(*args, **kwargs))


def _getitem(call: Call, input: Node, key: Any) -> Layer:
    items = key if isinstance(key, tuple) else (key,)
    require(all(x is None or x is Ellipsis or type(x) in (int, slice, Node) for x in items))
    require(input not in items and (is_tensor(input) or name_of(input) in ("chunk", "split")))
    return _parse(_index, lambda: (key,), call, input)


def _same(call: Call, input: Node, memory_format: Any = None) -> Layer:
    return View([input])


def _dropout(call: Call, input: Node, p: Any = 0.5, training: Any = True, inplace: Any = False) -> Layer:
    require(training is False, "it draws random numbers")
    return View([input])


def _expand_as(call: Call, input: Node, other: Node) -> Layer:
    return View([input, other], lambda builder, value, like: value.expand(like.shape), (other,))


def _view(
    targets: tuple[Any, ...], function: Callable[..., Any], read: Callable[..., tuple[Any, ...]]
) -> Any:
    return targets, partial(_parse, function, read)


PARSERS: Parsers = [
    _view(("view", "reshape", torch.reshape), reshape, _sizes),
    _view(("flatten", torch.flatten), _flatten, lambda start_dim=0, end_dim=-1: (start_dim, end_dim)),
    _view(("unflatten", torch.unflatten), _unflatten, lambda dim, sizes: (dim, sizes)),
    _view(("unsqueeze", torch.unsqueeze), _unsqueeze, lambda dim: (dim,)),
    _view(("squeeze", torch.squeeze), _squeeze, lambda dim=None: (dim,)),
    _view(("permute", torch.permute), _permute, _sizes),
    _view(("transpose", torch.transpose), _transpose, lambda dim0, dim1: (dim0, dim1)),
    _view(("expand",), _expand, _sizes),
    _view(("split", torch.split), _split, lambda split_size, dim=0: (split_size, dim)),
    _view(("chunk", torch.chunk), _chunk, lambda chunks, dim=0: (chunks, dim)),
    _view(("narrow", torch.narrow), _narrow, lambda dim, start, length: (dim, start, length)),
    _view((torch.channel_shuffle,), _channel_shuffle, lambda groups: (groups,)),
    _view((torch.pixel_shuffle,), _pixel_shuffle, lambda upscale_factor: (upscale_factor,)),
    ((operator.getitem,), _getitem),
    (("expand_as",), _expand_as),
    (("contiguous", "float"), _same),
    ((F.dropout, F.dropout1d, F.dropout2d, F.dropout3d), _dropout),
]
