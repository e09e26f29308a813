"""A permute in front of slices and cats: keep it, move it behind them, or cancel it, by bytes copied."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true as known

from dnnl_ops.passes.forms import as_permute, as_slice, is_identity, permute_op
from dnnl_ops.passes.nodes import arguments, aten, copies, is_traced_tensor, value
from dnnl_ops.passes.rewrite import Add, replace

_CATS = (aten.cat.default, aten.concat.default, aten.concatenate.default)


class Reorder(NamedTuple):
    """A permute, with the `contiguous` that follows it, if any."""

    nodes: list[Node]
    source: Node
    dims: list[int]


def permute_chain(node: Node) -> bool:
    behind = _as_reorder(node)
    tail = behind.source if behind else node
    links, fronts = _chain(tail, behind.nodes if behind else [])
    if not fronts or not (links or behind):
        return False
    pattern = [*links, *(n for reorder in (*fronts, behind) if reorder for n in reorder.nodes)]
    if len(pattern) == 2 and as_slice(node):
        return False  # A lone permute → slice has its own rule.
    copy = any(copies(n) for n in pattern if as_permute(n))
    dims = fronts[0].dims

    def build(add: Add) -> Node:
        def permuted(source: Node, first: list[int], second: list[int]) -> Node:
            order = [first[dim] for dim in second]
            return source if is_identity(order) else add(permute_op(copy), source, order)

        unchanged = sorted(dims)
        inverse = [dims.index(dim) for dim in unchanged]
        moved = {front.nodes[-1]: permuted(front.source, front.dims, inverse) for front in fronts}
        for link in links:
            for source in _operands(link):
                if source not in moved:
                    moved[source] = permuted(source, unchanged, inverse)
            if cut := as_slice(link):
                moved[link] = add(link.target, *cut._replace(source=moved[cut.source], dim=dims[cut.dim]))
            else:
                moved[link] = add(link.target, [moved[n] for n in _operands(link)], dims[_dimension(link)])
        return permuted(moved[tail], dims, behind.dims if behind else unchanged)

    return replace(pattern, build, lambda added: _pays(pattern, added))


def _as_reorder(node: Node) -> Reorder | None:
    is_layout_op = node.target in (aten.contiguous.default, aten.clone.default)
    if is_layout_op and arguments(node)[1] in (torch.contiguous_format, 0) and is_traced_tensor(node):
        source = arguments(node)[0]
        permute = as_permute(source)
        return Reorder([source, node], *permute) if permute and len(source.users) == 1 else None
    permute = as_permute(node)
    return Reorder([node], *permute) if permute else None


def _operands(node: Node) -> list[Node]:
    """What a slice or a cat takes its elements from. Nothing for any other node."""
    if cut := as_slice(node):
        return [cut.source]
    if node.target in _CATS and is_traced_tensor(node):
        tensors = list(arguments(node)[0])
        # cat also takes empty 1-D tensors, which no permutation fits.
        if all(is_traced_tensor(n) and value(n).dim() == value(node).dim() for n in tensors):
            return tensors
    return []


def _dimension(link: Node) -> int:
    return arguments(link)[1] % value(link).dim()


def _chain(tail: Node, behind: list[Node]) -> tuple[list[Node], list[Reorder]]:
    """The slices and cats that serve `tail` alone and follow a permute, in order, and those permutes."""
    links: list[Node] = []
    fronts: list[Reorder] = []
    frontier = {tail}
    while frontier:
        node = max(frontier)
        frontier.remove(node)
        if (behind or node is not tail) and not {*links, *behind}.issuperset(node.users):
            continue
        if front := _as_reorder(node):
            fronts.insert(0, front)
        elif operands := _operands(node):
            links.insert(0, node)
            frontier.update(operands)
    permuted = {front.nodes[-1] for front in fronts}
    for link in links:
        if permuted.intersection(_operands(link)):
            permuted.add(link)
    return [link for link in links if link in permuted], fronts


def _pays(before: list[Node], after: list[Node]) -> bool:
    """The count falls, or stays while permutes cancel; and it does not rise with dimension 0 counted too."""
    saved = _bytes_copied(filter(_is_counted, before)) - _bytes_copied(filter(_is_counted, after))
    cancels = not any(map(as_permute, after)) and sum(map(bool, map(as_permute, before))) > 1
    merges = not any(map(_operands, before))
    enough = known(saved >= 0) if cancels or merges else known(saved > 0)
    return enough and known(_bytes_copied(before) - _bytes_copied(after) >= 0)


def _is_counted(node: Node) -> bool:
    return not _operands(node) or _dimension(node) != 0


def _bytes_copied(nodes: Iterable[Node]) -> Any:
    return sum(value(node).numel() * value(node).element_size() for node in nodes if copies(node))
