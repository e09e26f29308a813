"""Notices edits to a model, in place of those of Dynamo's guards that look at it.

Dynamo checks thousands of attributes before each call, which takes as long as a small network does. Python
counts the changes to each dictionary, and reading those counts is ten times quicker.
"""

import gc
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import nn

from dnnl_ops.inference.weights import Weight, Weights, is_plain
from dnnl_ops.native.watch import Snapshot
from dnnl_ops.torch_private.guards import Access, Condition, Guard, Path
from dnnl_ops.torch_private.modules import REGISTRIES, dictionary_version, hooks, hooks_ever_added

_ABSENT, _ANY_TENSOR = object(), object()
_ATOMS = (type(None), bool, int, float, str, torch.dtype)
_code, _needs_gradient = attrgetter("__code__"), attrgetter("tensor.requires_grad")


class _Unwatched(Exception):
    """A path goes through something that can change unseen."""


@dataclass
class _Dictionary:
    live: dict[Any, Any]
    values: dict[Any, Any] = field(default_factory=dict)
    keys: list[Any] | None = None  # if they all matter

    def holds(self) -> bool:
        if self.keys is not None and self.keys != list(self.live):
            return False
        return all(_is_same(self.live.get(key, _ABSENT), value) for key, value in self.values.items())


def _is_same(now: Any, before: Any) -> bool:
    if before is _ANY_TENSOR:
        return isinstance(now, torch.Tensor)
    return now is before or (_is_immutable(before) and _is_immutable(now) and repr(now) == repr(before))


def _is_immutable(value: Any) -> bool:
    return all(map(_is_immutable, value)) if type(value) is tuple else type(value) in _ATOMS


class Watch:
    def __init__(self, module: nn.Module, inputs: set[tuple[int, str]]) -> None:
        """`inputs` names buffers that are not constants, by the id of their registry and their name."""
        self._root, self._inputs = module, inputs
        self._modules = {id(part): part for part in module.modules()}
        self._tensors = {id(vars(x)[name]) for x in self._modules.values() for name in REGISTRIES[:2]}
        self._transparent = self._modules.keys() | {
            id(vars(x).get("forward", x)) for x in self._modules.values()
        }
        self._dictionaries: dict[int, _Dictionary] = {}
        self._found: dict[Path, Any] = {}
        self._weights: dict[tuple[int, str], Weight] = {}
        self._functions: dict[FunctionType, None] = {}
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
            self._attribute(value, guard.detail, "", only_presence=True)
        elif condition is Condition.KEYS and type(value) is not tuple:
            self._watch(value).keys = list(value)
        elif condition is Condition.CODE and type(value) is FunctionType:
            self._functions[value] = None
        elif condition is Condition.VALUE:
            return _is_immutable(value) or type(value) is CodeType
        elif condition is Condition.TYPE:
            return id(value) in self._transparent or type(value) in (dict, tuple)
        return condition is not Condition.TENSOR

    def weight_at(self, path: Path | None) -> Weight | None:
        try:
            value = self._find(path, peek=True)
        except _Unwatched:
            return None
        return value if isinstance(value, Weight) else None

    def _find(self, path: Path | None, peek: bool = False) -> Any:
        """What a path leads to, and will as long as nothing has changed.

        With `peek`, a number or tensor may.
        """
        if not path or path[0] != (Access.ARGUMENT, "module") or path[-1][0] is Access.OTHER:
            raise _Unwatched
        if len(path) == 1:
            return self._root
        if path not in self._found:
            owner, (access, key) = self._find(path[:-1]), path[-1]
            label = ".".join(
                str(name) for _, name in path[1:] if not str(name).startswith("_") and name != "forward"
            )
            if access is Access.ITEM:
                found = owner[key] if type(owner) is tuple else self._item(owner, key, label, peek)
            elif access is Access.TYPE or key == "__class__":
                found = self._class_of(owner)
            else:
                found = self._attribute(owner, key, label, peek)
            self._found[path] = found
        return self._found[path]

    def _class_of(self, owner: Any) -> type:
        if id(owner) not in self._transparent:
            raise _Unwatched
        return type(owner)

    def _watch(self, dictionary: Any) -> _Dictionary:
        if type(dictionary) is not dict:
            raise _Unwatched
        return self._dictionaries.setdefault(id(dictionary), _Dictionary(dictionary))

    def _item(self, dictionary: Any, key: Any, label: str, peek: bool = False) -> Any:
        watched, value, name = self._watch(dictionary), dictionary.get(key, _ABSENT), (id(dictionary), key)
        if id(dictionary) in self._tensors and name not in self._inputs and is_plain(value):
            watched.values[key] = _ANY_TENSOR
            return self._weights.get(name) or self._weights.setdefault(
                name, Weight.at(dictionary, key, label)
            )
        if isinstance(value, torch.Tensor) or (
            peek and id(value) not in self._transparent and type(value) not in (dict, tuple)
        ):
            raise _Unwatched
        watched.values[key] = value
        return value

    def _attribute(
        self, owner: Any, name: str, label: str, peek: bool = False, only_presence: bool = False
    ) -> Any:
        if type(owner) is FunctionType and name == "__code__":
            self._functions[owner] = None
            return owner.__code__
        kind = owner if isinstance(owner, type) else self._class_of(owner)
        places = [_namespace(base) for base in kind.__mro__[:-1]]
        if kind is not owner:
            if kind.__getattribute__ is not object.__getattribute__:
                raise _Unwatched
            if name == "__dict__":
                return vars(owner)
            if hasattr(type(getattr(kind, name, None)), "__set__"):
                raise _Unwatched
            places = [
                vars(owner),
                *places,
                *(vars(owner)[x] for x in REGISTRIES if isinstance(owner, nn.Module)),
            ]
        for place in places:
            if name in place and only_presence:
                self._watch(place).keys = list(place)
                return None
            if (found := self._item(place, name, label, peek and name in place)) is not _ABSENT:
                return found
        if getattr(kind, "__getattr__", None) not in (None, nn.Module.__getattr__):
            raise _Unwatched
        return _ABSENT

    def start(self, traced: Iterable[CodeType]) -> None:
        """After the trace. Dynamo takes the methods of classes as fixed, so these are watched here."""
        names = {
            "forward",
            "__call__",
            "__getattr__",
            "__getattribute__",
            *(x for code in traced for x in code.co_names),
        }
        objects = [
            *self._modules.values(),
            *(vars(x)["forward"] for x in self._modules.values() if "forward" in vars(x)),
        ]
        for base in {base for kind in {*map(type, objects)} for base in kind.__mro__[:-1]}:
            namespace = _namespace(base)
            for name in names:
                value = namespace.get(name, _ABSENT)
                if value is _ABSENT or hasattr(value, "__get__"):
                    self._watch(namespace).values[name] = value
                if type(value) is FunctionType:
                    self._functions[value] = None
        for part in self._modules.values():
            for name in ("forward", "_modules"):
                self._item(vars(part), name, "")
            if type(children := vars(part)["_modules"]) is dict and children:
                self._watch(children).values.update(children)
        self._live = [dictionary.live for dictionary in self._dictionaries.values()]
        self._versions, self._hooks = list(map(dictionary_version, self._live)), hooks_ever_added()
        self._broken: set[int] = set()
        self._objects, self._classes = objects, [*map(type, objects)]
        self._types = Snapshot((id(x) + object.__basicsize__ - 8, 8) for x in objects)
        self._codes, self._answers = list(map(_code, self._functions)), [probe() for probe in self.probes]
        self.weights = Weights(self._weights.values())
        self._found.clear()

    def holds(self) -> bool:
        """Whether the model is as it was traced. A change that is undone leaves no mark."""
        versions = list(map(dictionary_version, self._live))
        if versions != self._versions:
            changed = [
                x
                for x, new, old in zip(self._dictionaries.items(), versions, self._versions, strict=True)
                if new != old
            ]
            self._broken = self._broken - {key for key, _ in changed} | {
                key for key, x in changed if not x.holds()
            }
            if any(key in self._tensors for key, _ in changed):
                self.weights.reload()
            self._versions = versions
        if self._broken or not self._types.holds() or list(map(_code, self._functions)) != self._codes:
            return False
        if (added := hooks_ever_added()) != self._hooks:
            if any(hooks(part) for part in self._modules.values() if part is not self._root):
                return False
            self._hooks = added
        return self._answers == [probe() for probe in self.probes] and self.weights.refresh()

    def needs_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(map(_needs_gradient, self.weights.all))


def _namespace(kind: type) -> dict[str, Any]:
    """The dictionary behind a class's read-only view of it."""
    return gc.get_referents(vars(kind))[0]
