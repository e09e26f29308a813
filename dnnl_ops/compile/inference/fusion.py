"""Rewrite a traced graph: fused convolutions, our pooling, and channels_last wherever nothing can see it."""

import operator
from typing import Any

import torch
from torch import Tensor, fx, nn

from dnnl_ops import functional
from dnnl_ops.compile.inference.folding import fold_other_convolution, fuse_convolution
from dnnl_ops.compile.inference.graph import Graph, call_module, is_in_place, op_name, reads_metadata
from dnnl_ops.compile.inference.layers import as_activation, as_norm
from dnnl_ops.compile.inference.layout import binary_swapped, restore, still_finite
from dnnl_ops.engines import stock
from dnnl_ops.problem.ops import OPS

_OURS = {*stock.FUNCTIONS, "local_response_norm", "lp_pool1d", "lp_pool2d", "lp_pool3d"}
# Each takes either layout, answers contiguous input in kind, and makes no NaN from finite numbers.
_FOLLOWERS = {*OPS, "elu", "interpolate", "mean", "mish", "pad", "pixel_shuffle", "prelu", "softplus"}
_BINARY = ("add", "sub", "mul")
_DROPOUTS = ("dropout", "dropout2d", "dropout3d")


def fuse(graph: Graph, weights: list[Tensor]) -> None:
    for node in graph.nodes:
        name = op_name(node)
        if name in _DROPOUTS and node.kwargs.get("training") is False:
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)
        elif _is_pooling(node):
            node.target = getattr(functional, name)
        elif is_in_place(node) and as_activation(node):
            _replace_later_uses(node.all_input_nodes[0], node)
    walk = _Walk(graph, weights)
    for node in graph.nodes:
        if node.op != "placeholder" and node not in walk.added:
            walk.visit(node)


def _is_pooling(node: fx.Node) -> bool:
    """Whether `functional` has a function of this name that stands for the node's."""
    name = op_name(node)
    if name not in _OURS:
        return False
    twins = getattr(nn.functional, name), stock.FUNCTIONS.get(name)
    return node.target in (*twins, torch.max_pool1d, torch.max_pool2d, torch.max_pool3d)


class _Walk:
    def __init__(self, graph: Graph, weights: list[Tensor]) -> None:
        self.graph = graph
        self.added: set[fx.Node] = set()
        # The tensors that only known ops have seen, so that nothing aliases them; and each one's flag.
        self.swapped: dict[fx.Node, Any] = {}
        self.finite: Any = all(still_finite(True, weight) for weight in weights)

    def visit(self, node: fx.Node) -> None:
        name, inputs = op_name(node), node.all_input_nodes
        if fused := fuse_convolution(self.graph, node, self.swapped):
            self._convolution(node, *fused)
        elif not any(source in self.swapped for source in inputs):
            fold_other_convolution(self.graph, node)
        elif reads_metadata(node):
            pass
        elif name in _BINARY and len(node.args) >= 2:
            self._binary(node)
        elif name in ("cat", "concat") and node.args and isinstance(node.args[0], tuple | list):
            flags = [self._enter(node, source) for source in inputs]
            self.swapped[node] = self._call(node, any, list(dict.fromkeys(flags)))
        elif (source := self._followed(node)) in self.swapped:
            for other in inputs:
                self._enter(node, other)
            self.swapped[node] = self.swapped[source]
            if is_in_place(node):
                _replace_later_uses(source, node)
        else:
            for source in inputs:
                self._leave(node, source)
            fold_other_convolution(self.graph, node)

    def _followed(self, node: fx.Node) -> Any:
        """The input whose layout the result follows, if the op is known to be such."""
        if as_norm(self.graph, node):
            return node.args[1 if node.target is call_module else 0]
        is_known = as_activation(node) or (
            op_name(node) in _FOLLOWERS and not node.kwargs.get("return_indices")
        )
        return node.args[0] if is_known and node.args else None

    def _convolution(self, node: fx.Node, step: Any, total: fx.Node | None) -> None:
        flag = self._enter(node, node.args[0])
        args = self.graph.hold(step), node.args[0], flag, self.finite
        if total:
            pair = self._call(node, type(step).run_residual, *args, total, self.swapped[total])
        else:
            pair = self._call(node, type(step).run, *args)
        self.swapped[node] = self._call(node, operator.getitem, pair, 1)
        node.target, node.args, node.kwargs = operator.getitem, (pair, 0), {}

    def _binary(self, node: fx.Node) -> None:
        first, second = node.args[:2]
        flags = self._enter(node, first), self._enter(node, second)
        if not is_in_place(node):
            self.swapped[node] = self._call(
                node.next, binary_swapped, node, first, flags[0], second, flags[1]
            )
        elif isinstance(first, fx.Node) and first in self.swapped:
            self.swapped[node] = flags[0]
            _replace_later_uses(first, node)

    def _enter(self, node: fx.Node, source: Any) -> Any:
        """The flag of one of `node`'s inputs. One from outside is searched for NaN first."""
        if not isinstance(source, fx.Node) or source in self.graph.held:
            return False
        if source not in self.swapped:
            self.finite = self._call(node, still_finite, self.finite, source)
        return self.swapped.get(source, False)

    def _leave(self, node: fx.Node, source: fx.Node) -> None:
        """An unknown op may keep or change its input, so from here on everything uses the restored tensor."""
        if source in self.swapped:
            _replace_later_uses(source, self._call(node, restore, source, self.swapped.pop(source)))

    def _call(self, before: fx.Node, function: Any, *args: Any) -> fx.Node:
        with self.graph.inserting_before(before):
            node = self.graph.call_function(function, args)
        self.added.add(node)
        return node


def _replace_later_uses(old: fx.Node, new: fx.Node) -> None:
    old.replace_all_uses_with(new, lambda user: user > new)
