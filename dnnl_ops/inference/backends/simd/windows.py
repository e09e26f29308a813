"""Convolutions in int8 and bfloat16."""

from torch import Tensor

from dnnl_ops.inference import formats
from dnnl_ops.inference.backends.simd.convolution import axes_of, residual_of
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.packing import require_finite
from dnnl_ops.inference.runtime.values import Value, innermost
from dnnl_ops.native import matmul as native
from dnnl_ops.native.convolution import Axis
from dnnl_ops.native.elementwise import IDENTITY
from dnnl_ops.native.matmul import Format


def _pack(
    format: Format, weight: Tensor, scale: Tensor | float | None, shift: Tensor | None
) -> native.Weights:
    weight = formats.scaled(weight, scale)
    factors = formats.balance([formats.taps_of(weight)], ()) if format is Format.INT8 else None
    bias = None if shift is None else shift.expand(len(weight))
    return native.pack_windows(require_finite(weight), bias, format, factors)


def lower(builder: Builder, node: Node) -> Value:
    source, pitch = builder.pixels(builder[node.inputs[0]], 1)
    residual, residual_pitch = residual_of(builder, node)
    target = builder.result(innermost(1, node.rank))
    axes = axes_of(node, source.shape)
    problem = (
        (source.shape[:2], pitch, target.pitch(1), residual_pitch, bool(node["residual_last"])),
        ([Axis()] * (3 - len(axes)), axes, node["activation"] or IDENTITY),
        builder.packed(_pack, node["format"], node["weight"], node["scale"], node["shift"]),
    )
    builder.add(
        native.WINDOWS, problem, source, target, residual, kernel=f"windows in {node['format'].label}"
    )
    return target
