"""A record of some modules' attributes, to tell later whether anything has changed."""

from collections.abc import Iterable
from copy import copy
from operator import getitem, is_
from typing import Any

from torch import Tensor, nn, strided

from dnnl_ops.torch_private.modules import BOOKKEEPING, REGISTRIES, version

# A longer list or dict among the attributes, such as a vocabulary, is watched by its length alone.
_LONGEST_WATCHED = 64


class State:
    """Kept as flat lists, so that `changed` runs in C: it is asked before every inference."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._containers: list[Any] = []
        self._owners: list[Any] = []
        self._keys: list[Any] = []
        for module in modules:
            attributes = vars(module)
            self._watch(attributes, attributes.keys() - BOOKKEEPING - set(REGISTRIES))
            for name in REGISTRIES:
                if isinstance(attributes[name], dict):  # A scripted module keeps its own elsewhere.
                    self._watch(attributes[name], attributes[name])
        self._copies = list(map(copy, self._containers))
        self._lengths = list(map(len, self._containers))
        self._values: list[Any] = list(map(getitem, self._owners, self._keys))
        self.tensors = [value for value in self._values if isinstance(value, Tensor)]
        self._stamped = [
            tensor
            for tensor in self.tensors
            if type(tensor) in (Tensor, nn.Parameter)
            and tensor.layout == strided
            and not tensor.is_inference()
        ]
        self._stamps = self._read_stamps()

    def changed(self) -> bool:
        try:
            return (
                list(map(len, self._containers)) != self._lengths
                or not all(map(is_, map(getitem, self._owners, self._keys), self._values))
                or self._read_stamps() != self._stamps
            )
        except LookupError:
            return True

    def restore(self) -> None:
        """Put the attributes back, though not the contents of tensors."""
        for container, saved in zip(self._containers, self._copies, strict=True):
            if isinstance(container, list):
                container[:] = saved
                continue
            for key in container.keys() - saved.keys():
                del container[key]
            container.update(saved)

    def _watch(self, container: Any, keys: Iterable[Any], depth: int = 2) -> None:
        self._containers.append(container)
        for key in keys:
            self._owners.append(container)
            self._keys.append(key)
            if depth and isinstance(value := container[key], dict | list):
                inner = value if isinstance(value, dict) else range(len(value))
                self._watch(value, inner if len(value) <= _LONGEST_WATCHED else (), depth - 1)

    def _read_stamps(self) -> list[int]:
        return [*map(version, self._stamped), *map(Tensor.data_ptr, self._stamped)]
