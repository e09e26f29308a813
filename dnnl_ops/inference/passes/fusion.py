"""Merges a result that has one use with its user, if either can do the other's work."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.inference import ir
from dnnl_ops.inference.constants import Computed, Constant
from dnnl_ops.inference.ir import Graph, Node
from dnnl_ops.inference.ops.table import constant_of, is_constant
from dnnl_ops.inference.runtime.packing import require_finite
from dnnl_ops.native.elementwise import IDENTITY, RELU
from dnnl_ops.native.norm import Norm

_TAKE_ACTIVATIONS = ir.ARITHMETIC | {"convolution", "linear", "affine", "group_norm"}


def fuse(graph: Graph) -> None:
    def rule(node: Node, uses: Counter[Node]) -> Node | None:
        if not node.dtype.is_floating_point:
            return None
        if node.op == "reshape" and uses[node.inputs[0]] == 1:
            return _unflattened(node)
        # The later of two layers takes their sum, as the other's result is there by then.
        for before in node.inputs[::-1] if node.op == "add" else node.inputs:
            if uses[before] == 1 and (fused := _epilogue(before, node, uses) or _prologue(before, node)):
                fused.label = "+".join(dict.fromkeys(filter(None, (before.label, node.label))))
                return fused
        return None

    graph.rewrite(rule)


def _unflattened(node: Node) -> Node | None:
    """A linear layer on flattened rows is one on the rows as they were."""
    linear = node.inputs[0]
    if linear.op != "linear" or len(linear.operands) > 1 or node.shape[-1:] != linear.shape[-1:]:
        return None
    wider = linear.having([ir.reshape(linear.inputs[0], (*node.shape[:-1], linear.inputs[0].shape[-1]))])
    wider.shape = node.shape
    return wider


def _epilogue(before: Node, node: Node, uses: Counter[Node]) -> Node | None:
    if before.shape != node.shape:
        return None
    if node.op == "activation":
        is_open = not (before["activation"] or before["up"] or before["gate"])
        is_open &= before.op in _TAKE_ACTIVATIONS and not (before.op == "linear" and before["residual"])
        return before.having(activation=node["activation"]) if is_open else None
    if node["activation"] or before["residual"]:
        return None
    if before.op == "row_norm":
        return _norm_weight(before, node)
    if before.op not in ("convolution", "linear"):
        return None
    is_plain = not (before["activation"] or before["up"] or before["gate"])
    if is_plain and (affine := _as_affine(before, node)):
        return _scaled(before, *affine)
    other = node.inputs[node.inputs[0] is before] if len(node.inputs) == 2 else None
    if other is None or other.shape != node.shape:
        return None
    if node.op == "add":
        return before.having(residual=other, residual_last=not is_plain or None)
    if node.op != "mul" or before.op != "linear" or before["up"] or before["gate"]:
        return None
    if other.op != "linear" or uses[other] > 1 or other.operands != before.operands:
        return before.having(gate=other)
    return None if other["activation"] or other["up"] else before.having(up=(other["weight"], other["bias"]))


def _along(dim: int, node: Node, before: Node) -> Constant | None:
    """The other operand of an arithmetic op, if that is a constant which varies only along a dimension."""
    other = node.inputs[node.inputs[0] is before]
    sizes = enumerate(other.shape, node.rank - other.rank)
    if not is_constant(other) or any(size != 1 and at != dim for at, size in sizes):
        return None
    return Computed(_flat, constant_of(other))


def _flat(tensor: Tensor) -> Tensor:
    return tensor.double().flatten()


def _as_affine(before: Node, node: Node) -> tuple[Any, Any] | None:
    """A scale and a shift for each of the layer's channels. Either may be None."""
    dim = 1 if before.op == "convolution" else node.rank - 1
    if node.op == "affine":
        return (node["scale"], node["shift"]) if dim == 1 else None
    commutes = node.op in ("add", "mul") or (node.op in ("sub", "div") and node.inputs[0] is before)
    if not commutes or (value := _along(dim, node, before)) is None:
        return None
    if node.op in ("add", "sub"):
        return None, value if node.op == "add" else Computed(torch.neg, value)
    return value if node.op == "mul" else Computed(torch.reciprocal, value), None


def _scaled(layer: Node, scale: Any, shift: Any) -> Node:
    if layer.op == "convolution":
        return layer.having(
            scale=_times(layer["scale"] or 1, scale), shift=_plus(_times(layer["shift"], scale), shift)
        )
    weight = Computed(_scale_rows, layer["weight"], scale) if scale else layer["weight"]
    bias = _plus(_times(layer["bias"], scale), shift)
    return layer.having(weight=weight, bias=bias and Computed(_vector, bias, layer.shape[-1]))


def _times(value: Any, scale: Any) -> Any:
    return Computed(torch.mul, scale, value) if value and scale else value


def _plus(value: Any, shift: Any) -> Any:
    return Computed(torch.add, value, shift) if value and shift else value or shift


def _scale_rows(weight: Tensor, scale: Tensor) -> Tensor:
    return weight * require_finite(scale.float())[:, None]


def _vector(values: Tensor, length: int) -> Tensor:
    return values.float().expand(length)


def _norm_weight(norm: Node, node: Node) -> Node | None:
    name = {"mul": "weight", "add": "bias"}.get(node.op)
    if name is None or norm["kind"] not in (Norm.LAYER, Norm.RMS) or norm["bias"] or norm[name]:
        return None
    other = node.inputs[node.inputs[0] is norm]
    return (
        norm.having(**{name: other["value"]})
        if other.op == "constant" and other.shape == node.shape[-1:]
        else None
    )


def _prologue(before: Node, node: Node) -> Node | None:
    if node.op != "convolution" or node["transposed"] or node["prologue"]:
        return None
    if before.op == "pad":
        amounts, fill = before["amounts"], before.inputs[1]
        if (
            before["mode"] != "constant"
            or fill.op != "scalar"
            or fill["value"] != 0
            or amounts[:2] != ((0, 0), (0, 0))
        ):
            return None
        if not all(type(amount) is int for pair in amounts for amount in pair):
            return None
        return node.having(
            before.inputs[:1],
            padding=tuple(x + pair[0] for x, pair in zip(node["padding"], amounts[2:], strict=True)),
        )
    is_pointwise = {*node["kernel"], *node["stride"], node["groups"]} == {1} and before.shape[
        2:
    ] == node.shape[2:]
    if (
        before.op == "affine"
        and before["activation"] in (None, RELU)
        and is_pointwise
        and not any(node["padding"])
    ):
        floor = (before["activation"] or IDENTITY).alpha
        return node.having(before.inputs, prologue=(before["scale"], before["shift"], floor))
    return None
