"""Runs a piece of Dynamo's graph op by op, and times the ops for `record()`."""

from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from time import perf_counter
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from dnnl_ops import functional
from dnnl_ops.engines import stock
from dnnl_ops.routing import report


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def evaluate(node: Node, value_of: Callable[[Node], Any], target: Any = None) -> Any:
    args, kwargs = map_arg(node.args, value_of), map_arg(node.kwargs, value_of)
    if node.op == "call_method":
        return getattr(args[0], name_of(node))(*args[1:], **kwargs)
    return (target or node.target)(*args, **kwargs)  # type: ignore[operator]


@cache
def _ours() -> dict[int, Callable[..., Any]]:
    """A linear layer gains on few CPUs, and its own report would hide why no plan ran it."""
    names = stock.FUNCTIONS.keys() - {"linear"}
    return {id(stock.FUNCTIONS[name]): getattr(functional, name) for name in names}


def routed(node: Node) -> Callable[..., Any] | None:
    """Our own form of the node's function, if we have one."""
    return _ours().get(id(node.target))


class Interpreter:
    def __init__(self, graph: Graph, reasons: dict[Node, str]) -> None:
        """`reasons` has the nodes to report, each with why PyTorch runs it, if that is known yet."""
        self._graph, self._reasons = graph, reasons
        self._inputs = graph.find_nodes(op="placeholder")
        self._nodes = [node for node in graph.nodes if node.op != "placeholder"]
        self._spent: dict[Node, list[Node]] = {}
        for source, user in {x: node for node in self._nodes for x in node.all_input_nodes}.items():
            self._spent.setdefault(user, []).append(source)

    def __str__(self) -> str:
        first, *_, last = *self._reasons, *list(self._reasons)[-1:]
        return f"the graph from {first.name} to {last.name}"

    def run(self, inputs: Sequence[Any], call: Callable[..., Any] = evaluate) -> Any:
        """As the model would."""
        return self._run(inputs, call)

    def run_routed(self, inputs: Sequence[Any], reason: str = "") -> Any:
        """With our kernels for single ops, which report themselves."""

        def call(node: Node, value_of: Callable[[Node], Any]) -> Any:
            if not report.open_reports or node not in self._reasons:
                return evaluate(node, value_of, routed(node))
            recorded, start = report.this_thread.recorded, perf_counter()
            result = evaluate(node, value_of, routed(node))
            seconds = perf_counter() - start
            if recorded == report.this_thread.recorded:
                values = *map(value_of, node.all_input_nodes), result
                first = next((x for x in values if isinstance(x, Tensor) and not x.is_nested), None)
                shape, dtype = ((), None) if first is None else (tuple(first.shape), first.dtype)
                report.add(
                    (name_of(node), "forward", shape, dtype, "stock", self._reasons[node] or reason), seconds
                )
            return result

        return self._run(inputs, call)

    def _run(self, inputs: Sequence[Any], call: Callable[..., Any]) -> Any:
        values = dict(zip(self._inputs, inputs, strict=True))
        for node in self._nodes[:-1]:
            is_attribute = node.op == "get_attr"
            values[node] = (
                attrgetter(node.target)(self._graph.owning_module) if is_attribute else call(node, values.get)
            )
            for source in self._spent.get(node, ()):
                del values[source]
        return map_arg(self._nodes[-1].args[0], values.get)
