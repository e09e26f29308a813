"""Finds attention that is written out, and takes masks apart so that none is as large as the scores."""

import math
from collections import Counter
from typing import Any

import torch

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Graph, Node
from dnnl_ops.inference.ops.attention import attention
from dnnl_ops.inference.ops.views import transpose
from dnnl_ops.native.norm import Norm


def _number(node: Node) -> float | None:
    return node["value"] if node.op == "scalar" and isinstance(node["value"], float) else None


def fuse_attention(graph: Graph) -> None:
    graph.rewrite(_written_out)


def _written_out(node: Node, uses: Counter[Node]) -> Node | None:
    if node.op != "matmul":
        return None
    shares, value = node.inputs
    if shares["kind"] not in (Norm.SOFTMAX, Norm.SAFE_SOFTMAX) or shares.op != "row_norm" or uses[shares] > 1:
        return None
    mask: dict[str, Any] = {"addends": (), "empty_is_zero": shares["kind"] is Norm.SAFE_SOFTMAX}
    scores, scale = shares.inputs[0], 1.0
    # From the softmax backwards: additions, then at most one masked fill, and then scaling.
    while scores.op != "matmul":
        if uses[scores] > 1 or scores.shape != shares.shape:
            return None
        numbers = [_number(input) for input in scores.inputs]
        is_unscaled = scale == 1
        if scores.op == "add" and is_unscaled and len(mask["addends"]) < 2:
            inner, addend = sorted(scores.inputs, key=lambda input: not _holds_product(input))
            if "fill" not in mask or mask["fill_replaces"]:
                scores, mask["addends"] = inner, (addend, *mask["addends"])
                continue
        elif scores.op == "where" and is_unscaled and "fill" not in mask and not mask["addends"]:
            condition, kept, fill = *scores.inputs[:2], numbers[2]
            if fill is None:
                condition, kept, fill = ir.elementwise("not", condition), scores.inputs[2], numbers[1]
            if fill is not None:
                scores, mask = kept, mask | {"conditions": (condition,), "fill": fill, "fill_replaces": True}
                continue
        elif scores.op in ("mul", "div") and (factor := numbers[1] or (scores.op == "mul" and numbers[0])):
            scores, scale = (
                scores.inputs[not numbers[1]],
                scale * factor if scores.op == "mul" else scale / factor,
            )
            continue
        return None
    query, keys = scores.inputs
    if uses[scores] > 1 or scores.shape != shares.shape:
        return None
    if not query.shape[:-2] == keys.shape[:-2] == node.shape[:-2] == shares.shape[:-2]:
        return None
    fused = attention(query, transpose(None, keys, -2), value, scale, **mask)
    if fused is not None:
        (fused if fused.op == "attention" else fused.inputs[0]).label = "attention"
    return fused


def _holds_product(node: Node, depth: int = 4) -> bool:
    is_passage = depth > 0 and node.op in ("add", "mul", "div", "where")
    return node.op == "matmul" or (
        is_passage and any(_holds_product(input, depth - 1) for input in node.inputs)
    )


def split_masks(graph: Graph) -> None:
    done: set[Node] = set()

    def rule(node: Node, uses: Counter[Node]) -> Node | None:
        if node.op != "attention" or node in done:
            return None
        done.add(split := _split_conditions(_split_addends(_share_heads(node))))
        return split

    graph.rewrite(rule)


def _share_heads(node: Node) -> Node:
    """Grouped heads are read from their one copy."""
    shared = []
    for repeated in node.inputs[1:]:
        expanded = repeated.inputs[0] if repeated.op == "reshape" else repeated
        if expanded.op != "expand" or expanded.rank != 5:
            return node
        batch, heads, _, *rest = expanded.shape
        if (
            expanded.inputs[0].shape != (batch, heads, 1, *rest)
            or repeated.shape[::2] != (batch, rest[0])
            or repeated.shape[3] != rest[1]
        ):
            return node
        shared.append(ir.reshape(expanded.inputs[0], (batch, heads, *rest)))
    return node.having([node.inputs[0], *shared]) if shared[0].shape[1] == shared[1].shape[1] else node


def _bare(term: Node) -> Node:
    """Without the views that broadcasting would do anyway."""
    while term.op in ("expand", "reshape"):
        source = term.inputs[0]
        if term.op == "reshape" and term.shape != (1,) * (term.rank - source.rank) + source.shape:
            break
        term = source
    return term


def _is_square(term: Node) -> bool:
    return term.rank > 1 and 1 not in term.shape[-2:]


def _split_addends(node: Node) -> Node:
    """A term that is either zero or a large negative number becomes a condition."""
    addends: list[Node] = []
    waiting = [_bare(term) for term in node["addends"]]
    while waiting:
        term = waiting.pop(0)
        numbers = [_number(input) for input in term.inputs[1:]] if term.op == "where" else []
        if term.op == "add" and _is_square(term) and len(addends) + len(waiting) < 1:
            waiting += map(_bare, term.inputs)
        elif _number(term) == 0:
            continue
        elif 0 in numbers and None not in numbers and not node["conditions"] and not node["causal"]:
            condition = term.inputs[0] if numbers[0] == 0 else ir.elementwise("not", term.inputs[0])
            node = node.having(conditions=(condition,), fill=sum(numbers), fill_replaces=False)
        else:
            addends.append(term)
    return node.having(addends=tuple(addends))


def _split_conditions(node: Node) -> Node:
    comparisons: list[tuple[Any, ...]] = []
    conditions, waiting = [], list(node["conditions"])
    while waiting:
        term = _bare(waiting.pop())
        negated = _bare(term.inputs[0]) if term.op == "not" else term
        if term.op == "and":
            waiting += term.inputs
        elif term.op == "not" and negated.op in ("or", "not"):
            waiting += [x if negated.op == "not" else ir.elementwise("not", x) for x in negated.inputs]
        elif term.op == "scalar" and term["value"]:
            continue
        elif (
            negated.op in ("le", "lt")
            and negated.inputs[0].dtype is torch.int64
            and _is_square(term)
            and len(comparisons) < 2
        ):
            is_strict = (negated.op == "lt") == (negated is term)
            comparisons.append((*negated.inputs[:: 1 if negated is term else -1], -is_strict))
        else:
            conditions.append(term)
    conditions.sort(key=_is_square, reverse=True)
    while len(conditions) > 2:
        conditions.append(ir.elementwise("and", conditions.pop(), conditions.pop()))
    fill = node["fill"] if conditions or comparisons else -math.inf
    return node.having(conditions=tuple(conditions), comparisons=tuple(comparisons), fill=fill)
