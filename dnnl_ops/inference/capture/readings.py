"""What a trace has read of Python's dictionaries and functions, and whether that still stands."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any

import torch

from dnnl_ops.native.watch import Snapshot

ABSENT, ANYTHING = object(), object()
_ATOMS = (type(None), bool, int, float, str, torch.dtype)
FIELDS = {
    FunctionType: ("__code__", "__defaults__", "__kwdefaults__", "__closure__", "__name__"),
    CellType: ("cell_contents",),
}


@dataclass
class Dictionary:
    live: dict[Any, Any]
    values: dict[Any, Any] = field(default_factory=dict)
    keys: list[Any] | None = None  # if they all matter

    def holds(self) -> bool:
        if self.keys is not None and self.keys != list(self.live):
            return False
        return all(_is_same(self.live.get(key, ABSENT), value) for key, value in self.values.items())


class Fields:
    """Attributes of functions, cells and classes. The first two hold theirs in their own few bytes."""

    def __init__(self) -> None:
        self._inline: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self._others: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self._bytes: Snapshot | None = None

    def read(self, owner: Any, name: str) -> Any:
        known = self._inline if type(owner) in FIELDS else self._others
        return known.setdefault((id(owner), name), (owner, name, getattr(owner, name)))[2]

    def hold(self) -> bool:
        if not (self._bytes and self._bytes.holds()):
            sizes = {id(owner): type(owner).__basicsize__ for owner, _, _ in self._inline.values()}
            header = object.__basicsize__
            taken = Snapshot((address + header, size - header) for address, size in sizes.items())
            # An equal value may be freed, and its address then go to another. So that is no proof.
            if all(getattr(owner, name) is value for owner, name, value in self._inline.values()):
                self._bytes = taken
            elif not _are_unchanged(self._inline.values()):
                return False
        return _are_unchanged(self._others.values())


def _are_unchanged(fields: Iterable[tuple[Any, str, Any]]) -> bool:
    return all(_is_same(getattr(owner, name), value) for owner, name, value in fields)


def _is_same(now: Any, before: Any) -> bool:
    if before is ANYTHING:
        return now is not ABSENT
    return now is before or (is_immutable(before) and is_immutable(now) and repr(now) == repr(before))


def is_immutable(value: Any) -> bool:
    return all(map(is_immutable, value)) if type(value) is tuple else type(value) in _ATOMS
