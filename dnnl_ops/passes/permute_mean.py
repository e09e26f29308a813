"""permute → elementwise ops → mean: reduce first, and permute what is left, if need be."""

from typing import Any

from torch.fx import Node, map_arg

from dnnl_ops.passes.forms import Mean, as_mean, as_permute, is_identity, permute_op
from dnnl_ops.passes.nodes import aten, copies, is_elementwise, is_traced_tensor, value
from dnnl_ops.passes.rewrite import Add, replace

_LAYOUT_ONLY = (aten.clone.default, aten.contiguous.default)


def permute_mean(node: Node) -> bool:
    mean = as_mean(node)
    chain = _unary_chain(mean.source) if mean else []
    if not mean or not chain or not (permute := as_permute(chain[0])):
        return False

    def build(add: Add) -> Node:
        moved: dict[Node, Any] = {chain[0]: permute.source}
        for step in chain[1:]:
            args, kwargs = map_arg((step.args, step.kwargs), lambda source: moved.get(source, source))
            moved[step] = args[0] if step.target in _LAYOUT_ONLY else add(step.target, *args, **kwargs)
        return _reduce(add, mean._replace(source=moved[mean.source]), permute.dims, copies(chain[0]))

    return replace([*chain, node], build)


def _unary_chain(last: Node) -> list[Node]:
    """The elementwise ops that lead to `last`, after the one tensor that they all come from; or nothing.

    They may branch and join again, as a decomposed GELU does.
    """
    chain: list[Node] = []
    frontier = {last}
    while frontier:
        node = max(frontier)
        frontier.remove(node)
        chain.insert(0, node)
        if not is_traced_tensor(node) or not (is_elementwise(node) or node.target in _LAYOUT_ONLY):
            return [] if frontier else chain
        frontier.update(source for source in node.all_input_nodes if hasattr(value(source), "shape"))
    return []


def _reduce(add: Add, mean: Mean, dims: list[int], copy: bool) -> Node:
    """The mean of `mean.source.permute(dims)`, computed on the source as it lies."""
    reduced = sorted(dims[dim] for dim in mean.dims)
    remaining = [dim for dim in dims if dim not in reduced]
    order = [sorted(remaining).index(dim) for dim in remaining]
    if not is_identity(order):
        result = add(aten.mean.dim, mean.source, reduced, mean.keepdim, **mean.options)
        return add(permute_op(copy), result, dims if mean.keepdim else order)
    ones_stay = mean.keepdim and reduced == mean.dims
    result = add(aten.mean.dim, mean.source, reduced, ones_stay, **mean.options)
    if mean.keepdim and not ones_stay:
        for dim in mean.dims:
            result = add(aten.unsqueeze_copy.default if copy else aten.unsqueeze.default, result, dim)
    return result
