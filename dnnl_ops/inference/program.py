"""What a segment computes, whatever the shapes: its nodes, and the fused layers that stand for them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx import Node

from dnnl_ops.inference import fusion
from dnnl_ops.inference.builder import Builder
from dnnl_ops.inference.graphs import evaluate, is_tensor, name_of, routed
from dnnl_ops.inference.layers.layer import Layer, Scalar, View
from dnnl_ops.inference.values import ARENA, Buffer, Value
from dnnl_ops.inference.weights import Weights
from dnnl_ops.native import Declined
from dnnl_ops.routing import report
from dnnl_ops.torch_private.dynamo import example


class Program:
    def __init__(
        self,
        layers: dict[Node, Layer],
        constants: list[Node],
        roots: dict[Node, Tensor],
        inputs: list[Node],
        outputs: list[Node],
    ) -> None:
        """`constants` are the nodes that it computes from `roots` alone, which are the model's tensors."""
        self.roots, self._inputs, self._outputs = roots, inputs, outputs
        self._nodes = [*constants, *layers]
        self._working = [node for node, layer in layers.items() if not isinstance(layer, View | Scalar)]
        self._layers = fusion.fuse(layers, outputs)
        self._homes = fusion.find_homes(self._layers)
        last_user = {source: node for node in self._nodes for source in node.all_input_nodes}
        self._spent: dict[Node, list[Node]] = {}
        for source in last_user.keys() - set(outputs):
            self._spent.setdefault(last_user[source], []).append(source)

    def __str__(self) -> str:
        return f"the graph from {self._working[0].name} to {self._working[-1].name}"

    def run(self, inputs: Sequence[Any], is_routed: bool = False) -> list[Any]:
        """Op by op, as the model would."""
        values = self.roots | dict(zip(self._inputs, inputs, strict=True))
        for node in self._nodes:
            values[node] = evaluate(node, values.__getitem__, routed(node) if is_routed else None)
            for source in self._spent.get(node, ()):
                del values[source]
        return [values[node] for node in self._outputs]

    def note(self, reason: str) -> None:
        for node in self._working:
            note(node, reason)

    def lower(self, weights: Weights, inputs: Sequence[Any]) -> tuple[Builder, list[Any]]:
        """The steps for inputs like these, and where they leave the outputs."""
        builder, place = Builder(weights), ARENA
        values = builder.values
        for node, input in zip(self._inputs, inputs, strict=True):
            if isinstance(input, Tensor):
                if not input.numel():
                    raise Declined("a tensor is empty")
                place += 1
                input = Value(Buffer(0, place), 0, tuple(input.shape), input.stride())
            values[node] = input
        for node, layer in self._layers.items():
            home = builder.home = self._homes.get(node)
            first = values.get(layer.inputs[0]) if layer.inputs else None
            builder.labels.append((layer.name, first.shape if isinstance(first, Value) else ()))
            value = layer.lower(builder)
            if home and value.shape[home.dim] == home.length:
                part = builder.part(home, value.shape)
                value = value if value == part else builder.copy(value, part)
            values[node] = value
        return builder, [values[node] for node in self._outputs]


def note(node: Node, reason: str) -> None:
    """Report an op that PyTorch runs, with its input's shape if that is fixed. Ours report themselves."""
    if not routed(node):
        tensor = next((example(source) for source in node.all_input_nodes if is_tensor(source)), None)
        is_fixed = tensor is not None and all(type(size) is int for size in tensor.shape)
        shape, dtype = (
            tuple(tensor.shape) if tensor is not None and is_fixed else (),
            getattr(tensor, "dtype", None),
        )
        report.add((name_of(node), "forward", shape, dtype, "stock", reason), 0.0)
