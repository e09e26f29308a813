"""Turns a graph into a plan, for given layouts of its inputs and outputs."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from dnnl_ops.inference import backends
from dnnl_ops.inference.ir import Graph, Node
from dnnl_ops.inference.runtime.builder import THREADS, Builder
from dnnl_ops.inference.runtime.packing import PackedWeights
from dnnl_ops.inference.runtime.plan import Plan
from dnnl_ops.inference.runtime.values import ARENA, Buffer, Order, Value, order_of, strides_in
from dnnl_ops.inference.sizes import Size, atom, product
from dnnl_ops.problem.geometry import Sizes, same_layout, suggests_channels_last


class Layout(NamedTuple):
    """What a plan knows of an input's strides: their order if it is dense, and else which are 0 or 1."""

    order: Order | None
    strides: tuple[int | None, ...] = ()
    stock_sees: object = None  # whatever else decides the layouts of PyTorch's results


@lru_cache(1024)
def layout_of(shape: Sizes, strides: Sizes, is_cache: bool) -> Layout:
    rank = len(shape)
    if is_cache and strides[-1] == 1:
        return Layout(None, (*[None] * (rank - 1), 1))
    is_channels_last = rank in (4, 5) and suggests_channels_last(shape, strides)
    # For volumes, PyTorch's choice depends on the very sizes.
    detail = shape if is_channels_last and rank == 5 else is_channels_last
    for order in ((0, *range(2, rank), 1) if is_channels_last else tuple(range(rank)), order_of(strides)):
        if same_layout(shape, strides, strides_in(order, shape)):
            return Layout(order, (), detail)
    return Layout(None, tuple([x if x < 2 else None for x in strides]), (detail, order_of(strides)))


def lower(
    graph: Graph,
    symbols: Sequence[str],
    layouts: Sequence[Layout],
    orders: Sequence[Order | None],
    weights: PackedWeights,
) -> Plan:
    """The plan's variables are the number of threads, the symbols, and then each input's sizes and strides.

    An output that has no order is one that the caller holds already.
    """
    builder, variables = Builder(weights), [str(THREADS), *symbols]
    for index, (node, layout) in enumerate(zip(graph.inputs, layouts, strict=True)):
        sizes, names = ([f"{kind}{index}_{dim}" for dim in range(node.rank)] for kind in ("size", "stride"))
        variables += *sizes, *names
        for name, size in zip(sizes, node.shape, strict=True):
            builder.require(atom(name), "==", size)
        strides: Sequence[Size]
        if layout.order is None:
            strides = [atom(name) if x is None else x for name, x in zip(names, layout.strides, strict=True)]
        else:
            strides = strides_in(layout.order, node.shape)
        builder.values[node] = Value(Buffer(ARENA + 1 + index), node.dtype, node.shape, tuple(strides))
    for node in graph.nodes():
        for size in node.shape:
            if not isinstance(size, int):
                builder.require(size, ">=", 1)
        if node.op != "input":
            builder.node = node
            value = backends.BACKENDS[node.backend].lower(builder, node)
            if node["part"] and not (
                value.buffer is (part := builder.part(node)).buffer and value.offset == part.offset
            ):
                value = builder.copy(value, part)
            builder.values[node] = value
    outputs: list[Value] = []
    for node, order in zip(graph.outputs, orders, strict=True):
        if order is not None:
            outputs.append(_deliver(builder, node, order))
            outputs[-1].buffer.place = ARENA + len(layouts) + len(outputs)
    return Plan(builder, variables, outputs)


def _deliver(builder: Builder, node: Node, order: Order) -> Value:
    """Have the steps write a result straight to its tensor if they can, and otherwise copy it there."""
    value, strides = builder.values[node], strides_in(order, node.shape)
    is_whole = value.buffer.bytes == product(node.shape) * node.dtype.itemsize and value.offset == 0
    if value.buffer.place == ARENA and is_whole and value.has_strides(strides):
        return value._replace(strides=strides)
    builder.node = Node("output", (), node.dtype, node.shape, backend="simd")
    return builder.copy(value, builder.temporary(node.shape, order, node.dtype))
