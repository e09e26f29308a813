"""The table of readers, and what they share.

A reader turns one ATen call into IR, or raises Declined. It takes `out`, a node that has only the result's
type, and then the op's arguments in the order of its schema: nodes for tensors, sizes for integers, tuples
for lists.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from dnnl_ops.inference.constants import Computed, Constant
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.sizes import is_static
from dnnl_ops.native import Declined

_Function = TypeVar("_Function", bound=Callable[..., Any])

READERS: dict[Any, Callable[..., Any]] = {}
BODIES: dict[Any, Callable[..., Any]] = {}  # Fused ops of torch's, written out in simpler ones.


def _overloads(names: str) -> list[Any]:
    """Each name is `op` or `op.overload`. Those that this torch lacks are left out."""
    parts = [name.partition(".") for name in names.split()]
    found = [
        getattr(getattr(torch.ops.aten, op, None), overload or "default", None) for op, _, overload in parts
    ]
    return [op for op in found if op is not None]


def reads(names: str, table: dict[Any, Callable[..., Any]] = READERS) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        table.update(dict.fromkeys(_overloads(names), function))
        return function

    return register


def require(condition: Any, reason: str = "plans have no step for these arguments") -> None:
    if not condition:
        raise Declined(reason)


def is_constant(node: Node) -> bool:
    return node.op == "constant" or (node.op == "scalar" and is_static([node["value"]]))


def constant_of(node: Node | None) -> Constant | None:
    if node is None:
        return None
    require(is_constant(node), "its weight is not a parameter, or a function of parameters")
    if node.op == "scalar":
        return Computed(torch.full, (), node["value"], dtype=node.dtype, device="cpu")
    return node["value"]


def number(value: Any) -> float:
    require(isinstance(value, int | float))
    return float(value)
