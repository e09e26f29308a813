"""Norms, softmax and reductions."""

from dnnl_ops.inference.backends.simd.elementwise import combine
from dnnl_ops.inference.backends.simd.matmul import live_rows
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.values import Value, innermost
from dnnl_ops.inference.sizes import product
from dnnl_ops.native import norm as native
from dnnl_ops.native.elementwise import TYPES, Operation


def _row_norm(builder: Builder, node: Node) -> Value:
    last = node.rank - 1
    source, pitch = builder.pixels(builder[node.inputs[0]], last)
    live, target = live_rows(builder, node["live"]), builder.result(range(node.rank))
    sizes = product(node.shape[:-1]), node.shape[-1], pitch, target.pitch(last)
    problem = (
        node["kind"],
        sizes,
        builder.vector(node["weight"]),
        builder.vector(node["bias"]),
        node["epsilon"] or 0.0,
    )
    builder.add(native.ROW_NORM, problem, source, target, live, kernel=node["kind"].name.lower())
    return target


def _group_norm(builder: Builder, node: Node) -> Value:
    source, pitch = builder.pixels(builder[node.inputs[0]], 1)
    batch, channels, *sides = node.shape
    builder.require(product(sides) * channels, ">=", node["groups"] + 1)  # Else PyTorch raises.
    order = innermost(1, node.rank)
    moments = builder.temporary((3 * batch, channels, *[1] * len(sides)), order)
    sizes = batch, product(sides), channels, node["groups"], pitch
    builder.add(
        native.MOMENTS,
        (sizes, builder.vector(node["weight"]), builder.vector(node["bias"]), node["epsilon"]),
        source,
        moments,
    )
    scales = moments.narrow(0, 0, batch)
    return combine(builder, Operation.NORMALIZE, source, scales, builder.result(order), batch * channels)


def _reduce(builder: Builder, node: Node) -> Value:
    """The reduced dimensions must be neighbours in memory.

    They are 1 long in the result, but for a cumsum.
    """
    source, dims = builder[node.inputs[0]], node["dims"]
    order = [dim for dim in source.order if dim not in dims]
    at = next(
        (place for place, dim in enumerate(source.order) if dim in dims and source.shape[dim] != 1),
        len(order),
    )
    at = sum(dim not in dims for dim in source.order[:at])
    groups = order[:at], [dim for dim in source.order if dim in dims], order[at:]
    order = [dim for group in groups for dim in group]

    def folded(value: Value) -> Value:
        return builder.reshaped(
            value.permute(order), tuple(product(value.shape[d] for d in group) for group in groups)
        )

    source, result = folded(source), builder.temporary(node.shape, order, node.dtype)
    target = folded(result)
    problem = node["kind"], TYPES[source.dtype], source.shape, source.strides, target.strides
    builder.add(native.REDUCE, problem, source, target, kernel=node["kind"].name.lower())
    return result


LOWERINGS = {"row_norm": _row_norm, "group_norm": _group_norm, "reduce": _reduce, "cumsum": _reduce}
