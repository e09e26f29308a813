"""Linear layers, and products of two activations."""

from dnnl_ops.inference import formats
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.values import Value
from dnnl_ops.inference.sizes import Size, product
from dnnl_ops.native import matmul as native
from dnnl_ops.native.elementwise import IDENTITY


def live_rows(builder: Builder, live: Node | None) -> Value | None:
    return None if live is None else builder.dense(builder[live], tuple(range(live.rank)))


def _rows(builder: Builder, operand: Node | None) -> tuple[Value | None, Size]:
    if operand is None:
        return None, 0
    return builder.pixels(builder.fitted(builder[operand], builder.node.shape), operand.rank - 1)


def _packed(builder: Builder, node: Node) -> native.Weights:
    layers = node["weight"], node["bias"], *(node["up"] or ())
    if not node["format"]:
        return builder.packed(native.pack, *layers)
    is_lossless = node["format"] is node["formats"][-1]
    return builder.packed(formats.pack_linear, node["format"], is_lossless, node["norm"], *layers)


def _linear(builder: Builder, node: Node) -> Value:
    last = node.rank - 1
    source, pitch = builder.pixels(builder[node.inputs[0]], last)
    (gate, gate_pitch), (residual, residual_pitch) = (
        _rows(builder, node["gate"]),
        _rows(builder, node["residual"]),
    )
    live, target = live_rows(builder, node["live"]), builder.result(range(node.rank))
    weights = _packed(builder, node)
    sizes = product(node.shape[:-1]), pitch, target.pitch(last), gate_pitch, residual_pitch
    builder.add(
        native.LINEAR,
        (sizes, node["activation"] or IDENTITY, weights),
        source,
        target,
        gate,
        residual,
        live,
        kernel=f"linear in {weights.format.label}" if weights.format else "",
    )
    return target


def _matmul(builder: Builder, node: Node) -> Value:
    batch = node.shape[:-2]
    folded = (product(batch[:-1]), product(batch[-1:]))
    factors = [builder.fitted(builder[input], (*batch, *input.shape[-2:])) for input in node.inputs]
    left, right = (builder.reshaped(x, (*folded, *x.shape[-2:])) for x in factors)
    builder.require(left.shape[3], "==", right.shape[2])
    result = builder.result(range(node.rank))
    target = builder.reshaped(result, (*folded, *node.shape[-2:]))
    builder.add(
        native.BMM,
        (target.shape, left.shape[3], left.strides, right.strides, target.strides[:3]),
        left,
        right,
        target,
        None,
    )
    return result


LOWERINGS = {"linear": _linear, "matmul": _matmul}
