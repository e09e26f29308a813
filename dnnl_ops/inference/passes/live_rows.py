"""Leaves out the rows of a padded batch that reach no output.

Attention does not read a padded key. So if a graph ends by taking one token, or by a sum under a mask, most
rows of padding are dead in every layer. A row is live if any of these readers needs it.
"""

import math
from collections import defaultdict
from functools import reduce

import torch

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Graph, Node
from dnnl_ops.inference.passes.rows import sources
from dnnl_ops.inference.sizes import Shape
from dnnl_ops.native.norm import Reducer

_NEGLIGIBLE = -1e30  # A score with this added has no weight beside one without.


def skip_dead_rows(graph: Graph) -> None:
    # For each node whose users can do without dead rows, the dimension of its tokens. Its first is the batch.
    sparse: dict[Node, int | None] = dict.fromkeys(graph.outputs)
    needs: dict[Shape, dict[object, Node]] = defaultdict(
        dict
    )  # for [batch, length], the masks of those readers
    padded: dict[Node, Shape] = {}
    nodes = graph.nodes()
    for node in reversed(nodes):
        dim = sparse[node]
        found = None if dim is None or not node.dtype.is_floating_point else sources(node, dim)
        if found is None or dim is None or _mixes_samples(node):
            sparse[node], found = None, [(operand, None) for operand in node.operands]
        if node.op == "attention" and (padding := _padding(node)):
            rows = padded[node] = node.inputs[1].shape[0], node.inputs[1].shape[2]
            needs[rows].setdefault((padding, node["fill"]), _seen_keys(padding, rows, node["fill"]))
            found[1:3] = [(node.inputs[1], 2), (node.inputs[2], 2)]
            found[3:] = [(operand, None) for operand, _ in found[3:]]
        elif sparse[node] is None and (reader := _reader(node)):
            source, mask = reader
            needs[source.shape[:2]][node], found = (
                mask,
                [(x, 1 if x is source else None) for x in node.operands],
            )
        for operand, own in found:
            is_aligned = operand.rank == node.rank or node.op == "reshape"  # Broadcasting adds dimensions.
            is_batched = own and is_aligned and operand.shape[0] == node.shape[0]
            sparse[operand] = own if is_batched and sparse.get(operand, own) == own else None
    lives = {rows: ir.expand(reduce(_either, needs[rows].values()), rows) for rows in set(padded.values())}
    masks = set(Graph([], list(lives.values())).nodes())
    if any(
        sparse.get(node) or node in padded for node in masks
    ):  # A mask is computed from the rows themselves.
        return
    for node in nodes:
        dim = sparse[node]
        live = lives.get((node.shape[0], node.shape[dim])) if dim else None
        if live and (node.op == "attention" or (node.op in ("linear", "row_norm") and node.rank == 3)):
            node.attributes["live"] = live
    for node in padded:
        if any(sparse[input] for input in node.inputs[1:]):
            node.attributes["live_keys"] = lives[padded[node]]


def _mixes_samples(node: Node) -> bool:
    return node.op == "slice" and node["dim"] == 0 or node.op == "permute" and node["order"][0] != 0  # noqa: RUF021


def _either(first: Node, second: Node) -> Node:
    return ir.elementwise("or", first, second)


def _padding(node: Node) -> Node | None:
    """The condition that hides some keys of each sample from all its queries."""
    is_alone = len(node["conditions"]) == 1 and not (node["comparisons"] or node["causal"] or node["addends"])
    if node["fill"] != -math.inf and not (is_alone and node["fill"] < _NEGLIGIBLE):
        return None
    batch, _, length, _ = node.inputs[1].shape
    return next((term for term in node["conditions"] if term.shape == (batch, 1, 1, length)), None)


def _seen_keys(padding: Node, rows: Shape, fill: float) -> Node:
    """With a finite fill, a sample that has no token averages all its keys."""
    keys = ir.reshape(padding, rows)
    if fill == -math.inf:
        return keys
    return _either(
        keys, ir.elementwise("not", ir.make("reduce", [keys], (rows[0], 1), kind=Reducer.ANY, dims=(1,)))
    )


def _reader(node: Node) -> tuple[Node, Node] | None:
    """If a node needs only some tokens of a [batch, length, width] operand: that operand, and which."""
    if node.op == "slice" and node.rank == 3 and node["dim"] == 1 and node.shape[1] == 1:
        source = node.inputs[0]
        positions = ir.make("iota", (), source.shape[1:2], torch.int64, start=0, step=1)
        return source, ir.elementwise("eq", positions, ir.scalar(node["start"], torch.int64))
    if node.op == "mul" and node.rank == 3:
        for source, weights in (node.inputs, node.inputs[::-1]):
            # A norm leaves zeros in its dead rows, and so does this product.
            if (
                source.op == "row_norm"
                and source.shape == node.shape
                and weights.shape == (*node.shape[:2], 1)
            ):
                return source, ir.cast(ir.reshape(weights, node.shape[:2]), torch.bool)
    return None
