"""Convolutions, linear layers and matrix products."""

from typing import Any

import torch

from dnnl_ops.inference import ir
from dnnl_ops.inference.constants import Computed
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.ops.elementwise import apply
from dnnl_ops.inference.ops.table import constant_of, reads, require
from dnnl_ops.inference.ops.views import transpose


@reads("convolution")
def _convolution(
    out: Node,
    input: Node,
    weight: Node,
    bias: Node | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Node:
    attributes: dict[str, Any] = {
        "weight": constant_of(weight),
        "shift": constant_of(bias),
        "kernel": weight.shape[2:],
    }
    require(transposed or weight.shape[1] != 1 or weight.shape[0] >= 8, "it is a filter on a few channels")  # type: ignore[operator]
    for name, values in (("stride", stride), ("padding", padding), ("dilation", dilation)):
        require(all(type(value) is int and value < 2**20 for value in (*values, groups)))
        attributes[name] = values * ((input.rank - 2) // len(values))
    return ir.make("convolution", [input], out.shape, groups=groups, transposed=transposed, **attributes)


@reads("linear")
def _linear(out: Node, input: Node, weight: Node, bias: Node | None = None) -> Node:
    require(weight.rank == 2)
    if weight.op != "constant":
        result = _matmul(out, input, transpose(None, weight))
    elif bias is None or (bias.op == "constant" and bias.shape == out.shape[-1:]):
        return ir.make("linear", [input], out.shape, weight=weight["value"], bias=constant_of(bias))
    else:
        result = _linear(out, input, weight)
    return result if bias is None else apply("add", out, out.dtype, result, bias)


@reads("matmul mm bmm")
def _matmul(out: Node, left: Node, right: Node, bias: Node | None = None) -> Node:
    if right.op == "constant" and right.rank == 2:
        return _linear(
            out, left, ir.constant(Computed(torch.t, right["value"]), right.shape[::-1], right.dtype), bias
        )
    require(min(left.rank, right.rank) > 1)
    result = ir.make("matmul", [left, right], out.shape)
    return result if bias is None else apply("add", out, out.dtype, result, bias)


@reads("addmm baddbmm")
def _addmm(out: Node, bias: Node, left: Node, right: Node, beta: Any, alpha: Any) -> Node:
    require(beta in (0, 1))
    if alpha == 1:
        return _matmul(out, left, right, bias if beta else None)
    scaled = apply("mul", out, out.dtype, _matmul(out, left, right), alpha)
    return apply("add", out, out.dtype, scaled, bias) if beta else scaled
