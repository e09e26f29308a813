"""The backend of our own kernels."""

from collections.abc import Callable

import torch

from dnnl_ops.inference.backends.simd import (
    attention,
    convolution,
    elementwise,
    joining,
    matmul,
    norms,
    resizing,
    views,
    windows,
)
from dnnl_ops.inference.ir import NARROW, Node
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.values import Value

_LOWERINGS: dict[str, Callable[[Builder, Node], Value]] = {
    op: function
    for module in (attention, convolution, elementwise, joining, matmul, norms, resizing, views)
    for op, function in module.LOWERINGS.items()
}
_DTYPES = frozenset((torch.float32, torch.int64, torch.int32, torch.uint8, torch.bool))
# These take masks and positions too.
_ANY_DTYPE = {*views.LOWERINGS, *joining.LOWERINGS, *elementwise.OPERATIONS, "reduce", "cumsum", "repeat"}


def refusal(node: Node) -> str:
    if node.op not in _LOWERINGS:
        return "plans have no such step"
    dtypes = {
        torch.float32 if x.dtype in NARROW else x.dtype for x in (node, *node.inputs)
    }  # as `widen` does
    if not dtypes <= (_DTYPES if node.op in _ANY_DTYPE else {torch.float32}):
        return "plans are for float32"
    if node.op in ("reduce", "cumsum") and torch.uint8 in dtypes:
        return "plans do not reduce bytes"
    return "a tensor is empty" if any(0 in x.shape for x in (node, *node.inputs)) else ""


def lower(builder: Builder, node: Node) -> Value:
    if node.op == "convolution" and node["format"]:
        return windows.lower(builder, node)
    return _LOWERINGS[node.op](builder, node)
