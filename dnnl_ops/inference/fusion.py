"""Joins a segment's layers, and finds the results that can be written straight into a concatenation."""

from collections import Counter

from torch.fx import Node

from dnnl_ops.inference.builder import Home
from dnnl_ops.inference.graphs import fixed_size
from dnnl_ops.inference.layers.joining import Concatenation
from dnnl_ops.inference.layers.layer import Layer, View


def fuse(layers: dict[Node, Layer], outputs: list[Node]) -> dict[Node, Layer]:
    """A result with one use is merged with its user, if either can do the other's work."""
    uses = Counter(outputs) + Counter(x for node in layers for x in node.all_input_nodes)
    fused: dict[Node, Layer] = {}
    for node, layer in layers.items():
        for source in layer.inputs.copy():
            if source not in fused or uses[source] > 1 or layer.inputs.count(source) > 1:
                continue
            before = fused[source]
            if isinstance(layer, View) and layer.is_identity:
                layer = fused.pop(source)
            elif before.append(layer, source):
                before.name += f"+{layer.name}"
                layer = fused.pop(source)
                break
            elif layer.prepend(before, source):
                layer.name = f"{fused.pop(source).name}+{layer.name}"
        fused[node] = layer
    return fused


def find_homes(layers: dict[Node, Layer]) -> dict[Node, Home]:
    """The last concatenation chooses first. In a dense block, the earlier ones then are views of it."""
    homes: dict[Node, Home] = {}
    for node, layer in reversed(layers.items()):
        if not isinstance(layer, Concatenation) or not layer.joins_channels:
            continue
        lengths = [fixed_size(part, layer.dim) or 0 for part in layer.inputs]
        if not all(lengths):
            continue
        if node not in homes and any(part in homes for part in layer.inputs):
            continue
        home = homes.setdefault(node, Home(node, layer.dim, 0, sum(lengths), sum(lengths)))
        start = home.start
        for part, length in zip(layer.inputs, lengths, strict=True):
            if home.dim == layer.dim and part in layers and not isinstance(layers[part], View):
                homes.setdefault(part, home._replace(start=start, length=length))
            start += length
    return homes
