"""Notices edits to a model, in place of those of Dynamo's guards that look at it.

Dynamo checks thousands of attributes before each call, which takes as long as a small network does. Python
counts the changes to each dictionary, and reading those counts is ten times quicker.
"""

import re
from collections.abc import Callable
from functools import partial
from operator import attrgetter, is_
from typing import Any

import torch
from torch import Tensor, nn

from dnnl_ops.torch_private.dynamo import MODULE_IN_GUARDS, dictionary_version
from dnnl_ops.torch_private.modules import HOOK_REGISTRIES, REGISTRIES, child, hooks, hooks_ever_added

_STEP = re.compile(r"\._modules\['([^'\\]*)'\]|\.forward\._original\.__self__|\.forward\._module\b")
_IN_DICTIONARY = re.compile(r"\.__dict__\['(\w+)'\]")
_CALL = re.compile(r"type\((.*\.forward)\)\.__call__")
_ATTRIBUTE = re.compile(r"\.(\w+)(.*)")
_ITEMS = re.compile(r"(\[(\d+|'[^'\\]*')\])*")
_OF_FAST_FORWARD = ("", "._original", "._original.__func__", ".__call__")
_needs_gradient = attrgetter("requires_grad")


class Watch:
    def __init__(self, module: nn.Module, is_restless: bool) -> None:
        """The numbers of a restless model are left to Dynamo, which can make variables of them."""
        self._root, self._is_restless, self._has_changed = module, is_restless, False
        self._modules = list(module.modules())
        self._read: dict[int, dict[str, Any]] = {}  # for each module, the attributes that graphs rely on
        self._dictionaries: list[dict[str, Any]] = []
        self._tests: list[Callable[[], bool]] = []
        # For each tensor's id, the tensors whose version counters tell that it has changed.
        self.companions: dict[int, list[Tensor]] = {}
        for part in self._modules:
            self._add(part)
        self.tensors = [group[0] for group in self.companions.values()]
        self._addresses = list(map(Tensor.data_ptr, self.tensors))
        self._versions = list(map(dictionary_version, self._dictionaries))
        self._hooks = hooks_ever_added()

    def _add(self, module: nn.Module) -> None:
        attributes = vars(module)
        read = self._read[id(module)] = {
            name: attributes[name] for name in (*REGISTRIES, *HOOK_REGISTRIES, "training", "forward")
            if name in attributes
        }  # fmt: skip
        self._dictionaries.append(attributes)
        self._tests.append(partial(_holds, attributes, set(attributes), read))
        for name in REGISTRIES:
            registry = attributes[name]
            if registry or not _is_layer(module):
                self._dictionaries.append(registry)
                self._tests.append(partial(_equals, registry, registry.copy()))
        own = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        # Training changes a batch norm's statistics unseen, but not its count of batches.
        counters = [x for x in own if x is getattr(module, "num_batches_tracked", None) and _is_plain(x)]
        for tensor in filter(_is_plain, own):
            self.companions.setdefault(id(tensor), [tensor]).extend(counters)

    def covers(self, guard: str) -> bool:
        """Whether Dynamo may drop its guard on this expression. If so, it is watched from now on."""
        guard = _IN_DICTIONARY.sub(r".\1", guard)
        if call := _CALL.fullmatch(guard):
            guard = call[1]
        if not guard.startswith(MODULE_IN_GUARDS):
            return False
        module: Any = self._root
        at = len(MODULE_IN_GUARDS)
        while step := _STEP.match(guard, at):
            module, at = module if step[1] is None else child(module, step[1]), step.end()
            if id(module) not in self._read:
                return False
        if at == len(guard):
            return True
        found = _ATTRIBUTE.fullmatch(guard, at)
        if not found:
            return False
        name, rest = found.groups()
        if name in HOOK_REGISTRIES or name in (*REGISTRIES, "__dict__"):
            item = vars(module).get(name, {}).get(rest[2:-2], module)
            return not rest or item is None or id(item) in self.companions
        if name not in vars(module):
            return False
        value = vars(module)[name]
        if name == "forward":
            return type(value).__name__ == "FastForward" and rest in _OF_FAST_FORWARD
        if _is_immutable(value, _is_layer(module) or not self._is_restless) and _ITEMS.fullmatch(rest):
            self._read[id(module)].setdefault(name, value)
            return True
        return False

    def fixes(self, expression: str, value: Any) -> bool:
        """Whether the expression gives this very tensor for as long as nothing has changed."""
        return id(value) in self.companions and self.covers(expression)

    def changed(self) -> bool:
        if self._has_changed:
            return True
        versions, added = list(map(dictionary_version, self._dictionaries)), hooks_ever_added()
        if versions != self._versions:
            pairs = zip(self._tests, versions, self._versions, strict=True)
            self._has_changed |= not all(test() for test, new, old in pairs if new != old)
            self._versions = versions
        if added != self._hooks:
            self._has_changed |= any(map(hooks, self._modules[1:]))
            self._hooks = added
        if list(map(Tensor.data_ptr, self.tensors)) != self._addresses:
            self._has_changed = True
        return self._has_changed

    def needs_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(map(_needs_gradient, self.tensors))


def _is_layer(module: nn.Module) -> bool:
    """Whether it is one of torch's own, which do not look for new children or parameters."""
    is_container = isinstance(
        module, nn.Sequential | nn.ModuleList | nn.ModuleDict | nn.ParameterList | nn.ParameterDict
    )
    return type(module).__module__.startswith("torch.nn.modules.") and not (
        is_container or type(module) is nn.Module
    )


def _is_plain(tensor: Tensor) -> bool:
    is_dense = type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided
    return is_dense and not tensor.is_nested and not tensor.is_inference()


def _is_immutable(value: Any, numbers: bool) -> bool:
    if type(value) is tuple:
        return all(_is_immutable(item, numbers) for item in value)
    return type(value) in (type(None), bool, str) or (numbers and type(value) in (int, float))


def _holds(attributes: dict[str, Any], names: set[str], read: dict[str, Any]) -> bool:
    return attributes.keys() == names and all(
        attributes[name] is value or (_is_immutable(value, True) and repr(attributes[name]) == repr(value))
        for name, value in read.copy().items()
    )


def _equals(registry: dict[str, Any], saved: dict[str, Any]) -> bool:
    return list(registry) == list(saved) and all(map(is_, registry.values(), saved.values()))
