"""Cuts a captured graph into regions that plans can run, and leaves the other ops to PyTorch between them.

A region changes no tensor from outside it. An op that no backend takes runs before the open region if it
needs nothing of it, and else after it. So the region ends only where one of its ops needs such a result, or
at a write.
"""

import operator
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from dnnl_ops.inference import backends, ir
from dnnl_ops.inference.capture import preparation
from dnnl_ops.inference.capture.effects import find_effects, tensors_in
from dnnl_ops.inference.ops.reader import Reader
from dnnl_ops.inference.ops.table import is_constant, require
from dnnl_ops.inference.passes import run_passes
from dnnl_ops.inference.runtime.interpreter import Interpreter, name_of, routed
from dnnl_ops.inference.runtime.region import Region
from dnnl_ops.inference.runtime.values import order_of
from dnnl_ops.inference.weights import Weight
from dnnl_ops.native import Declined, steps
from dnnl_ops.routing.report import open_reports


class _Copy:
    """A new graph. Weights, sizes and constants are copied into it when they are first needed."""

    def __init__(self) -> None:
        self.graph, self.nodes = Graph(), {}  # type: Graph, dict[Node, Node]

    def __getitem__(self, node: Node) -> Node:
        if node not in self.nodes:
            copy = self.nodes[node] = self.graph.node_copy(node, self.__getitem__)
            copy.meta, copy.type = {}, None
            if node.target is operator.pow:
                copy.target = pow  # fx would write a negative base as `-2 ** x`.
        return self.nodes[node]


@dataclass
class _OpenRegion:
    members: dict[Node, Any] = field(default_factory=dict)  # each with its IR, or a list of that
    inputs: dict[Node, ir.Node] = field(default_factory=dict)
    deferred: dict[Node, str] = field(default_factory=dict)  # PyTorch runs these after it, each for a reason
    views: set[Node] = field(default_factory=set)
    creates: set[int] = field(default_factory=set)
    reads: set[int] = field(default_factory=set)
    has_product: bool = False


class Partition:
    def __init__(
        self,
        module: GraphModule,
        weights: dict[Node, Weight],
        caches: Container[Node],
        refresh: Callable[[], None],
        precision: str,
    ) -> None:
        """`refresh` brings the weights up to date, which is needed after an op that may have changed them."""
        graph = module.graph
        preparation.drop_idle_modes(graph)
        self._symbols = preparation.find_symbols(graph)
        self._given = preparation.compute_sizes_from_symbols(graph, self._symbols) | weights.keys()
        self._effects = effects = find_effects(graph, self._given)
        self._order = {node: index for index, node in enumerate(graph.nodes)}
        self._written = {memory for own in effects.values() for memory in own.writes}
        self._created = {memory for own in effects.values() for memory in own.creates}
        self._module, self._caches, self._refresh = module, caches, refresh
        self._reader, self._outer, self._region = Reader(), _Copy(), _OpenRegion()
        self._constants: dict[Node, Any] = {
            node: self._reader.typed("constant", effects[node].value, value=weight)
            for node, weight in weights.items()
            if not effects[node].obstacle
        }
        self._precision = precision
        self._accepted: set[ir.Node] = set()
        self._left: dict[Node, str] = {}
        self._gains = self._may_be_stale = False
        self.is_random = any(own.is_random for own in effects.values())
        self.is_pure = not (
            self.is_random or any(own.is_foreign or own.writes - self._created for own in effects.values())
        )
        try:
            steps.kernels()
            self._no_plans = ""
        except Declined as why:
            self._no_plans = str(why)

    def function(self) -> Callable[..., Any]:
        """What does the work of the graph."""
        for node in self._module.graph.nodes:
            if node.op == "placeholder":
                self._outer[node]
            elif node.op != "get_attr" and node not in self._given:
                self._take(node)
        if not self._gains:
            raise Declined(self._no_plans or "it has no op that dnnl-ops speeds up")
        generated = GraphModule(self._module, self._outer.graph).forward
        interpreter = Interpreter(self._outer.graph, self._left)
        return lambda *inputs: interpreter.run_routed(inputs) if open_reports else generated(*inputs)

    def _take(self, node: Node) -> None:
        if node.op == "output":
            self._close()
            self._outer[node]
            return
        sources = node.all_input_nodes
        try:
            if not self._region.deferred.keys().isdisjoint(sources):
                self._read(node, _OpenRegion())
                self._close()
            self._join(node)
        except Declined as why:
            self._leave(node, str(why))

    def _read(self, node: Node, region: _OpenRegion) -> tuple[Any, list[ir.Node]]:
        """A node's IR, and those nodes of it that do work. It adds the inputs that it needs to the region."""
        own = self._effects[node]
        known: dict[int, tuple[Tensor, ir.Node]] = {}
        require(not (self._no_plans or own.obstacle), self._no_plans or own.obstacle)
        require(not own.is_random, "it draws random numbers")
        for source in node.all_input_nodes:
            theirs = self._effects[source]
            nodes = region.members.get(source) or self._constants.get(source) or region.inputs.get(source)
            if nodes is None and isinstance(theirs.value, Tensor):
                nodes = region.inputs[source] = self._reader.typed(
                    "input", theirs.value, is_cache=source in self._caches or None
                )
            require(nodes or source in self._given, "plans have no such step")
            for tensor, each in zip(
                tensors_in(theirs.value), nodes if isinstance(nodes, list) else [nodes], strict=False
            ):
                known |= {} if each is None else {id(tensor): (tensor, each)}
        self._reader.read(own.calls, known)
        results = [known[id(tensor)][1] if id(tensor) in known else None for tensor in tensors_in(own.value)]
        if isinstance(own.value, Tensor):
            require(results[0], "plans have no such step")
        else:
            is_flat = results and all(x is None or isinstance(x, Tensor) for x in own.value)
            require(
                is_flat and all(user.target is operator.getitem for user in node.users),
                "plans have no such step",
            )
            tensors = [x for x in own.value if x is not None]
            used = {id(own.value[user.args[1]]) for user in node.users if user.users}
            require(
                all(x or id(tensor) not in used for x, tensor in zip(results, tensors, strict=True)),
                "plans have no such step",
            )
        new, waiting = {}, list(filter(None, results))
        while waiting:
            if (each := waiting.pop()) not in self._accepted and each not in new and each.op != "input":
                new[each] = is_constant(each) or backends.choose(each)
                waiting += each.operands
        self._accepted.update(new)
        working = [each for each in new if each.op not in ir.VIEWS and not is_constant(each)]
        for each in working:
            each.label = name_of(node).strip("_") if len(working) == 1 else each.op
        return results[0] if isinstance(own.value, Tensor) else results, working

    def _join(self, node: Node) -> None:
        region, own, sources = self._region, self._effects[node], node.all_input_nodes
        result, working = self._read(node, region)
        reads = {memory for source in sources for memory in self._effects[source].holds}
        is_fixed = all(
            x in self._constants or x in self._given for x in sources
        ) and self._written.isdisjoint(reads | own.holds)
        if is_fixed and all(x and is_constant(x) for x in (result if isinstance(result, list) else [result])):
            self._constants[node] = result
            return
        if own.writes:
            self._make_functional(node)
        elif not own.creates and (
            node.target is not operator.getitem or self._is_sequence_of_views(sources[0])
        ):
            region.views.add(node)
        region.members[node] = result
        region.creates |= own.creates
        region.reads |= reads
        region.has_product |= any(each.op in ir.PRODUCTS for each in working)

    def _is_sequence_of_views(self, node: Node) -> bool:
        return node in self._region.views or isinstance(self._effects[node].value, Tensor)

    def _make_functional(self, node: Node) -> None:
        """An op in place is like any other if nothing else can see its target afterwards."""
        region, own, position = self._region, self._effects[node], self._order[node]
        require(own.writes <= region.creates, "it changes a tensor that is used elsewhere")
        for other in region.members:
            if self._effects[other].holds & own.writes:
                is_target = self._effects[other].value is own.value and other is node.all_input_nodes[0]
                later = [
                    x
                    for x in other.users
                    if x in region.deferred or (self._order[x] > position and not is_target)
                ]
                require(not later, "it changes a tensor that is used elsewhere")
        node.all_input_nodes[0].replace_all_uses_with(node, lambda user: self._order[user] > position)

    def _leave(self, node: Node, reason: str) -> None:
        region, own = self._region, self._effects[node]
        waits = any(source in region.members or source in region.deferred for source in node.all_input_nodes)
        if own.obstacle or own.writes or own.is_random:
            is_apart = own.writes <= self._created and own.writes.isdisjoint(region.reads | region.creates)
            if waits or own.obstacle or region.deferred or not is_apart:
                self._close()
            self._may_be_stale |= own.is_foreign or not own.writes <= self._created
        elif waits:
            region.deferred[node] = reason
            return
        self._emit(node, reason)

    def _emit(self, node: Node, reason: str) -> None:
        copy = self._outer[node]
        if ours := routed(node):
            copy.target, self._gains = ours, True
        if reason and self._is_work(node):
            self._left[copy] = reason

    def _is_work(self, node: Node) -> bool:
        own = self._effects[node]
        if own.obstacle:
            return any(isinstance(self._effects[x].value, Tensor) for x in (node, *node.all_input_nodes))
        return bool(own.creates or own.writes)

    def _close(self) -> None:
        region, self._region = self._region, _OpenRegion()
        # Views are taken again outside, so that results share memory just as the model's do.
        outside: set[Node] = set()
        outputs: list[Node] = []
        for node in reversed(region.members):
            if any(user not in region.members or user in outside for user in node.users):
                outside.add(node) if node in region.views else outputs.append(node)
        is_planned = region.has_product and outputs and self._call(region, outputs[::-1])
        for node in region.members:
            if node in outside or not is_planned:
                self._emit(node, "" if is_planned else "no convolution or linear layer is beside it")
        for node, reason in region.deferred.items():
            self._emit(node, reason)

    def _call(self, region: _OpenRegion, outputs: list[Node]) -> bool:
        needed = set(outputs)
        for node in reversed(region.members):
            if node in needed:
                needed.update(node.all_input_nodes)
        inputs = [node for node in region.inputs if node in needed]
        returned = [
            at
            for at, node in enumerate(outputs)
            if all(x in region.members or x.op == "output" for x in node.users)
        ]
        graph = ir.Graph(
            [region.inputs[node] for node in inputs], [region.members[node] for node in outputs], returned
        )
        # Constants are shared between regions, and passes change nodes in place.
        run_passes(graph := graph.copy(), self._precision)
        reference = _Copy()
        inputs += self._symbols.values()
        for node in inputs:
            reference.nodes[node] = reference.graph.placeholder(node.name)
        for node in filter(needed.__contains__, region.members):
            reference[node]
        reference.graph.output([reference[node] for node in outputs])
        reasons = {reference[node]: "" for node in region.members if node in needed and self._is_work(node)}
        orders = [
            order_of(tuple(map(self._reader.size, self._effects[node].value.stride()))) for node in outputs
        ]
        runner = Region(graph, list(self._symbols), Interpreter(reference.graph, reasons), orders)
        arguments = tuple(self._outer[node] for node in inputs)
        if self._may_be_stale:
            self._outer.graph.call_function(self._refresh)
        call = self._outer.graph.call_function(runner.run, arguments)
        for index, node in enumerate(outputs):
            self._outer.nodes[node] = self._outer.graph.call_function(operator.getitem, (call, index))
        self._gains, self._may_be_stale = True, False
        return True
