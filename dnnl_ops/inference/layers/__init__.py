"""The ops that a plan can hold. Each module has layers, and `PARSERS` that make them from nodes."""

import math
import operator
from collections.abc import Container
from typing import Any

import torch
from torch.fx import Node

from dnnl_ops.inference.graphs import is_tensor, name_of, obstacle
from dnnl_ops.inference.layers import activations, arithmetic, convolution, joining, norms, resizing, views
from dnnl_ops.inference.layers.layer import Call, Layer, Parser, Scalar
from dnnl_ops.native import Declined
from dnnl_ops.torch_private.dynamo import example

_PARSERS: dict[Any, Parser] = {
    target: parser
    for module in (activations, arithmetic, convolution, joining, norms, resizing, views)
    for targets, parser in module.PARSERS
    for target in targets
}
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.Size)


def parse(node: Node, constants: Container[Node]) -> Layer:
    """The layer that does a node's work, or Declined."""
    if node.op not in ("call_function", "call_method"):
        raise Declined("plans have no such step")
    if isinstance(example(node), _NUMBERS):
        return _scalar(node)
    if node.target not in _PARSERS or example(node) is None:
        raise Declined("plans have no such step")
    for tensor in (node, *filter(is_tensor, node.all_input_nodes)):
        if reason := obstacle(tensor):
            raise Declined(reason)
    try:
        layer = _PARSERS[node.target](Call(node, constants), *node.args, **node.kwargs)
    except TypeError:
        raise Declined("plans have no step for these arguments") from None
    layer.name = name_of(node).strip("_")
    return layer


def _scalar(node: Node) -> Layer:
    """Sizes, and arithmetic on them."""
    name, sources = name_of(node), node.all_input_nodes
    if node.target == "size" and not obstacle(sources[0]):
        return Scalar(sources, node)
    is_arithmetic = node.target is torch.Size or any(
        node.target is getattr(home, name, None) for home in (operator, math)
    )
    if (is_arithmetic or name.startswith("sym_")) and all(isinstance(example(x), _NUMBERS) for x in sources):
        return Scalar(sources, node)
    raise Declined("plans have no such step")
