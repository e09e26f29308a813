"""Joins a depthwise layer with the 1x1 layers around it, so that what lies between stays in the cache."""

from collections import Counter
from typing import NamedTuple

import torch

from dnnl_ops.inference.ir import Graph, Node

_LEAST_CHANNELS = 16


class Layers(NamedTuple):
    """A block's convolutions, each without its operands."""

    expand: Node | None
    depthwise: Node
    project: Node | None = None

    def __str__(self) -> str:
        return f"({', '.join(layer.type for layer in self if layer)})"


def fuse_blocks(graph: Graph) -> None:
    def rule(node: Node, uses: Counter[Node]) -> Node | None:
        if not _is_plain(node):
            return None
        before = node.inputs[0]
        if uses[before] > 1 or before["residual"]:
            return None
        if _is_depthwise(node) and _is_pointwise(before):
            layers = Layers(_bare(before), _bare(node))
        elif _is_pointwise(node) and _is_depthwise(before):
            layers = Layers(None, _bare(before), _bare(node))
        elif _is_pointwise(node) and before.op == "block" and not before["layers"].project:
            layers = before["layers"]._replace(project=_bare(node))
        else:
            return None
        attributes = {"layers": layers, "residual": node["residual"]}
        return Node(
            "block", before.inputs, node.dtype, node.shape, attributes, f"{before.label}+{node.label}"
        )

    graph.rewrite(rule)


def _bare(node: Node) -> Node:
    return node.having((), residual=None)


def _is_plain(node: Node) -> bool:
    is_image = node.op == "convolution" and node.rank == 4 and node.dtype is torch.float32
    return is_image and not (node["transposed"] or node["prologue"]) and node["dilation"] == (1, 1)


def _is_pointwise(node: Node) -> bool:
    return (
        _is_plain(node)
        and {*node["kernel"], *node["stride"], node["groups"]} == {1}
        and node["padding"] == (0, 0)
        and node.shape[2:] == node.inputs[0].shape[2:]
    )


def _is_depthwise(node: Node) -> bool:
    return _is_plain(node) and node.shape[1] == node.inputs[0].shape[1] == node["groups"] >= _LEAST_CHANNELS
