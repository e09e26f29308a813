"""Private ways round public calls that cost microseconds, which is as much as a small pool takes."""

import pkgutil
from collections.abc import Callable
from typing import Any

import torch


def optional(name: str, otherwise: Any) -> Any:
    """What "module:attribute" names, if this torch has it. A missing shortcut costs only speed."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return otherwise


# empty_on_cpu(shape, strides, dtype): torch.empty_strided without its argument parser and the dispatcher.
empty_on_cpu = optional(
    "torch._C:_dynamo.guards._empty_strided_cpu",
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu"),
)

# on_same_storage(tensor, shape, strides, 0): like as_strided, but the result does not keep the tensor alive.
on_same_storage = optional(
    "torch._C:_dynamo.guards._reinterpret_tensor",
    lambda tensor, shape, strides, offset: tensor.new_empty(0).set_(
        tensor.untyped_storage(), offset, shape, strides
    ),
)

# torch.jit.is_tracing() is two Python calls round this one.
is_tracing = optional("torch._C:_is_tracing", torch.jit.is_tracing)


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without the Python layer that prepares for torch.func, for plain tensors only."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)
