"""Convolutions of every kind, with what comes before and after them fused in."""

from typing import Any

import torch
from torch import Tensor

from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.runtime.arena import allocate
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.packing import require_finite
from dnnl_ops.inference.runtime.values import Value, innermost
from dnnl_ops.inference.sizes import Shape, Size
from dnnl_ops.native import convolution as native
from dnnl_ops.native.elementwise import IDENTITY


def _pack(weight: Tensor, groups: int, transposed: bool) -> native.Weights:
    return (native.pack_transposed if transposed else native.pack)(require_finite(weight), groups, allocate)


def vectors(channels: int, scale: Tensor | None, shift: Tensor | None) -> list[Tensor]:
    given = torch.as_tensor(1 if scale is None else scale), torch.as_tensor(0 if shift is None else shift)
    return [native.padded(require_finite(vector.float()).expand(channels)) for vector in given]


def axes_of(node: Node, source: Shape) -> list[native.Axis]:
    geometry = (node[name] for name in ("kernel", "stride", "padding", "dilation"))
    return list(map(native.Axis, source[2:], node.shape[2:], *geometry))


def residual_of(builder: Builder, node: Node) -> tuple[Value | None, Size]:
    """With its pitch."""
    return (
        builder.pixels(builder.fitted(builder[node["residual"]], node.shape), 1)
        if node["residual"]
        else (None, 0)
    )


def epilogue_of(builder: Builder, node: Node, residual_pitch: Size) -> Any:
    affine = builder.packed(vectors, node.shape[1], node["scale"], node["shift"])
    return affine, residual_pitch, bool(node["residual_last"]), node["activation"] or IDENTITY


def _problem(builder: Builder, node: Node, source: Shape, pitches: tuple[Size, Size, Size]) -> Any:
    """The pitches are those of the source, the target and the residual."""
    prologue: Any = native.Prologue()
    if node["prologue"]:
        scale, shift, floor = node["prologue"]
        prologue = builder.packed(vectors, source[1], scale, shift), floor
    axes = [native.Axis()] * (5 - node.rank), axes_of(node, source)
    weights = builder.packed(_pack, node["weight"], node["groups"], node["transposed"])
    return source[0], pitches[:2], axes, weights, epilogue_of(builder, node, pitches[2]), prologue


def _convolution(builder: Builder, node: Node) -> Value:
    source, pitch = builder.pixels(builder[node.inputs[0]], 1)
    residual, residual_pitch = residual_of(builder, node)
    target = builder.result(innermost(1, node.rank))
    shape, pitches = source.shape, (pitch, target.pitch(1), residual_pitch)
    if node.op == "block":
        problems = []
        for layer in node["layers"]:
            problems.append(_problem(builder, layer, shape, pitches) if layer else native.ABSENT)
            shape = layer.shape if layer else shape
        builder.add(native.BLOCK, problems, source, target, residual)
    elif node["transposed"]:
        builder.add(
            native.TRANSPOSED,
            _problem(builder, node, shape, pitches),
            source,
            target,
            residual,
            kernel="transposed",
        )
    else:
        builder.add(
            native.CONVOLUTION,
            _problem(builder, node, shape, pitches),
            source,
            target,
            residual,
            kernel=native.kernel_name,
        )
    return target


LOWERINGS = {"convolution": _convolution, "block": _convolution}
