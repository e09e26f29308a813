"""Makes a graph in bfloat16 or float16 compute in float32.

Its inputs, outputs, caches, embedding tables and the weights of linear layers stay narrow. Results in between
are not rounded, so they are closer to the float32 model's than PyTorch's are.
"""

from collections import Counter
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from dnnl_ops.inference import ir
from dnnl_ops.inference.constants import Computed, Constant
from dnnl_ops.inference.ir import Graph, Node


def widen(graph: Graph) -> None:
    nodes = graph.nodes()
    graph.widened = ir.NARROW & {node.dtype for node in nodes}
    if not graph.widened:
        return
    new: dict[Node, Node] = {}

    @cache
    def wide(node: Node) -> Node:
        """In float32, if it was narrow."""
        if node.dtype not in ir.NARROW:
            return new[node]
        if node.op == "constant":
            return ir.constant(Computed(Tensor.float, node["value"]), node.shape, torch.float32)
        if node.op == "scalar" and isinstance(node["value"], float):
            return ir.scalar(
                torch.tensor(node["value"], dtype=node.dtype, device="cpu").item(), torch.float32
            )
        return ir.cast(new[node], torch.float32)

    @cache
    def narrow(node: Node) -> Node:
        """In its own dtype."""
        return node if node.dtype in ir.NARROW and _is_stored(node) else ir.cast(new[node], node.dtype)

    def rounded(node: Node) -> Node:
        is_exact = node.dtype not in ir.NARROW or _is_stored(node) or node.op == "scalar"
        return wide(node) if is_exact else ir.cast(narrow(node), torch.float32)

    def operand(node: Node) -> Node:
        """Arithmetic takes a Python number whole."""
        return replace(node, dtype=torch.float32) if node.op == "scalar" else wide(node)

    for node in nodes:
        if not node.inputs:
            new[node] = node
        elif _stays_narrow(node):
            new[node] = node.with_operands(narrow)
        elif node.op in ir.LOGIC or (node.op == "cast" and _shows_rounding(node)):
            new[node] = _in_float32(node.with_operands(rounded))
        else:
            is_arithmetic = node.dtype in ir.NARROW and (node.op in ir.ARITHMETIC or node.op == "pow")
            new[node] = _in_float32(node.with_operands(operand if is_arithmetic else wide))
    graph.outputs = [ir.cast(new[node], node.dtype) for node in graph.outputs]


def _base(node: Node) -> Node:
    return _base(node.inputs[0]) if node.op in ir.VIEWS else node


def _is_stored(node: Node) -> bool:
    return _base(node).op in ("input", "constant")


def _stays_narrow(node: Node) -> bool:
    """A cache that grows, or a lookup in a table."""
    if node.op == "cat":
        return any(input["is_cache"] for input in node.inputs)
    return node.op == "gather" and _is_stored(node.inputs[0])


def _shows_rounding(cast: Node) -> bool:
    """A cast to whole numbers, or the way back of a round trip that the model spells out."""
    return not cast.dtype.is_floating_point or _base(cast.inputs[0]).op == "cast"


def _in_float32(node: Node) -> Node:
    if node.op == "cast":
        return ir.cast(node.inputs[0], torch.float32 if node.dtype in ir.NARROW else node.dtype)
    if node.dtype not in ir.NARROW:
        return node
    constants = {name: value for name, value in node.attributes.items() if isinstance(value, Constant)}
    if node.op == "affine":  # Its constants were folded in float64.
        constants = {}
    if node.op == "linear":
        del constants["weight"]
    widened = {name: Computed(Tensor.float, value) for name, value in constants.items()}
    stored = {"stored": node.dtype} if node.op in ("linear", "convolution") else {}
    return replace(node.having(**widened, **stored), dtype=torch.float32)


def attend_to_narrow_caches(graph: Graph) -> None:
    """Attention reads them as they are, which saves converting all that came before for each token."""

    def uncast(node: Node) -> Node:
        if node.op not in ir.VIEWS:
            return node.inputs[0] if node.op == "cast" else node
        source = uncast(node.inputs[0])
        return replace(node.having([source]), dtype=source.dtype)

    def rule(node: Node, uses: Counter[Node]) -> Node | None:
        if node.op != "attention" or node.inputs[1].dtype in ir.NARROW:
            return None
        key, value = map(uncast, node.inputs[1:])
        return node.having([node.inputs[0], key, value]) if key.dtype is value.dtype in ir.NARROW else None

    graph.rewrite(rule)
