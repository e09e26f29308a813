"""Recognise the batch norms and activations that can go into a convolution."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from dnnl_ops.compile.inference.graph import Graph, call_module, is_in_place, op_name, read
from dnnl_ops.torch_private.mkldnn import PostOp
from dnnl_ops.torch_private.modules import hooks

_NORM_RANKS = {nn.BatchNorm1d: 1, nn.BatchNorm2d: 2, nn.BatchNorm3d: 3, nn.SyncBatchNorm: None}
_SAME_NAME = ("relu", "hardsigmoid", "hardswish", "sigmoid", "tanh")


class Norm(NamedTuple):
    run: Callable[[Tensor], Tensor]
    rank: int | None  # the number of spatial dimensions that it insists on
    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    def fold(self, weight: Tensor, bias: Tensor | None, transposed_groups: int = 0) -> tuple[Tensor, Tensor]:
        """The weight and bias of a convolution that includes this norm."""
        scale = (self.variance.double() + self.eps).rsqrt()
        if self.weight is not None:
            scale = scale * self.weight
        shift = scale * (-self.mean if bias is None else bias.double() - self.mean)
        if self.bias is not None:
            shift = shift + self.bias
        if transposed_groups:  # Such a weight has a row for each input channel.
            rows = len(weight) // transposed_groups
            scale = scale.view(transposed_groups, -1).repeat_interleave(rows, 0)
        scale = scale.view(*scale.shape, *[1] * (weight.dim() - scale.dim()))
        return weight * scale.to(weight.dtype), shift.to(weight.dtype)


class Activation(NamedTuple):
    run: Callable[[Tensor], Tensor]
    post_op: PostOp
    in_place: bool


def as_norm(graph: Graph, node: fx.Node) -> Norm | None:
    """A batch norm that uses its running statistics, as a module or as a function of weights."""
    if node.target is call_module:
        module = graph.held[node.all_input_nodes[0]]
        if type(module) not in _NORM_RANKS or hooks(module) or module.training or len(node.args) != 2:
            return None
        statistics = module.running_mean, module.running_var, module.weight, module.bias
        norm = Norm(module, _NORM_RANKS[type(module)], *statistics, module.eps)
    elif node.target is nn.functional.batch_norm and graph.held.keys() >= set(node.all_input_nodes[1:]):
        defaults = dict.fromkeys(("running_mean", "running_var", "weight", "bias", "training", "momentum"))
        given: Any = fx.map_arg(read(node, **defaults, eps=1e-5), graph.held.__getitem__)
        mean, variance, weight, bias, training, _, eps = given
        statistics = mean, variance, weight, bias
        if training:
            return None
        norm = Norm(_bind(nn.functional.batch_norm, *statistics, eps=eps), None, *statistics, eps)
    else:
        return None
    return norm if norm.mean is not None and norm.variance is not None else None


def as_activation(node: fx.Node) -> Activation | None:
    if len(node.all_input_nodes) != 1 or not node.args or node.args[0] is not node.all_input_nodes[0]:
        return None
    match name := op_name(node):
        case "relu6":
            post_op = PostOp("hardtanh", [0.0, 6.0])
        case "hardtanh":
            post_op = PostOp(name, read(node, min_val=-1.0, max_val=1.0))
        case "leaky_relu":
            post_op = PostOp(name, read(node, negative_slope=0.01))
        case "gelu":
            post_op = PostOp(name, [], *read(node, approximate="none"))
        case "silu":
            post_op = PostOp("swish", [])
        case _ if name in _SAME_NAME:
            post_op = PostOp(name, [])
        case _:
            return None
    return Activation(_bind(callee(node), *node.args[1:], **node.kwargs), post_op, is_in_place(node))


def callee(node: fx.Node) -> Callable[..., Any]:
    return getattr(torch.Tensor, node.target) if isinstance(node.target, str) else node.target


def _bind(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Callable[[Tensor], Tensor]:
    return lambda input: function(input, *args, **kwargs)
