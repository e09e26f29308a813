"""Replace a pattern, provided that nothing outside it can tell."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.fx import Node, map_arg

from dnnl_ops.passes.nodes import aten, copies, is_contiguous, may_mutate, value
from dnnl_ops.passes.strides import reads_storage, set_value, values_after
from dnnl_ops.torch_private.graphs import run_on_fakes

# Inserts a call of an op, and returns its node.
Add = Callable[..., Node]

# Keys of `Node.meta` that say where a node came from, and so pass to the nodes that replace it.
_ORIGIN = ("stack_trace", "nn_module_stack", "torch_fn", "seq_nr", "custom", "partitioner_tag", "recompute")


def replace(
    pattern: Collection[Node],
    build: Callable[[Add], Node],
    pays: Callable[[list[Node]], bool] = lambda added: True,
) -> bool:
    """Put what `build` returns in the place of the pattern's last node, or change nothing.

    `build` answers for the values only. This adds a copy where the strides or the aliasing need one,
    and then lets `pays` judge the new nodes.
    """
    nodes = sorted(pattern)
    old = nodes[-1]
    if not _is_self_contained(nodes) or reads_storage(old):
        return False
    added: list[Node] = []

    def add(op: Any, *args: Any, **kwargs: Any) -> Node:
        with old.graph.inserting_before(old):
            node = old.graph.call_function(op, args, kwargs)
        added.append(node)
        node.meta.update((key, old.meta[key]) for key in (*_ORIGIN, "ac_graph_id") if key in old.meta)
        set_value(node, run_on_fakes(op, map_arg(args, value), map_arg(kwargs, value)))
        return node

    new = build(add)
    owns_memory = any(map(copies, nodes))
    values = values_after(old, new) if owns_memory == any(map(copies, added)) else None
    if values is None and owns_memory and is_contiguous(value(old)):
        new = add(aten.clone.default, new, memory_format=torch.contiguous_format)
        values = values_after(old, new)
    if not added and any(user.op == "output" or may_mutate(user) for user in old.users):
        new = add(aten.alias.default, new)

    if values is None or not pays(added):
        _erase(added)
        return False
    for node, result in values.items():
        set_value(node, result)
    old.replace_all_uses_with(new)
    _erase(nodes)
    if added and any(user.op == "output" for user in new.users):
        new.name = old.name  # An exported program's signature lists its outputs by name.
    return True


def _is_self_contained(nodes: list[Node]) -> bool:
    """Only the last node is used outside, and the inputs read the same at the last as at the first."""
    members = set(nodes)
    if not all(members.issuperset(node.users) for node in nodes[:-1]):
        return False
    if any(value(source) is None for node in nodes for source in node.all_input_nodes):
        return False
    if any(node.meta.get("unbacked_bindings") for node in nodes):
        return False
    node = nodes[0]
    while node is not nodes[-1] and not may_mutate(node):
        node = node.next
    return node is nodes[-1]


def _erase(nodes: list[Node]) -> None:
    for node in reversed(nodes):
        node.graph.erase_node(node)
