"""Who would notice if a tensor's strides changed?"""

import heapq
from typing import Any

import torch
from torch.fx import Node, map_arg

from dnnl_ops.passes.nodes import (
    aten,
    has_tag,
    is_elementwise,
    is_traced_tensor,
    known_equal,
    may_alias,
    may_mutate,
    value,
)
from dnnl_ops.torch_private.graphs import run_on_fakes

_STORAGE_READERS = {
    aten._reshape_alias,
    aten.as_strided,
    aten.as_strided_,
    aten.as_strided_copy,
    aten.as_strided_scatter,
    aten.resize_,
    aten.set_,
    aten.sym_storage_offset,
}
# These copy for some strides and return a view for others.
_VIEW_OR_COPY = {aten.contiguous, aten.flatten, aten.reshape}
# With those, and elementwise ops and `_copy` forms: the ops known to give the same values for any strides.
_ANY_STRIDES = _VIEW_OR_COPY | {
    aten.addmm,
    aten.alias,
    aten.amax,
    aten.amin,
    aten.bmm,
    aten.cat,
    aten.linear,
    aten.matmul,
    aten.mean,
    aten.mm,
    aten.permute,
    aten.select,
    aten.slice,
    aten.squeeze,
    aten.sum,
    aten.t,
    aten.transpose,
    aten.unsqueeze,
}


def reads_storage(node: Node) -> bool:
    """Whether something addresses this result's memory directly, and so can see beyond its elements."""
    return any(
        _family(user) in _STORAGE_READERS or (may_alias(user) and reads_storage(user)) for user in node.users
    )


def values_after(old: Node, new: Node) -> dict[Node, torch.Tensor] | None:
    """The later results whose strides change when `new` stands for `old`, or None if that would show."""
    if not known_equal(value(old).shape, value(new).shape) or value(old).dtype != value(new).dtype:
        return None
    if known_equal(value(old).stride(), value(new).stride()):
        return {}
    changed = {old: value(new)}
    queue = sorted(old.users)
    while queue:
        node = heapq.heappop(queue)
        if node in changed or _family(node) is aten.sym_size:
            continue
        if not _takes_any_strides(node, old):
            return None
        args, kwargs = map_arg((node.args, node.kwargs), lambda source: changed.get(source, value(source)))
        result = run_on_fakes(node.target, args, kwargs)
        if not known_equal(result.stride(), value(node).stride()):
            if reads_storage(node):
                return None
            changed[node] = result
            for user in node.users:
                heapq.heappush(queue, user)
    del changed[old]
    return changed


def set_value(node: Node, result: Any) -> None:
    node.meta["val"] = result
    for stale in ("tensor_meta", "eager_input_vals"):
        node.meta.pop(stale, None)


def _family(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _takes_any_strides(node: Node, origin: Node) -> bool:
    if not is_traced_tensor(node) or may_mutate(node):
        return False
    if any(value(source) is None for source in node.all_input_nodes):
        return False
    if _family(node) in _VIEW_OR_COPY:
        return _has_one_reader(node.all_input_nodes[0], origin)
    return _family(node) in _ANY_STRIDES or is_elementwise(node) or has_tag(node, torch.Tag.view_copy)


def _has_one_reader(node: Node, origin: Node) -> bool:
    """Whether one op alone reaches this memory, so that nobody can tell a view of it from a copy."""
    while len(node.users) == 1 and node is not origin and may_alias(node):
        node = node.all_input_nodes[0]
    return len(node.users) == 1
