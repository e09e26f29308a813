"""Private ways round public calls that cost microseconds, which is as much as a small pool takes."""

from collections.abc import Callable
from typing import Any

import torch

# empty_on_cpu(shape, strides, dtype): torch.empty_strided without its argument parser and the dispatcher.
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]

# torch.jit.is_tracing() is two Python calls round this one.
is_tracing = torch._C._is_tracing


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without the Python layer that prepares for torch.func, for plain tensors only."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]
