"""The backend of oneDNN's primitives. It takes the convolutions that it runs faster than our kernels do."""

from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from dnnl_ops import forks
from dnnl_ops.inference.backends.simd.convolution import axes_of, epilogue_of, residual_of, vectors
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.runtime.builder import THREADS, Builder
from dnnl_ops.inference.runtime.packing import require_finite
from dnnl_ops.inference.runtime.values import Value, innermost
from dnnl_ops.inference.sizes import is_static, product
from dnnl_ops.native import Declined, libdnnl, onednn
from dnnl_ops.native.convolution import EPILOGUE, Axis


def refusal(node: Node) -> str:
    if node.op != "convolution" or {node.dtype, node.inputs[0].dtype} != {torch.float32}:
        return "it runs only convolutions in float32"
    axes = axes_of(node, node.inputs[0].shape)
    after = [onednn.padding_after(axis, node["transposed"]) for axis in axes]
    if 0 in (*node.shape, *node.inputs[0].shape) or not is_static(after) or not _is_faster(node, after):
        return "our kernels are faster"
    if torch.are_deterministic_algorithms_enabled() or forks.team_is_lost:
        return "oneDNN's kernels depend on the threads"
    try:
        onednn.require_ordinary(axes, node["transposed"])
        libdnnl.library()
    except Declined as why:
        return str(why)
    return ""


def _is_faster(node: Node, padding_after: list[int]) -> bool:
    """With few channels in a group, oneDNN has only a slow product of unfolded windows."""
    groups, kernel, stride = node["groups"], node["kernel"], node["stride"]
    inputs, outputs = (x.shape[1] // groups if type(x.shape[1]) is int else 0 for x in (*node.inputs, node))
    if inputs < 8 or (groups > 1 and outputs < 8):
        return False
    if node["transposed"]:
        # Its fast kernel needs an output of whole strides.
        sizes = zip(kernel, node["padding"], padding_after, stride, strict=True)
        is_even = not any((size - before - after) % step for size, before, after, step in sizes)
        is_thin = outputs < 32 or max(stride) == 1
        return kernel != stride and (outputs <= 4 or (is_thin and is_even and max(stride) <= 4))
    # It skips the taps that lie in padding, and reads windows in place.
    is_large = prod(kernel) >= 25 and outputs <= (8 if kernel[-1] == 3 else 16)
    is_dilated = any(size > 1 and step > 1 for size, step in zip(kernel, node["dilation"], strict=True))
    return node.rank > 3 and (is_dilated or is_large)


def lower(builder: Builder, node: Node) -> Value:
    """oneDNN's own activations turn NaN into a number, so a step of ours applies them."""
    order, channels = innermost(1, node.rank), node.shape[1]
    source = builder.dense(builder[node.inputs[0]], order)
    has_epilogue = any(node[name] for name in ("scale", "residual", "activation", "part"))
    has_epilogue |= bool(node["transposed"] and node["shift"])
    weights = builder.packed(_pack, node["weight"], node["groups"], node["transposed"])
    has_bias = node["shift"] and not has_epilogue
    bias = builder.packed(vectors, channels, None, node["shift"])[1] if has_bias else None
    axes = tuple(map(tuple, axes_of(node, source.shape)))
    call, scratch_bytes = builder.later(partial(_call, weights, bias), (source.shape[0], axes, THREADS), 2)

    residual, residual_pitch = residual_of(builder, node)
    target = builder.result(order)
    sums = target if target.pitch(1) == channels else builder.temporary(node.shape, order)
    kernel = "deconvolution" if node["transposed"] else "convolution"
    scratch = builder.temporary((scratch_bytes,), (0,), torch.uint8)
    builder.add(onednn.ONEDNN, call, source, sums, scratch, kernel=kernel)
    if not has_epilogue:
        return sums
    pixels = product((node.shape[0], *node.shape[2:]))
    problem = pixels, channels, target.pitch(1), epilogue_of(builder, node, residual_pitch)
    builder.add(EPILOGUE, problem, sums, target, residual, kernel=kernel)
    return target


def _pack(weight: Tensor, groups: int, transposed: bool) -> onednn.Weights:
    return onednn.Weights(require_finite(weight), groups, transposed)


def _call(
    weights: onednn.Weights, bias: Tensor | None, batch: int, axes: Any, _threads: int
) -> tuple[Any, ...]:
    call = onednn.convolution(batch, [Axis(*axis) for axis in axes], weights, bias)
    return call.address, call.scratch_bytes, call
