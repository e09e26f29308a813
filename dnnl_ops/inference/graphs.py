"""Reads and runs the nodes of Dynamo's graphs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from dnnl_ops import functional
from dnnl_ops.engines import stock
from dnnl_ops.torch_private.dynamo import example, hint, is_plain


def name_of(node: Node) -> str:
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", str(node.target))


def is_tensor(argument: Any) -> bool:
    return isinstance(argument, Node) and isinstance(example(argument), Tensor)


def obstacle(node: Node) -> str:
    """Why a plan cannot hold this node's tensors, or ""."""
    value = example(node)
    for tensor in value if isinstance(value, tuple | list) else [value]:
        if not is_plain(tensor) or tensor.device.type != "cpu" or tensor.layout is not torch.strided:
            return "plans hold only dense tensors on the CPU"
        if tensor.dtype is not torch.float32:
            return "plans are for float32"
        if tensor.requires_grad:
            return "it needs a gradient"
    return ""


def traced_shape(node: Node) -> tuple[int | None, ...]:
    """A tensor's sizes in the call that Dynamo traced. Other calls may have others."""
    return tuple(map(hint, example(node).shape))


def fixed_size(node: Node, dim: int) -> int | None:
    """A size that is the same in every call."""
    size = example(node).shape[dim]
    return size if type(size) is int else None


def evaluate(node: Node, value_of: Callable[[Node], Any], target: Any = None) -> Any:
    args, kwargs = map_arg(node.args, value_of), map_arg(node.kwargs, value_of)
    if node.op == "call_method":
        return getattr(args[0], name_of(node))(*args[1:], **kwargs)
    return (target or node.target)(*args, **kwargs)  # type: ignore[operator]


@cache
def _ours() -> dict[int, Callable[..., Any]]:
    return {id(theirs): getattr(functional, name) for name, theirs in stock.FUNCTIONS.items()}


def routed(node: Node) -> Callable[..., Any] | None:
    """Our own form of the node's function, if we have one."""
    return _ours().get(id(node.target))
