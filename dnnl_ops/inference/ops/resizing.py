"""Pooling and interpolation."""

from functools import partial
from typing import Any

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.ops.table import reads, require
from dnnl_ops.inference.sizes import quotient
from dnnl_ops.problem import interpolation, pooling
from dnnl_ops.problem.op import Op


def _pool(op: Op, out: Any, input: Node, *args: Any) -> Any:
    """Of an op that gives indices too, only the maxima are read."""
    require(input.rank == op.rank + 2, "the input has no batch dimension")
    if isinstance(out, list):
        return [_pool(op, out[0], input, *args), None]
    return ir.make("resize", [input], out.shape, op=op, args=args)


def _interpolate(op: interpolation.Interpolate, out: Node, input: Node, size: Any, *options: Any) -> Node:
    *aligned, scales = options
    require(all(type(scale) is float for scale in scales or ()))
    if not op.picks:
        return ir.make("resize", [input], out.shape, op=op, args=(out.shape[2:], scales, *aligned))
    factors = scales or [quotient(to, side) for to, side in zip(out.shape[2:], input.shape[2:], strict=True)]
    if all(side == 1 for side in input.shape[2:]):
        return ir.expand(input, out.shape)
    uneven = "which element is nearest depends on the layout, unless the factor is a power of two"
    require(all(factor in (1, 2, 4, 8, 16, 32) for factor in factors), uneven)
    return ir.make("repeat", [input], out.shape, factors=tuple(map(int, factors)))


for _op in pooling.OPS:
    reads(_op.name)(partial(_pool, _op))
for _other in interpolation.OPS:
    reads(f"{_other.aten.forward}.vec")(partial(_interpolate, _other))
