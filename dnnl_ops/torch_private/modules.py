"""What `optimize` needs to know about modules, and has no public way to ask."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.modules import batchnorm, dropout
from torch.nn.modules import module as base
from torch.utils.hooks import RemovableHandle

from dnnl_ops.torch_private.eager import is_intercepted
from dnnl_ops.torch_private.shortcuts import is_tracing, optional

# The dictionaries in a module's `__dict__` that hold its parts, and those that hold its hooks.
REGISTRIES = ("_parameters", "_buffers", "_modules")
HOOK_REGISTRIES = frozenset(name for name in vars(nn.Module()) if "_hooks" in name)

# Layers that compute something else in training mode.
MODAL_LAYERS = (dropout._DropoutNd, batchnorm._NormBase, nn.MultiheadAttention, nn.RNNBase, nn.RReLU)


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
        or is_intercepted()
        or torch._C._is_torch_function_mode_enabled()
        or base._global_forward_hooks
        or base._global_forward_pre_hooks
    )


def _counts_attribute_changes(version: Callable[[dict[str, Any]], Any]) -> bool:
    module = nn.Identity()
    attributes = vars(module)
    before = version(attributes)
    module.training = False
    return bool(version(attributes) != before)


def _always_new(dictionary: dict[str, Any]) -> object:
    return object()


# A value that differs whenever the dictionary has changed.
dictionary_version = optional("torch._C:_dynamo.guards.dict_version", _always_new)
if not _counts_attribute_changes(dictionary_version):
    dictionary_version = _always_new


def version_spans(dictionaries: list[dict[str, Any]]) -> list[tuple[int, int]] | None:
    """The address and length of each one's version, if this Python keeps that in the dictionary itself."""
    offset, probe = object.__basicsize__ + 8, {"": 0}
    for value in (1, 2):
        probe[""] = value
        if ctypes.c_uint64.from_address(id(probe) + offset).value != dictionary_version(probe):
            return None
    return [(id(dictionary) + offset, 8) for dictionary in dictionaries]
