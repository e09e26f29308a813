"""Convolutions of every kind, with what comes before and after them fused in."""

from typing import Any

import torch
from torch import Tensor

from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.runtime.arena import allocate
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.packing import require_finite
from dnnl_ops.inference.runtime.values import Value, innermost
from dnnl_ops.native import convolution as native
from dnnl_ops.native.elementwise import IDENTITY


def _pack(weight: Tensor, groups: int, transposed: bool) -> native.Weights:
    return (native.pack_transposed if transposed else native.pack)(require_finite(weight), groups, allocate)


def _vectors(channels: int, scale: Tensor | None, shift: Tensor | None) -> list[Tensor]:
    given = torch.as_tensor(1 if scale is None else scale), torch.as_tensor(0 if shift is None else shift)
    return [native.padded(require_finite(vector.float()).expand(channels)) for vector in given]


def _convolution(builder: Builder, node: Node) -> Value:
    source, pitch = builder.pixels(builder[node.inputs[0]], 1)
    residual: Value | None = None
    residual_pitch: Any = 0
    if node["residual"]:
        residual, residual_pitch = builder.pixels(builder.fitted(builder[node["residual"]], node.shape), 1)
    prologue: Any = native.Prologue()
    if node["prologue"]:
        scale, shift, floor = node["prologue"]
        prologue = builder.packed(_vectors, source.shape[1], scale, shift), floor
    target = builder.result(innermost(1, node.rank))
    geometry = (node[name] for name in ("kernel", "stride", "padding", "dilation"))
    axes = list(map(native.Axis, source.shape[2:], node.shape[2:], *geometry))
    problem: Any = (
        (source.shape[0], pitch, target.pitch(1), [native.Axis()] * (3 - len(axes)), axes),
        builder.packed(_pack, node["weight"], node["groups"], node["transposed"]),
        builder.packed(_vectors, node.shape[1], node["scale"], node["shift"]),
        (residual_pitch, bool(node["residual_last"]), node["activation"] or IDENTITY),
        prologue,
    )
    entry, kernel = (
        (native.TRANSPOSED, "transposed") if node["transposed"] else (native.CONVOLUTION, native.kernel_name)
    )
    builder.add(entry, problem, source, target, residual, kernel=kernel)
    return target


LOWERINGS = {"convolution": _convolution}
