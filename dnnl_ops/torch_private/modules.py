"""What `optimize` needs to know about modules, and has no public way to ask."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as base
from torch.utils.hooks import RemovableHandle

from dnnl_ops.torch_private.eager import is_intercepted
from dnnl_ops.torch_private.shortcuts import is_tracing

# The dictionaries in a module's `__dict__` that hold its parts, and those that hold its hooks.
REGISTRIES = ("_parameters", "_buffers", "_modules")
HOOK_REGISTRIES = frozenset(name for name in vars(nn.Module()) if "_hooks" in name)

# Counts a tensor's in-place changes. Inference tensors have no such counter.
version = attrgetter("_version")


def child(module: nn.Module, name: str) -> nn.Module | None:
    """Also one that is there twice, which `named_children` leaves out."""
    return module._modules.get(name)


def hooks(module: nn.Module) -> list[Callable[..., Any]]:
    """The module's forward hooks and pre-hooks. torch lets you add them, but not list them."""
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def hooks_ever_added() -> int:
    """To any module or tensor."""
    return RemovableHandle.next_id


def is_observed() -> bool:
    """Whether something is watching or changing each op or module, and expects the model's own."""
    return bool(
        is_tracing()
        or torch.is_autocast_enabled("cpu")
        or is_intercepted()
        or torch._C._is_torch_function_mode_enabled()
        or base._global_forward_hooks
        or base._global_forward_pre_hooks
    )
