"""Removes what does nothing, computes nothing twice, and keeps masks and positions small."""

from collections import Counter
from collections.abc import Hashable

import torch

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Graph, Node
from dnnl_ops.inference.sizes import Polynomial, Size

_NEGATIONS = {"eq": "ne", "ne": "eq", "lt": "le", "le": "lt"}


def simplify(graph: Graph) -> None:
    seen: dict[Hashable, Node] = {}

    def settle(node: Node) -> Node:
        if node.op == "input" or seen.get(key := _key(node)) is node:
            return node
        if key not in seen:
            simpler = _views(node) or _ranges(node) or _logic(node) or _broadcasts(node)
            seen[key] = node if simpler is None else settle_all(simpler, node.label)
        return seen[key]

    def settle_all(node: Node, label: str) -> Node:
        if node.op == "input" or seen.get(_key(node)) is node:
            return node
        node.label = node.label or label
        return settle(node.with_operands(lambda operand: settle_all(operand, label)))

    def rule(node: Node, uses: Counter[Node]) -> Node:
        return settle(node)

    graph.rewrite(rule)


def _key(node: Node) -> Hashable:
    return (
        node.op,
        node.inputs,
        node.dtype,
        node.shape,
        *node.attributes.items(),
        node.op == "scalar" and repr(node["value"]),
    )


def _views(node: Node) -> Node | None:
    if node.op not in ("reshape", "permute", "slice", "expand"):
        return None
    source = node.inputs[0]
    if source.shape == node.shape and node["order"] in (None, tuple(range(node.rank))):
        return source
    if node.op == source.op == "permute":
        return ir.permute(source.inputs[0], [source["order"][dim] for dim in node["order"]])
    if node.op == source.op and node.op in ("reshape", "expand"):
        return node.having(source.inputs)
    if source.op == "expand" and not source.inputs[0].shape:
        return ir.expand(source.inputs[0], node.shape)
    if node.op == "slice" and source.op == "expand" and _size(source.inputs[0], node["dim"] - node.rank) == 1:
        return ir.expand(source.inputs[0], node.shape)
    return None


def _size(node: Node, dim: int) -> Size:
    """Along a dimension counted from the end, after broadcasting."""
    return node.shape[dim] if -dim <= node.rank else 1


def as_range(node: Node) -> tuple[int, Size] | None:
    """If a node counts up by one along a dimension: which, counted from the end, and its first value."""
    iota = node.inputs[0] if node.op == "reshape" else node
    if iota.op != "iota" or iota["step"] != 1 or iota.shape[0] not in node.shape:
        return None
    return node.shape.index(iota.shape[0]) - node.rank, iota["start"]


def _ranges(node: Node) -> Node | None:
    if node.op == "gather":
        return _identity_lookup(node)
    if node.op not in ("add", "sub", "le") or node.inputs[0].dtype is not torch.int64:
        return None
    first, second = node.inputs
    ranges = as_range(first), as_range(second)
    if node.op == "le":
        margin = ranges[1][1] - first["value"] if first.op == "scalar" and ranges[1] else None
        is_true = isinstance(margin, int) and margin >= 0  # A variable need not be a size, and so positive.
        return ir.expand(ir.scalar(True, torch.bool), node.shape) if is_true else None
    if node.op == "add" and first.op == "scalar":
        first, second, ranges = second, first, ranges[::-1]
    if ranges[0] and second.op == "scalar":
        start = ranges[0][1] + (1 if node.op == "add" else -1) * second["value"]
        return ir.reshape(_iota(first.shape[ranges[0][0]], start), node.shape)
    if (
        node.op == "sub"
        and ranges[0]
        and ranges[1]
        and (ranges[0][0], ranges[1][0]) == (-1, -2)
        and node.rank == 2
    ):
        rows, columns = node.shape
        return ir.make(
            "toeplitz", [_iota(rows + columns - 1, ranges[0][1] - ranges[1][1] - rows + 1)], node.shape
        )
    return None


def _iota(length: Size, start: Size) -> Node:
    return ir.make("iota", (), (length,), torch.int64, start=start, step=1)


def _is_at_least_zero(size: Size) -> bool:
    if not isinstance(size, Polynomial):
        return size >= 0
    return all(count > 0 and all(map(str.isidentifier, atoms)) for atoms, count in size.terms.items())


def _identity_lookup(node: Node) -> Node | None:
    """`x[arange(n)]` takes a slice."""
    source, *indices = node.inputs
    ranges = [as_range(index) for index in indices]
    dims = [found[0] for found in ranges if found and _is_at_least_zero(found[1])]
    if len(dims) < len(indices) or dims != sorted(set(dims)):
        return None
    if any(size != 1 for size in source.shape[len(dims) :][: dims[-1] + 1 or None]):
        return None
    for at, (dim, start) in enumerate(filter(None, ranges)):
        source = ir.narrow(source, at, start, node.shape[dim])
    kept = ir.broadcast(source.shape[len(dims) :], *(index.shape for index in indices))
    return ir.expand(ir.reshape(source, kept), node.shape)


def _logic(node: Node) -> Node | None:
    source = node.inputs[0] if node.inputs else node
    if node.op == "and":
        for one, other in (node.inputs, node.inputs[::-1]):
            if one.op == "scalar" and one["value"]:
                return ir.expand(other, node.shape)
    if node.op == "not" and source.op == "not":
        return source.inputs[0]
    if node.op == "not" and source.op in _NEGATIONS and not source.inputs[0].dtype.is_floating_point:
        return ir.make(_NEGATIONS[source.op], source.inputs[::-1], node.shape, torch.bool)
    if node.op == "cast" and source.op == "cast" and source.inputs[0].dtype is torch.bool:
        return ir.cast(source.inputs[0], node.dtype)
    if node.op in ("mul", "div") and node.inputs[1].op == "scalar" and node.inputs[1]["value"] == 1:
        return source
    return None


def _broadcasts(node: Node) -> Node | None:
    """Work on repeated elements is done once: a view moves behind the ops that use it."""
    if node.op == "gather" and len(node.inputs) == 2:
        table, index = node.inputs
        matrix = index.inputs[0] if index.op == "reshape" else index
        if matrix.op == "toeplitz" and index.shape == (*matrix.shape, 1) and table.shape[1:-1] == (1, 1):
            line = matrix.inputs[0]
            inputs = (
                ir.reshape(table, (table.shape[0], 1, table.shape[-1])),
                ir.reshape(line, (*line.shape, 1)),
            )
            return ir.make(
                "toeplitz",
                [ir.make("gather", inputs, (*line.shape, table.shape[-1]), **node.attributes)],
                node.shape,
            )
    if node.op not in ir.ELEMENTWISE:
        return None
    if any(input.op == "expand" for input in node.inputs):
        return ir.expand(
            _reshaped(node, [x.inputs[0] if x.op == "expand" else x for x in node.inputs]), node.shape
        )
    if {(x.op, x.shape) for x in node.inputs if x.shape} == {("toeplitz", node.shape)}:
        return ir.make(
            "toeplitz", [_reshaped(node, [x.inputs[0] if x.shape else x for x in node.inputs])], node.shape
        )
    return None


def _reshaped(node: Node, inputs: list[Node]) -> Node:
    """The same elementwise op on smaller inputs."""
    smaller = node.having(inputs)
    smaller.shape = ir.broadcast(*(input.shape for input in inputs))
    return smaller
