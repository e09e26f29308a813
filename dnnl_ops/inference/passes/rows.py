"""Which ops treat the positions along a dimension apart from each other.

The passes that leave out rows share this.
"""

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.sizes import product

Sources = list[tuple[Node, int | None]]


def _broadcast(operand: Node, dim: int, rank: int) -> tuple[Node, int | None]:
    own = dim - rank + operand.rank
    return operand, own if own >= 0 and operand.shape[own] != 1 else None


def sources(node: Node, dim: int) -> Sources | None:
    """For each operand, the dimension in which position i is all that position i of `dim` needs.

    That is None for an operand that is needed whole. The answer is None if the op mixes positions.
    """
    first = node.inputs[0] if node.inputs else node
    if node.op in ir.ELEMENTWISE or node.op == "expand" or (node.op == "rotary" and dim < 3):
        return [_broadcast(input, dim, node.rank) for input in node.inputs]
    if node.op in ("linear", "row_norm") and dim < node.rank - 1:
        return [(first, dim)]
    if (node.op == "slice" and dim != node["dim"]) or (node.op == "reduce" and dim not in node["dims"]):
        return [(first, dim)]
    if node.op == "permute":
        return [(first, node["order"][dim])]
    if node.op == "reshape":
        for own, size in enumerate(first.shape):
            if size == node.shape[dim] and product(first.shape[:own]) == product(node.shape[:dim]):
                return [(first, own)]
    if node.op == "attention" and dim == 2:
        return [
            (first, 2),
            *((x, None) for x in node.inputs[1:]),
            *(_broadcast(x, 2, 4) for x in node.operands[3:]),
        ]
    return None
