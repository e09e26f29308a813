"""Frees Dynamo's graph of the nodes that would cut it for nothing: sizes, and modes with no effect."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from dnnl_ops.inference.capture.effects import may_record_gradients
from dnnl_ops.inference.runtime.interpreter import name_of
from dnnl_ops.torch_private import aten
from dnnl_ops.torch_private.dynamo import example, replace, set_example


def drop_idle_modes(graph: Graph) -> None:
    """`no_grad` where nothing needs a gradient, and `autocast(enabled=False)` where none is on."""
    calls = [node for node in graph.nodes if node.op == "call_function"]
    modes = [node for node in calls if name_of(node) == "_set_grad_enabled"]
    is_restored = modes and modes[-1].args == (torch.is_grad_enabled(),)
    idle = modes if is_restored and not may_record_gradients(graph) else []
    entries = [node for node in calls if name_of(node) == "_enter_autocast"]
    if not torch.is_autocast_enabled("cpu") and all(node.args[2:3] == (False,) for node in entries):
        idle += [*(user for node in entries for user in node.users), *entries]
    for node in idle:
        graph.erase_node(node)


def find_symbols(graph: Graph) -> dict[str, Node]:
    """For each variable of the trace, a node that has its value. Dynamo's own are slow to fetch."""
    symbols: dict[str, Node] = {}
    inputs = graph.find_nodes(op="placeholder")
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for node in sorted(inputs, key=lambda node: not isinstance(example(node), Tensor)):
        value = example(node)
        for dim, size in enumerate(value.shape if aten.is_plain(value) else [value]):
            expression = aten.expression_of(size) if isinstance(size, torch.SymInt) else None
            if expression is not None and expression.is_Symbol and expression.name not in symbols:
                with graph.inserting_before(first):
                    symbols[expression.name] = (
                        node if size is value else graph.call_method("size", (node, dim))
                    )
                set_example(symbols[expression.name], size)
    return symbols


def compute_sizes_from_symbols(graph: Graph, symbols: dict[str, Node]) -> set[Node]:
    """A size is then no use of the tensor that has it. Returns the nodes that compute sizes."""
    sizes = set(symbols.values())
    start = next((node for node in reversed(graph.nodes) if node.op == "placeholder" or node in sizes), None)
    for node in list(graph.nodes):
        value = example(node)
        if (
            node.op in ("get_attr", "output")
            or node in sizes
            or name_of(node) in ("stride", "storage_offset", "item")
        ):
            continue
        numbers = value if isinstance(value, torch.Size) else [value]
        if not all(isinstance(number, (int, *aten.SYMBOLIC)) for number in numbers):
            continue
        if type(value) in (int, bool) and name_of(node) not in ("size", "numel", "getitem"):
            continue
        expressions = [x if isinstance(x, int) else aten.expression_of(x) for x in numbers]
        names = sorted({symbol.name for x in expressions for symbol in getattr(x, "free_symbols", ())})
        if any(x is None for x in expressions) or not symbols.keys() >= set(names):
            continue
        sources = ", ".join(repr(x) if isinstance(x, int) else aten.source_of(x) for x in expressions)
        function = _function(names, f"torch.Size([{sources}])" if numbers is value else sources)
        with graph.inserting_after(start):
            size = graph.call_function(function, tuple(symbols[name] for name in names))
        replace(node, size)
        sizes.add(size)
    return sizes


def _function(names: list[str], body: str) -> Callable[..., Any]:
    function = eval(f"lambda {', '.join(names)}: {body}", {**aten.SCOPE, "__name__": __name__})
    function.__name__ = function.__qualname__ = "size"
    return function
