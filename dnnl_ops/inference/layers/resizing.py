"""Pooling and upsampling, on the kernels that serve single calls too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from dnnl_ops.engines import Indices, Task, stock
from dnnl_ops.engines.simd import pooling, resampling
from dnnl_ops.inference.builder import Builder
from dnnl_ops.inference.graphs import fixed_size, is_tensor, traced_shape
from dnnl_ops.inference.layers.layer import Call, Layer, Parsers, rank_of, require
from dnnl_ops.inference.layers.views import reshape
from dnnl_ops.inference.values import Value, innermost
from dnnl_ops.native import Declined, library
from dnnl_ops.native.steps import address
from dnnl_ops.problem.arguments import InvalidCall
from dnnl_ops.problem.op import Op, Signature
from dnnl_ops.problem.ops import FAMILIES, OPS
from dnnl_ops.torch_private.dynamo import example

# For each family, its entry point and what describes a task to it.
_KERNELS: dict[str, tuple[str, Callable[[Task[Any]], Any]]] = {
    "pooling": (pooling.ENTRY, pooling.problem),
    "resampling": ("dnnl_ops_interpolate", resampling.describe_interpolation),
}


def _run(builder: Builder, op: Op, source: Value, args: tuple[Any, ...]) -> Value:
    try:
        geometry = op.check(source, (), args, False)  # type: ignore[arg-type]
    except InvalidCall as error:
        raise Declined(str(error)) from None
    task, (entry, describe) = Task(geometry, torch.float32, False, Indices.NONE), _KERNELS[op.family]
    rank = len(source.shape)
    target = builder.temporary(geometry.output_shape, innermost(1 if task.channels_last else rank - 1, rank))
    return builder.add(
        "dnnl_ops_plan_single_op",
        address(library.library(), entry).to_bytes(8, "little") + bytes(describe(task)),
        source,
        target,
    )


@dataclass(eq=False)
class Resize(Layer):
    op: Op
    args: tuple[Any, ...]

    def lower(self, builder: Builder) -> Value:
        return _run(builder, self.op, builder[self.inputs[0]], builder.resolve(self.args))


@dataclass(eq=False)
class Mean(Layer):
    dims: list[int]
    keepdim: bool

    def lower(self, builder: Builder) -> Value:
        source = builder[self.inputs[0]]
        kept = [dim for dim in range(len(source.shape)) if dim not in self.dims]
        op = OPS[f"adaptive_avg_pool{len(self.dims)}d"]
        means = _run(builder, op, source.permute(kept + self.dims), (1,))
        shape = [n if dim in kept else 1 for dim, n in enumerate(source.shape) if self.keepdim or dim in kept]
        return reshape(builder, means, shape)


@dataclass(eq=False)
class Repeat(Layer):
    """Nearest upsampling by whole factors is a copy, which can write into a concatenation."""

    factors: list[int]

    def lower(self, builder: Builder) -> Value:
        source = builder[self.inputs[0]]
        batch, channels, *sides = source.shape
        pairs = list(zip(sides, self.factors, strict=True))
        shape = (batch, channels, *[side * factor for side, factor in pairs])
        target = builder.result(shape, innermost(1, len(shape)))
        source, _ = builder.pixels(source, 1)
        blocks = reshape(builder, target, (batch, channels, *[n for pair in pairs for n in pair]))
        single = reshape(builder, source, (batch, channels, *[n for side in sides for n in (side, 1)]))
        builder.copy(single.expand(blocks.shape), blocks)
        return target


def _pool(signature: Signature, call: Call, *args: Any, **kwargs: Any) -> Layer:
    request = signature(*args, **kwargs)
    assert request is not None
    op, input, _, rest, indexed = request
    require(not indexed and "out" not in kwargs and rank_of(input) == op.rank + 2)
    require(sum(map(is_tensor, call.node.all_input_nodes)) == 1)
    return Resize([input], op, rest)  # type: ignore[list-item]


def _mean(call: Call, input: Node, dim: Any, keepdim: bool = False) -> Layer:
    rank, dims = rank_of(input), list(dim) if isinstance(dim, list | tuple) else [dim]
    require(1 <= len(dims) == rank - 2 <= 3 and all(type(d) is int for d in dims))
    return Mean([input], sorted(d % rank for d in dims), keepdim)


def _interpolate(
    call: Call,
    input: Node,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Layer:
    rank = rank_of(input) - 2
    require(sum(map(is_tensor, call.node.all_input_nodes)) == 1)
    if mode not in ("nearest", "nearest-exact"):
        require(mode != "area")
        signature = FAMILIES["resampling"]["interpolate"]
        request = signature(
            example(input), size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
        )
        require(request)
        assert request is not None
        return Resize([input], request[0], request[3])
    if scale_factor is not None:
        factors = list(scale_factor) if isinstance(scale_factor, list | tuple) else [scale_factor] * rank
    else:
        require(all(fixed_size(x, 2 + axis) for x in (input, call.node) for axis in range(rank)), _UNEVEN)
        factors = [to / side for to, side in zip(traced_shape(call.node)[2:], traced_shape(input)[2:])]  # type: ignore[operator]  # noqa: B905
    require(all(factor in (1, 2, 4, 8, 16, 32) for factor in factors), _UNEVEN)
    return Repeat([input], list(map(int, factors)))


_UNEVEN = "which element is nearest depends on the layout, unless the factor is a power of two"
PARSERS: Parsers = [
    *(
        ((stock.FUNCTIONS[name],), partial(_pool, signature))
        for name, signature in FAMILIES["pooling"].items()
    ),
    (("mean", torch.mean), _mean),
    ((stock.FUNCTIONS["interpolate"],), _interpolate),
]
