"""Nodes that need no step, unless a reshape has to copy."""

from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.values import VIRTUAL, Buffer, Value


def _scalar(builder: Builder, node: Node) -> Value:
    value = node["value"]
    if isinstance(value, float):
        return Value(Buffer(VIRTUAL, real=value), node.dtype, (), ())
    return Value(Buffer(VIRTUAL), node.dtype, (), (), value + 0)


def _iota(builder: Builder, node: Node) -> Value:
    return Value(Buffer(VIRTUAL), node.dtype, node.shape, (node["step"],), node["start"])


def _slice(builder: Builder, node: Node) -> Value:
    source, dim, start, step = builder.values[node.inputs[0]], node["dim"], node["start"], node["step"]
    builder.require(start, ">=", 0)
    builder.require(start + (node.shape[dim] - 1) * step + 1, "<=", source.shape[dim])
    return builder.fitted(source.narrow(dim, start, node.shape[dim], step), node.shape)


def _toeplitz(builder: Builder, node: Node) -> Value:
    """Element [i, j] is the source's [j - i + rows - 1]."""
    source = builder.values[node.inputs[0]]
    step, *rest = source.strides
    return Value(
        source.buffer,
        node.dtype,
        node.shape,
        (-step, step, *rest),
        source.offset + (node.shape[0] - 1) * step,
    )


LOWERINGS = {
    "constant": lambda builder, node: builder.constant(node["value"]),
    "scalar": _scalar,
    "iota": _iota,
    "reshape": lambda builder, node: builder.reshaped(builder.values[node.inputs[0]], node.shape),
    "permute": lambda builder, node: builder.fitted(
        builder.values[node.inputs[0]].permute(node["order"]), node.shape
    ),
    "expand": lambda builder, node: builder.fitted(builder.values[node.inputs[0]], node.shape),
    "slice": _slice,
    "toeplitz": _toeplitz,
}
