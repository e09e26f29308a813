"""Arithmetic, activations, masks and casts."""

from typing import Any

import torch
from torch import Tensor

from dnnl_ops.inference.constants import Computed
from dnnl_ops.inference.ir import ARITHMETIC, Node
from dnnl_ops.inference.runtime.builder import Builder, in_full_rank
from dnnl_ops.inference.runtime.packing import require_finite
from dnnl_ops.inference.runtime.values import ABSOLUTE, VIRTUAL, Order, Value, merged
from dnnl_ops.native import elementwise as native
from dnnl_ops.native.elementwise import IDENTITY, MapOperation, Operation

_NAMES = {"sub": "subtract", "mul": "multiply", "div": "divide", "cast": "copy"}
_NAMES |= {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_SAME = "add floor_divide remainder minimum maximum pow abs neg and or not where sin cos log"
OPERATIONS = {op: MapOperation[_NAMES.get(op, op).upper()] for op in (*_NAMES, *_SAME.split())}


def combine(
    builder: Builder, operation: Operation, source: Value, extra: Value, target: Value, addend: Any = 0
) -> Value:
    """`target = activation(source op extra)`, with broadcasting, and the activation of the node in hand."""
    source, extra = builder.fitted(source, target.shape), builder.fitted(extra, target.shape)
    dims = merged(target.shape, target.strides, source.strides, extra.strides)
    if dims and (dims[-1][1] != 1 or not {*dims[-1][2:]} <= {0, 1}):
        dims.append([1, 1, 1, 1])
    sizes, to, first, second = in_full_rank(dims, 3)
    problem = native.Elementwise(
        operation, addend, builder.node["activation"] or IDENTITY, sizes, first, to, second
    )
    builder.add(native.ELEMENTWISE, problem, source, target, extra)
    return target


def _order(node: Node, operands: list[Value]) -> Order:
    """A result follows the operand that the plan itself laid out, before an input or a constant."""
    whole = [
        x
        for x in operands
        if x.unexpanded().shape == node.shape and x.buffer.place not in (ABSOLUTE, VIRTUAL)
    ]
    if not whole or node.dtype is not torch.float32:
        return tuple(range(node.rank))
    return min(whole, key=lambda value: value.buffer.place).order


def _aligned(builder: Builder, operand: Value, target: Value, order: Order) -> Value:
    """The operand, adjacent or constant along the target's innermost dimension."""
    operand, dim = builder.fitted(operand, target.shape), target.unit_dim
    return (
        operand
        if dim is None or operand.strides[dim] in (0, 1)
        else builder.dense(operand.unexpanded(), order)
    )


def _arithmetic(builder: Builder, node: Node) -> Value:
    if node.dtype is not torch.float32:
        return _map(builder, node)
    operands = [builder[input] for input in node.inputs]
    order = _order(node, operands)
    target = builder.result(order)
    first, second = (_aligned(builder, operand, target, order) for operand in operands)
    return combine(builder, Operation[_NAMES.get(node.op, node.op).upper()], first, second, target)


def _activation(builder: Builder, node: Node) -> Value:
    source = builder[node.inputs[0]]
    return combine(builder, Operation.COPY, source, source, builder.result(source.order))


def _map(builder: Builder, node: Node) -> Value:
    operands = [builder.values[input] for input in node.inputs]
    return builder.map(
        OPERATIONS[node.op], operands[-1].dtype, builder.result(_order(node, operands)), *operands
    )


def _stacked(*vectors: Tensor) -> Tensor:
    return require_finite(torch.stack(vectors).float())


def _affine(builder: Builder, node: Node) -> Value:
    source, channels = builder[node.inputs[0]], node.shape[1]
    both = builder.constant(Computed(_stacked, node["scale"], node["shift"]))
    scales = builder.reshaped(both.narrow(0, 0, 1), (channels, *[1] * (node.rank - 2)))
    return combine(builder, Operation.AFFINE, source, scales, builder.result(source.order), channels)


def _rotary(builder: Builder, node: Node) -> Value:
    source, cos, sin = (builder.rows(builder.fitted(builder[input], node.shape)) for input in node.inputs)
    order = (0, 2, 1, 3) if source.order == (0, 2, 1, 3) else (0, 1, 2, 3)
    operands = [x.permute(order) for x in (source, builder.result(order), cos, sin)]
    builder.add(native.ROTARY, (operands[0].shape, [x.strides[:3] for x in operands]), *operands)
    return operands[1].permute(order)


LOWERINGS = {
    **dict.fromkeys(OPERATIONS, _map),
    **dict.fromkeys(ARITHMETIC, _arithmetic),
    "activation": _activation,
    "affine": _affine,
    "rotary": _rotary,
}
