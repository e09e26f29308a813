"""Find a convolution in a traced graph, and take into it the layers that follow."""

from collections.abc import Callable, Container
from typing import Any

import torch
from torch import Tensor, fx

from dnnl_ops.compile.inference.convolution import Convolution, Residual
from dnnl_ops.compile.inference.graph import Graph, op_name, read, reads_metadata
from dnnl_ops.compile.inference.layers import Norm, as_activation, as_norm, callee
from dnnl_ops.torch_private.mkldnn import Window

_TRANSPOSED = ("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")


def fuse_convolution(
    graph: Graph, node: fx.Node, owned: Container[fx.Node]
) -> tuple[Convolution, fx.Node | None] | None:
    """A step for a 2-D or 3-D convolution, and the tensor that it adds to, which is one of `owned`.

    The layers that it takes in are erased, so `node` then stands for the last of them.
    """
    if op_name(node) not in ("conv2d", "conv3d") or not (weights := _weights(graph, node)):
        return None
    weight, bias = weights
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    if not (has_onednn and weight.dtype == torch.float32 and (window := _window(node, weight))):
        return None
    step, total = Convolution(weight, bias, window), None
    step.norm = _take_norm(graph, node, len(weight), weight.dim() - 2)

    user = node.next  # A sum may broadcast, so here even a reader of the shape would notice.
    if (
        list(node.users) == [user]
        and op_name(user) == "add"
        and not user.kwargs
        and len(user.all_input_nodes) == 2
    ):
        (other,) = (operand for operand in user.all_input_nodes if operand is not node)
        if other in owned and max(other.users) is user and other is not node.args[0]:
            function, rest = callee(user), user.args[2:]
            if rest in ((), ("add",)):
                step.residual = Residual(lambda a, b: function(a, b, *rest), user.args[0] is node)
                total = other
                _absorb(node, user)

    user = _only_user(node)
    if user and (activation := as_activation(user)) and (not total or activation.post_op.name == "relu"):
        step.activation = activation
        _absorb(node, user)
    return step, total


def fold_other_convolution(graph: Graph, node: fx.Node) -> None:
    """Fold the batch norm after a 1-D or transposed convolution, which stays stock's."""
    name = op_name(node)
    if name not in ("conv1d", *_TRANSPOSED) or not (weights := _weights(graph, node)):
        return
    weight, bias = weights
    *_, groups = read(node, weight=None, bias=None, stride=1, padding=0, other=0, groups=1)
    transposed_groups = groups if name in _TRANSPOSED else 0
    channels = weight.shape[1] * groups if transposed_groups else len(weight)
    if weight.dtype != torch.float32 or not (norm := _take_norm(graph, node, channels, weight.dim() - 2)):
        return
    convolve, rest, kwargs = callee(node), node.args[3:], dict(node.kwargs)
    folded = norm.fold(weight, bias, transposed_groups)

    def run(input: Tensor) -> Tensor:
        if input.dim() == weight.dim():
            return convolve(input, *folded, *rest, **kwargs)
        return norm.run(convolve(input, weight, bias, *rest, **kwargs))

    node.target, node.args, node.kwargs = _call, (graph.hold(run), node.args[0]), {}


def _call(function: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    return function(input)


def _weights(graph: Graph, node: fx.Node) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias, if they are the model's own plain tensors and all but the input is constant."""
    if len(node.args) < 3 or not graph.held.keys() >= set(node.all_input_nodes[1:]):
        return None
    weights: Any = fx.map_arg(node.args[1:3], graph.held.get)
    weight, bias = weights
    plain = all(type(t) in (Tensor, torch.nn.Parameter) and t.is_cpu for t in weights if t is not None)
    # Only read here: a graph that writes to a weight uses it elsewhere too.
    private = all(op_name(user) == op_name(node) for held in node.all_input_nodes[1:] for user in held.users)
    return (weight, bias) if weight is not None and plain and private and weight.numel() else None


def _window(node: fx.Node, weight: Tensor) -> Window | None:
    kernel = weight.shape[2:]
    if op_name(node) != f"conv{len(kernel)}d":
        return None

    def sizes(given: Any) -> list[int]:
        given = [given] if isinstance(given, int) else list(given)
        return given * len(kernel) if len(given) == 1 else given

    _, _, stride, padding, dilation, groups = read(
        node, weight=0, bias=0, stride=1, padding=0, dilation=1, groups=1
    )
    if padding == "same":
        spans = [step * (size - 1) for step, size in zip(sizes(dilation), kernel, strict=True)]
        if any(span % 2 for span in spans):
            return None
        padding = [span // 2 for span in spans]
    return Window(sizes(0 if padding == "valid" else padding), sizes(stride), sizes(dilation), groups)


def _take_norm(graph: Graph, node: fx.Node, channels: int, rank: int) -> Norm | None:
    user = _only_user(node)
    norm = as_norm(graph, user) if user else None
    if not user or not norm or norm.rank not in (rank, None) or len(norm.mean) != channels:
        return None
    _absorb(node, user)
    return norm


def _only_user(node: fx.Node) -> Any:
    """The one node that reads the values. timm's norms check the rank first."""
    users = [user for user in node.users if not reads_metadata(user)]
    return users[0] if len(users) == 1 else None


def _absorb(node: fx.Node, user: fx.Node) -> None:
    user.replace_all_uses_with(node)
    node.graph.erase_node(user)
