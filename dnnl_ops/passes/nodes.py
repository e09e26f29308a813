"""Questions about any node of an ATen graph."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true as known

from dnnl_ops.torch_private.graphs import is_fake, schema

aten = torch.ops.aten

# Elementwise, though torch does not tag them so.
_UNTAGGED_ELEMENTWISE = {
    aten._to_copy.default,
    aten.celu.default,
    aten.elu.default,
    aten.gelu.default,
    aten.hardsigmoid.default,
    aten.hardswish.default,
    aten.hardtanh.default,
    aten.leaky_relu.default,
    aten.log_sigmoid.default,
    aten.mish.default,
    aten.relu6.default,
    aten.selu.default,
    aten.softplus.default,
    aten.softshrink.default,
    torch.ops.prims.convert_element_type.default,
}


def value(node: Node) -> Any:
    """The fake result that tracing recorded, or None."""
    return node.meta.get("val")


def is_traced_tensor(node: Any) -> bool:
    return isinstance(node, Node) and is_fake(value(node)) and value(node).layout == torch.strided


def arguments(node: Node) -> list[Any]:
    """An op's arguments in the order of its signature, with the defaults filled in."""
    signature = schema(node.target)
    assert signature is not None
    rest = signature.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(argument.name, argument.default_value) for argument in rest)]


def has_tag(node: Node, tag: torch.Tag) -> bool:
    return tag in getattr(node.target, "tags", ())


def may_mutate(node: Node) -> bool:
    """True also for what we cannot see into: modules, subgraphs and Python functions."""
    if signature := schema(node.target):
        return signature.is_mutable
    is_scalar = isinstance(value(node), int | float | torch.SymInt | torch.SymFloat | torch.SymBool)
    return node.op.startswith("call") and node.target is not operator.getitem and not is_scalar


def may_alias(node: Node) -> bool:
    """Whether the result can share memory with the first argument."""
    signature = schema(node.target)
    if signature is None:
        return node.target is operator.getitem
    return node.target is aten._unsafe_view.default or any(out.alias_info for out in signature.returns)


def copies(node: Node) -> bool:
    """Whether the result is new memory, for the strides that tracing saw."""
    if node.target is aten.contiguous.default:
        return not is_contiguous(value(node.all_input_nodes[0]))
    return not may_alias(node)


def is_elementwise(node: Node) -> bool:
    listed = has_tag(node, torch.Tag.pointwise) or node.target in _UNTAGGED_ELEMENTWISE
    return listed and not may_mutate(node) and not has_tag(node, torch.Tag.nondeterministic_seeded)


def known_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two lists of sizes are equal for every value of their symbols."""
    return len(first) == len(second) and all(known(a == b) for a, b in zip(first, second, strict=True))


def is_contiguous(tensor: torch.Tensor) -> bool:
    """`Tensor.is_contiguous`, without the guards that it puts on symbolic sizes."""
    expected = 1
    for size, stride in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
        if not (known(size == 1) or known(stride == expected)):
            return known(tensor.numel() == 0)
        expected = expected * size
    return True
