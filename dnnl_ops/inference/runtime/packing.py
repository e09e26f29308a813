"""Constants in the forms in which steps read them. All graphs and shapes that use one share a copy."""

import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.inference.constants import Computed, evaluate
from dnnl_ops.inference.weights import Weight
from dnnl_ops.native import Declined, library
from dnnl_ops.native.watch import Snapshot


class _Packed:
    def __init__(self, value: Any) -> None:
        self.value = value


_shared: "weakref.WeakValueDictionary[Hashable, _Packed]" = weakref.WeakValueDictionary()


def _key(constant: Computed) -> Hashable:
    return constant, library.instruction_set(), *[weight.state for weight in constant.weights]


class PackedWeights:
    """What one region's plans have made of the weights, and the state that those were in."""

    def __init__(self) -> None:
        self._addresses: dict[Weight, int] = {}
        self._digests: dict[Weight, int | None] = {}
        self._packed: dict[Computed, tuple[Hashable, _Packed]] = {}
        self._stamps: Snapshot | None = None

    def address(self, weight: Weight) -> int:
        """To read it in place."""
        self._stamps = None
        return self._addresses.setdefault(weight, weight.address)

    def pack(self, constant: Computed) -> Any:
        for weight in constant.weights:
            weight.watch_values()
            self._digests.setdefault(weight, weight.digest)
        key, self._stamps = _key(constant), None
        if (packed := _shared.get(key)) is None:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
                packed = _shared[key] = _Packed(evaluate(constant))
        self._packed[constant] = key, packed
        return packed.value

    def changes(self) -> tuple[bool, bool]:
        """Since the last time that this was asked: whether plans are out of date, and whether values are."""
        if self._stamps is not None and self._stamps.holds():
            return False, False
        addresses, digests = self._addresses.copy(), self._digests.copy()
        self._stamps = Snapshot(weight.stamp for weight in addresses | digests)
        self._addresses, self._digests = {x: x.address for x in addresses}, {x: x.digest for x in digests}
        if has_new_values := self._digests != digests:
            self._packed = {x: held for x, held in self._packed.copy().items() if held[0] == _key(x)}
        return has_new_values or self._addresses != addresses, has_new_values


def require_finite(tensor: Tensor) -> Tensor:
    """Folding a constant into another, or multiplying it by padding, would move its NaN elsewhere."""
    if not all(bound.isfinite() for bound in torch.aminmax(tensor)):
        raise Declined("a weight is not finite")
    return tensor
