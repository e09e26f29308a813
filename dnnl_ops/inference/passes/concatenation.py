"""Saves the copies of concatenations."""

from typing import NamedTuple

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Graph

_WITHOUT_STEPS = ir.VIEWS | {"input", "constant", "scalar", "iota", "append"}


class Part(NamedTuple):
    """Where a result lies in the concatenation that it is bound for."""

    whole: int
    dim: int
    start: int
    total: int


def concatenate_in_place(graph: Graph) -> None:
    """Results are written straight to their channels of the whole.

    The last concatenation chooses first. In a dense block, the earlier ones then are views of it.
    """
    for number, node in reversed(list(enumerate(graph.nodes()))):
        dim = node["dim"]
        if node.op != "cat" or dim != (1 if node.rank > 3 else node.rank - 1):
            continue
        if not all(type(input.shape[dim]) is int for input in node.inputs):
            continue
        if not node["part"] and any(input["part"] for input in node.inputs):
            continue
        place = node.attributes.setdefault("part", Part(number, dim, 0, node.shape[dim]))
        for input in node.inputs:
            if place.dim == dim and input.op not in _WITHOUT_STEPS:
                input.attributes.setdefault("part", place)
            place = place._replace(start=place.start + input.shape[dim])


def append_in_place(graph: Graph) -> None:
    """A cache that is returned with new rows behind it grows where it lies."""
    grown = set()
    for index, node in enumerate(graph.outputs):
        past = node.inputs[0] if node.op == "cat" else node
        is_cache = past["is_cache"] and past not in grown and index in graph.returned
        if (
            is_cache
            and len(node.inputs) == 2
            and node["dim"] == node.rank - 2
            and graph.outputs.count(node) == 1
        ):
            node.op = "append"
            grown.add(past)
