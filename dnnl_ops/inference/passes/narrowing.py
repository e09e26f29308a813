"""Where a graph takes one token of a sequence, the layers before compute only that token."""

from collections import Counter
from dataclasses import replace
from typing import Any

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Graph, Node
from dnnl_ops.inference.passes.rows import sources

_Row = tuple[int, Any]  # a dimension, and a position in it


def narrow_to_used_rows(graph: Graph) -> None:
    nodes, wanted = graph.nodes(), _wanted_rows(graph)
    narrowed: dict[Node, Node] = {}

    def narrow(node: Node, dim: int, start: Any) -> Node:
        operands = sources(node, dim) or ()
        rows = (x if own is None else narrowed.get(x) or ir.narrow(x, own, start, 1) for x, own in operands)
        return replace(node.with_operands(lambda _: next(rows)), shape=ir.resized(node.shape, dim, 1))

    for node in nodes:
        if row := wanted[node]:
            narrowed[node] = narrow(node, *row)
        elif node.op == "slice" and node.inputs[0] in narrowed:
            node.inputs, node.attributes = (narrowed[node.inputs[0]],), node.attributes | {"start": 0}

    def drop_whole_slices(node: Node, uses: Counter[Node]) -> Node | None:
        return node.inputs[0] if node.op == "slice" and node.shape == node.inputs[0].shape else None

    graph.rewrite(drop_whole_slices)


def _wanted_rows(graph: Graph) -> dict[Node, _Row | None]:
    """The one row that all of a node's users need, if the node can compute that alone."""
    wanted: dict[Node, _Row | None] = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes()):
        row = wanted[node]
        found = sources(node, row[0]) if row and not node["causal"] else None
        requests: list[tuple[Node, _Row | None]]
        if row and found:
            requests = [(operand, None if dim is None else (dim, row[1])) for operand, dim in found]
        elif node.op == "slice" and node.shape[node["dim"]] == 1:
            wanted[node], requests = None, [(node.inputs[0], (node["dim"], node["start"]))]
        else:
            wanted[node], requests = None, [(operand, None) for operand in node.operands]
        for operand, request in requests:
            wanted[operand] = request if wanted.get(operand, request) == request else None
    return wanted
