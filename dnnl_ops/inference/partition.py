"""Cuts a captured graph into segments that plans can run, and leaves the other ops between them.

A segment is a stretch of consecutive nodes that changes no tensor from outside it.
"""

import operator
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from dnnl_ops.inference import layers, native
from dnnl_ops.inference.constants import ancestors, find_constants
from dnnl_ops.inference.graphs import is_tensor, name_of, routed
from dnnl_ops.inference.layers.convolution import Convolution
from dnnl_ops.inference.layers.layer import Layer, Scalar, View
from dnnl_ops.inference.program import Program, note
from dnnl_ops.inference.segment import Segment
from dnnl_ops.native import Declined
from dnnl_ops.routing.report import open_reports

Stretch = dict[Node, Layer]
# Ops that may run ahead of the stretch that they would otherwise cut in two.
_INDEPENDENT = ("_log_api_usage_once", "_assert", "arange", "zeros", "ones", "full")


def partition(module: GraphModule, companions: dict[int, list[Tensor]]) -> Callable[..., Any]:
    """A function that does what the graph does. `companions` names the model's own tensors, as in `Watch`."""
    cutter = _Cutter(module, companions)
    for node in module.graph.nodes:
        cutter.take(node)
    function, left = cutter.finish(), cutter.left

    def run(*inputs: Any) -> Any:
        if open_reports:
            for node, reason in left.items():
                note(node, reason)
        return function(*inputs)

    return run


class _Cutter:
    def __init__(self, module: GraphModule, companions: dict[int, list[Tensor]]) -> None:
        self._module, self._companions = module, companions
        self._roots, self._constants = find_constants(module, companions)
        self._order = {node: index for index, node in enumerate(module.graph.nodes)}
        self._graph = Graph()
        self._copies: dict[Node, Node] = {}
        self._stretch: Stretch = {}
        self._gains = False
        self.left: dict[Node, str] = {}  # the ops that PyTorch runs, each with the reason
        try:
            native.library()
            self._no_plans = ""
        except Declined as why:
            self._no_plans = str(why)

    def take(self, node: Node) -> None:
        if node in self._constants or node.op in ("placeholder", "get_attr"):
            return self._copy(node)
        try:
            layer = layers.parse(node, self._constants)
            if layer.in_place:
                self._make_functional(node, layer.inputs[0])
            self._stretch[node] = layer
        except Declined as why:
            if name_of(node) not in _INDEPENDENT or any(x in self._stretch for x in node.all_input_nodes):
                self._close()
            self._copy(node)
            if node.op != "output" and any(map(is_tensor, (node, *node.all_input_nodes))):
                self.left[node] = str(why)

    def finish(self) -> Callable[..., Any]:
        if not self._gains:
            raise Declined(self._no_plans or "it has no op that dnnl-ops speeds up")
        for node in sorted(self._constants, key=self._order.__getitem__, reverse=True):
            if not self._copies[node].users:
                self._graph.erase_node(self._copies[node])
        return GraphModule(self._module, self._graph).forward

    def _base(self, node: Node) -> Node:
        """The node whose memory this one may be a view of."""
        while isinstance(layer := self._stretch.get(node), View):
            node = layer.inputs[0]
        return node

    def _make_functional(self, node: Node, target: Node) -> None:
        """An op in place is like any other if nothing else can see its target afterwards."""
        position, base = self._order[node], self._base(target)
        target.replace_all_uses_with(node, lambda user: self._order[user] > position)
        aliases = [other for other in self._stretch if self._base(other) is base]
        if base not in self._stretch or any(
            self._order[user] > position for x in aliases for user in x.users
        ):
            raise Declined("it changes a tensor that is used elsewhere")

    def _copy(self, node: Node) -> None:
        copy = self._copies[node] = self._graph.node_copy(node, self._copies.__getitem__)
        copy.meta, copy.type = {}, None
        if node.target is operator.pow:
            copy.target = pow  # fx would write a negative base as `-2 ** x`.
        if node not in self._constants and (ours := routed(node)):
            copy.target, self._gains = ours, True

    def _close(self) -> None:
        stretch, self._stretch = self._stretch, {}
        # Views are taken again outside, so that results share memory just as the model's do.
        outside: set[Node] = set()
        outputs: list[Node] = []
        for node, layer in reversed(stretch.items()):
            if any(user not in stretch or user in outside for user in node.users):
                is_arithmetic = isinstance(layer, Scalar) and not any(map(is_tensor, layer.inputs))
                outside.add(node) if isinstance(layer, View) or is_arithmetic else outputs.append(node)
        needed = set(outputs)
        for node in reversed(stretch):
            if node in needed:
                needed.update(node.all_input_nodes)
        kept = {node: layer for node, layer in stretch.items() if node in needed}
        if self._no_plans or not any(isinstance(layer, Convolution) for layer in kept.values()):
            outside = set(stretch)
            reason = self._no_plans or "no convolution or linear layer is beside it"
            self.left |= {node: reason for node in stretch if not isinstance(stretch[node], View | Scalar)}
        else:
            self._call(kept, outputs[::-1])
        for node in stretch:
            if node in outside:
                self._copy(node)

    def _call(self, stretch: Stretch, outputs: list[Node]) -> None:
        sources = dict.fromkeys(x for node in stretch for x in node.all_input_nodes if x not in stretch)
        inputs = [node for node in sources if node not in self._constants]
        constants = sorted(ancestors(sources.keys() & self._constants), key=self._order.__getitem__)
        roots = {node: self._roots[node] for node in constants if node in self._roots}
        watched = {id(x): x for tensor in roots.values() for x in self._companions[id(tensor)]}
        program = Program(stretch, [node for node in constants if node not in roots], roots, inputs, outputs)
        segment = Segment(program, list(watched.values()))
        call = self._graph.call_function(segment.run, tuple(self._copies[node] for node in inputs))
        for index, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (call, index))
        self._gains = True
