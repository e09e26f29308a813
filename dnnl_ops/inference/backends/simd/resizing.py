"""Pooling and upsampling, on the kernels that serve single calls too."""

from array import array
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from dnnl_ops.engines import Indices, Task
from dnnl_ops.engines.simd import pooling, resampling
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.values import Value, innermost
from dnnl_ops.native import Declined, steps
from dnnl_ops.problem.arguments import InvalidCall
from dnnl_ops.problem.op import Op

# For each family, its entry point and what describes a task to it.
_KERNELS: dict[str, tuple[str, Any]] = {
    "pooling": (pooling.ENTRY, pooling.problem),
    "resampling": ("dnnl_ops_interpolate", resampling.describe_interpolation),
}
_WORDS = 48  # more than either problem has


def _describe(op: Op, channels_last: bool, shape: Any, strides: Any, wanted: Any, args: Any) -> list[int]:
    try:
        geometry = op.check(torch.empty_strided(shape, strides, device="meta"), (), args, False)
    except InvalidCall as error:
        raise Declined(str(error)) from None
    if geometry.output_shape != wanted:
        raise Declined("the shapes do not match")
    task = Task(replace(geometry, input_channels_last=channels_last), torch.float32, False, Indices.NONE)
    return [*array("q", bytes(_KERNELS[op.family][1](task))), *[0] * _WORDS]


def _resize(builder: Builder, node: Node) -> Value:
    source, op = builder[node.inputs[0]], node["op"]
    channels_last = source.order == innermost(1, node.rank) and (op.rank > 1 or op.family == "pooling")
    order = innermost(1, node.rank) if channels_last else tuple(range(node.rank))
    if source.unit_dim not in (None, order[-1]):
        source = builder.dense(source, order)
    sizes = source.shape, source.strides, node.shape, node["args"]
    problem = builder.later(partial(_describe, op, channels_last), sizes, _WORDS)
    target, entry = (
        builder.temporary(node.shape, order),
        steps.address(steps.kernels(), _KERNELS[op.family][0]),
    )
    builder.add("dnnl_ops_plan_single_op", (entry, problem), source, target, kernel=op.family)
    return target


def _repeat(builder: Builder, node: Node) -> Value:
    """Nearest upsampling by whole factors is a copy, which can write into a concatenation."""
    source, _ = builder.pixels(builder[node.inputs[0]], 1)
    batch, channels, *sides = source.shape
    blocks = [size for pair in zip(sides, node["factors"], strict=True) for size in pair]
    for side, factor, size in zip(sides, node["factors"], node.shape[2:], strict=True):
        builder.require(side * factor, "==", size)
    target = builder.result(innermost(1, node.rank))
    steps = [
        step
        for factor, x in zip(node["factors"], target.strides[2:], strict=True)
        for step in (factor * x, x)
    ]
    single = builder.reshaped(source, (batch, channels, *[size for side in sides for size in (side, 1)]))
    builder.copy(
        single, target._replace(shape=(batch, channels, *blocks), strides=(*target.strides[:2], *steps))
    )
    return target


LOWERINGS = {"resize": _resize, "repeat": _repeat}
