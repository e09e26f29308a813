"""Follows the model's parameters and buffers, however they are changed.

A weight that plans read in place needs only its address watched. Of one that they hold a packed copy of, the
values matter. A small one is compared on each call. A large one is made copy-on-write, which any write ends,
and is hashed only after that. Where something else can reach its memory, it is hashed on each call.
"""

import weakref
from array import array
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from dnnl_ops.inference import locks
from dnnl_ops.native.watch import Snapshot, digest
from dnnl_ops.torch_private import storage
from dnnl_ops.torch_private.eager import PLAIN_TYPES, storage_obstacle

_SMALL = 4096  # bytes. Vectors count as small at any size: stock's norms ask for writable pointers to them.
_all: "weakref.WeakValueDictionary[tuple[int, str], Weight]" = weakref.WeakValueDictionary()


def is_plain(tensor: Any) -> bool:
    if type(tensor) not in PLAIN_TYPES or not tensor.is_cpu or storage_obstacle(tensor):
        return False
    return tensor.untyped_storage().nbytes() >= tensor.storage_offset() * tensor.itemsize + _extent(tensor)


def _extent(tensor: Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize if tensor.numel() else 0


class Weight:
    """Whichever tensor a module holds under a name."""

    @classmethod
    def at(cls, registry: dict[str, Any], name: str, label: str) -> "Weight":
        weight = _all.setdefault((id(registry), name), cls(registry, name, label))
        weight.refresh()
        return weight

    def __init__(self, registry: dict[str, Any], name: str, label: str) -> None:
        self.registry, self.name, self._label = registry, name, label
        self.tensor: Any = None
        self.layout: Any = None  # all that a capture knows of it
        self.address = 0
        self.digest: int | None = None  # of its values, if they matter
        self.is_polled = False
        self._stamp = array("q", [0])  # It changes before any of the above, and opens each snapshot.
        self.stamp = self._stamp.buffer_info()[0], 8
        self.snapshot = Snapshot()
        self._is_packed = self._is_protected = False
        self._may_protect = True

    def __repr__(self) -> str:
        return self._label

    @property
    def state(self) -> Any:
        """Equal for equal values, once those are watched."""
        return self.layout, self.digest

    def get(self) -> Tensor:
        return self.tensor

    def watch_values(self) -> None:
        with locks.watching:
            if not self._is_packed:
                self._is_packed = True
                self._take(self.tensor)

    def refresh(self) -> None:
        with locks.watching:
            tensor = self.registry.get(self.name)
            is_known = tensor is self.tensor and self.layout and storage.can_watch() and self.snapshot.holds()
            if not is_known or (self.is_polled and (self._protect() or self.values() != self.digest)):
                self._take(tensor)

    def release(self) -> None:
        if self._is_protected:
            storage.release(self.tensor)

    def stop_protecting_if_touched(self) -> None:
        """After the model's own ops have run. If they end the protection, two threads could do so at once."""
        if self._is_protected and not storage.is_protected(self.tensor):
            self._may_protect = False

    def _protect(self) -> bool:
        return self._may_protect and storage.protect(self.tensor)

    def values(self) -> int:
        return digest(storage.address(self.tensor), _extent(self.tensor))

    def _take(self, tensor: Any) -> None:
        self._stamp[0] += 1
        self.tensor, self.layout, spans = tensor, None, [self.stamp]
        self.is_polled, self._is_protected = not storage.can_watch(), False
        if is_plain(tensor):
            self.layout = tensor.dtype, tensor.shape, tensor.stride()
            memory = storage.address(tensor), _extent(tensor)
            is_small = tensor.ndim < 2 or memory[1] <= _SMALL
            if self._is_packed and not is_small:
                self._is_protected = self._protect()
                self.is_polled = not self._is_protected
            if storage.can_watch():
                spans += [*storage.spans(tensor), *[memory] * (self._is_packed and is_small)]
            self.snapshot = Snapshot(spans)
            self.address, self.digest = memory[0], self.values() if self._is_packed else None
        else:
            self.snapshot = Snapshot(spans)


class Weights:
    """Checks many in one native call."""

    def __init__(self, weights: Iterable[Weight]) -> None:
        self.all = list(weights)
        self._layouts = [weight.layout for weight in self.all]
        self.reload()

    def refresh(self) -> bool:
        """Bring each up to date. Says whether all still have the layouts that they had at first."""
        for weight in self._polled:
            weight.refresh()
        if not (self._snapshot.holds() and self._fit):
            self.reload()
        return self._fit

    def reload(self) -> None:
        """Also notices a tensor that was replaced."""
        with locks.watching:
            for weight in self.all:
                weight.refresh()
            self._fit = self._layouts == [weight.layout for weight in self.all]
            self._polled = [weight for weight in self.all if weight.is_polled]
            self._snapshot = Snapshot(parts=[weight.snapshot for weight in self.all])
