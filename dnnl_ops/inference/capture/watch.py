"""Notices edits to a model, in place of those of Dynamo's guards that look at it.

Dynamo checks thousands of attributes before each call, which takes as long as a small network does. Python
counts the changes to each dictionary, and reading those counts is ten times quicker.
"""

import gc
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import nn

from dnnl_ops.inference.capture.readings import ABSENT, ANYTHING, FIELDS, Dictionary, Fields, is_immutable
from dnnl_ops.inference.weights import Weight, Weights, is_plain
from dnnl_ops.native.watch import Snapshot
from dnnl_ops.torch_private.guards import Access, Condition, Guard, Path
from dnnl_ops.torch_private.modules import (
    REGISTRIES,
    dictionary_version,
    hooks,
    hooks_ever_added,
    version_spans,
)

_MOST_CHANGES = 8
_needs_gradient = attrgetter("tensor.requires_grad")

Entry = tuple[int, Any]  # the id of a dictionary, and a key


class _Unwatched(Exception):
    """A path goes through something that can change unseen."""


class Watch:
    def __init__(self, module: nn.Module, volatile: set[Entry]) -> None:
        """What is `volatile` keeps changing, and is left to Dynamo.

        Such a buffer is an input, not a constant.
        """
        self._root, self._volatile = module, volatile
        self._modules = {id(part): part for part in module.modules()}
        self._registries = {
            id(vars(part)[registry]): f"{name}.".lstrip(".")
            for name, part in module.named_modules()
            for registry in REGISTRIES[:2]
        }
        self._objects: dict[int, Any] = dict(self._modules)  # whose classes are watched
        self._dictionaries: dict[int, Dictionary] = {}
        self._found: dict[Path, Any] = {}
        self._weights: dict[tuple[int, str], Weight] = {}
        self._fields = Fields()
        self.globals: dict[str, Any] = {}  # those of the traced function: the modules that Dynamo imports
        self.probes: list[Callable[[], Any]] = []  # of anything else that a trace has read

    def covers(self, guard: Guard) -> bool:
        """Whether Dynamo may drop a guard. If so, it is watched from now on."""
        if guard.condition in (Condition.GLOBAL_STATE, Condition.NO_HOOKS):
            return True
        try:
            return guard.condition is not Condition.OTHER and self._covers(guard)
        except _Unwatched:
            return False

    def _covers(self, guard: Guard) -> bool:
        condition, value = guard.condition, self._find(guard.path, peek=guard.condition is Condition.TYPE)
        if isinstance(value, Weight):
            return condition is Condition.TENSOR
        if condition is Condition.ALIAS:
            return not isinstance(self._find(guard.detail), Weight)
        if condition is Condition.ATTRIBUTE:
            self._attribute(value, guard.detail, only_presence=True)
        elif condition is Condition.KEYS and type(value) is not tuple:
            watched = self._watch(value)
            if guard.detail is None:
                watched.keys = list(value)
            else:
                watched.values.setdefault(guard.detail, ANYTHING if guard.detail in value else ABSENT)
        elif condition is Condition.CODE and type(value) is FunctionType:
            self._fields.read(value, "__code__")
        elif condition is Condition.VALUE:
            return is_immutable(value) or type(value) is CodeType
        elif condition is Condition.TYPE:
            self._objects[id(value)] = value
        return condition is not Condition.TENSOR

    def weight_at(self, path: Path | None) -> Weight | None:
        try:
            value = self._find(path, peek=True)
        except _Unwatched:
            return None
        return value if isinstance(value, Weight) else None

    def _find(self, path: Path | None, peek: bool = False) -> Any:
        """What a path leads to, and will as long as nothing has changed.

        With `peek` only its type matters, so a number is left to Dynamo, which can make a variable of it.
        """
        if path == ((Access.ARGUMENT, "module"),):
            return self._root
        if not path or path[-1][0] in (Access.ARGUMENT, Access.OTHER):
            raise _Unwatched
        if path not in self._found:
            access, key = path[-1]
            owner: Any = None if access is Access.GLOBAL else self._find(path[:-1])
            if access is Access.GLOBAL:
                found = self._item(self.globals, key)
            elif access is Access.ITEM and type(owner) is tuple:
                found = owner[key]
            elif access is Access.ITEM:
                found = self._item(owner, key, peek)
            elif access is Access.KEY:
                keys = self._watch(owner).keys = list(owner)
                found = keys[key]
            elif access is Access.TYPE or key == "__class__":
                found = self._class_of(owner)
            else:
                found = self._attribute(owner, key, peek)
            if isinstance(found, torch.Tensor):
                raise _Unwatched
            self._found[path] = found
        return self._found[path]

    def _class_of(self, owner: Any) -> type:
        if isinstance(owner, Weight):
            raise _Unwatched
        self._objects[id(owner)] = owner
        return type(owner)

    def _watch(self, dictionary: Any) -> Dictionary:
        # A change in an OrderedDict's order leaves no mark. Empty ones hold hooks, and are in many guards.
        if type(dictionary) is not dict and (type(dictionary) is not OrderedDict or dictionary):
            raise _Unwatched
        return self._dictionaries.setdefault(id(dictionary), Dictionary(dictionary))

    def _item(self, dictionary: Any, key: Any, peek: bool = False) -> Any:
        watched, value, name = self._watch(dictionary), dictionary.get(key, ABSENT), (id(dictionary), key)
        if id(dictionary) in self._registries and name not in self._volatile and is_plain(value):
            watched.values[key] = ANYTHING
            if name not in self._weights:
                self._weights[name] = Weight.at(dictionary, key, self._registries[id(dictionary)] + key)
            return self._weights[name]
        if (
            isinstance(value, torch.Tensor)
            or name in self._volatile
            or (peek and type(value) in (int, float))
        ):
            raise _Unwatched
        watched.values[key] = value
        return value

    def _attribute(self, owner: Any, name: str, peek: bool = False, only_presence: bool = False) -> Any:
        if name in FIELDS.get(type(owner), ()):
            return self._fields.read(owner, name)
        if isinstance(owner, type):
            if name in ("__dict__", "__mro__", "__name__"):
                return _namespace(owner) if name == "__dict__" else self._fields.read(owner, name)
            places, kind = list(map(_namespace, owner.__mro__[:-1])), type(owner)
        else:
            kind = self._class_of(owner)
            if not kind.__dictoffset__:
                raise _Unwatched
            if name == "__dict__":
                return vars(owner)
            places = [vars(owner), *map(_namespace, kind.__mro__[:-1])]
            places += [vars(owner)[registry] for registry in REGISTRIES if isinstance(owner, nn.Module)]
        if hasattr(type(getattr(kind, name, None)), "__set__"):
            raise _Unwatched
        # Dynamo has traced through any `__getattribute__`, so what counts is what `object`'s would find.
        for place in places:
            if name in place and only_presence:
                return self._watch(place).values.setdefault(name, ANYTHING)
            if (found := self._item(place, name, peek)) is not ABSENT:
                if place is not places[0] and type(found) is not FunctionType and hasattr(found, "__get__"):
                    raise _Unwatched
                return found
        if not only_presence or getattr(kind, "__getattr__", None) not in (None, nn.Module.__getattr__):
            raise _Unwatched
        return ABSENT

    def start(self, traced: Iterable[CodeType]) -> None:
        """After the trace. Dynamo takes the methods of modules as fixed, so these are watched here."""
        names = {
            "forward",
            "__call__",
            "__getattr__",
            "__getattribute__",
            *(x for code in traced for x in code.co_names),
        }
        for base in {base for kind in {*map(type, self._modules.values())} for base in kind.__mro__[:-1]}:
            namespace = _namespace(base)
            for name in names:
                value = namespace.get(name, ABSENT)
                if value is ABSENT or hasattr(value, "__get__"):
                    self._watch(namespace).values[name] = value
                if type(value) is FunctionType and base is not nn.Module:
                    self._fields.read(value, "__code__")
        for part in self._modules.values():
            for name in ("forward", "_modules"):
                self._item(vars(part), name)
            if type(children := vars(part)["_modules"]) is dict and children:
                self._watch(children).values.update(children)
        self._live = [dictionary.live for dictionary in self._dictionaries.values()]
        self._versions, self._hooks = list(map(dictionary_version, self._live)), hooks_ever_added()
        self._version_spans, self._changes = version_spans(self._live), 0
        self._stamps: Snapshot | None = None
        self._broken: set[int] = set()
        self._classes = [
            *map(type, self._objects.values())
        ]  # They must stay, so that none takes their place.
        self._types = Snapshot((address + object.__basicsize__ - 8, 8) for address in self._objects)
        parts = [part for part in self._modules.values() if part is not self._root]
        self._unhooked = [part for part in parts if not hooks(part)]
        self.probes += [partial(hooks, part) for part in parts if hooks(part)]
        self._answers = [probe() for probe in self.probes]
        self.weights = Weights(self._weights.values())
        self._found.clear()

    def holds(self) -> bool:
        """Whether the model is as it was traced. A change that is undone leaves no mark."""
        if not (self._stamps and self._stamps.holds()):
            self._reread_dictionaries()
        if self._broken or not (self._types.holds() and self._fields.hold()):
            return False
        if (added := hooks_ever_added()) != self._hooks:
            if any(map(hooks, self._unhooked)):
                return False
            self._hooks = added
        return self._answers == [probe() for probe in self.probes] and self.weights.refresh()

    def _reread_dictionaries(self) -> None:
        spans = self._version_spans  # They are read first, so that no change in between is missed.
        stamps, versions = spans and Snapshot(spans), list(map(dictionary_version, self._live))
        if versions != self._versions:
            rows = zip(self._dictionaries.items(), versions, self._versions, strict=True)
            changed = dict(item for item, new, old in rows if new != old)
            self._broken = self._broken - changed.keys() | {
                key for key, x in changed.items() if not x.holds()
            }
            if not self._registries.keys().isdisjoint(changed):
                self.weights.reload()
            self._versions, self._changes = versions, self._changes + 1
        if self._changes > _MOST_CHANGES:  # The model writes to itself, and a snapshot would never hold.
            self._version_spans = None
        self._stamps = stamps or None

    def replaced(self) -> set[Entry]:
        """The entries that now hold another object of the same type, such as a list that each call makes."""
        return {
            (address, key)
            for address in self._broken
            for key, before in self._dictionaries[address].values.items()
            if (now := self._dictionaries[address].live.get(key)) is not before and type(now) is type(before)
            if not (callable(before) or is_immutable(before) or key == "_modules")
        }

    def needs_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(map(_needs_gradient, self.weights.all))


def _namespace(kind: type) -> dict[str, Any]:
    """The dictionary behind a class's read-only view of it."""
    return gc.get_referents(vars(kind))[0]
