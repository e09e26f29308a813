"""What `optimize` needs to know about modules, and has no public way to ask."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as base

# The dictionaries in a module's `__dict__` that decide what a call of it computes.
REGISTRIES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
# The rest of what `nn.Module.__init__` puts there, except `training`.
BOOKKEEPING = frozenset(name for name in vars(nn.Module()) if name.startswith("_")) - set(REGISTRIES)

# Counts a tensor's in-place changes. Inference tensors have no such counter.
version = attrgetter("_version")


def hooks(module: nn.Module) -> list[Callable[..., Any]]:
    """The module's forward hooks and pre-hooks. torch lets you add them, but not list them."""
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def has_global_hooks() -> bool:
    """Whether `register_module_forward_hook` or its kin want to see every module's call."""
    return bool(base._global_forward_hooks or base._global_forward_pre_hooks)


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward AD is active: their tensors look like plain ones."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


@contextmanager
def intercept_calls(modules: Iterable[nn.Module], handler: Callable[..., Any]) -> Iterator[None]:
    """Turn `module(*args)` into `handler(module, call, *args)`, ahead of its hooks, for these modules only.

    fx's own tracer replaces `nn.Module.__call__`, which would reach every model in every thread.
    """
    modules = list(modules)
    for module in modules:
        vars(module)["_call_impl"] = partial(handler, module, module._call_impl)
    try:
        yield
    finally:
        for module in modules:
            del vars(module)["_call_impl"]
