"""Constants in the forms in which steps read them. All graphs and shapes that use one share a copy."""

import weakref
from collections.abc import Hashable, Iterable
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
    return (
        constant,
        library.instruction_set(),
        *[(weight.layout, weight.state[1]) for weight in constant.weights],
    )


class PackedWeights:
    """What one region's plans have made of the weights, and the state that those were in."""

    def __init__(self) -> None:
        self._states: dict[Weight, Any] = {}
        self._packed: dict[Computed, tuple[Hashable, _Packed]] = {}
        self._stamps: Snapshot | None = None

    def note(self, weights: Iterable[Weight]) -> None:
        for weight in weights:
            # An older state stays, unless it only lacks the hash.
            if (
                self._states.get(weight, weight.state) == (weight.state[0], None)
                or weight not in self._states
            ):
                self._states[weight], self._stamps = weight.state, None

    def pack(self, constant: Computed) -> Any:
        for weight in constant.weights:
            weight.watch_values()
        self.note(constant.weights)
        key = _key(constant)
        if (packed := _shared.get(key)) is None:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
                packed = _shared[key] = _Packed(evaluate(constant))
        self._packed[constant] = key, packed
        return packed.value

    def have_changed(self) -> bool:
        """Since the last time that this was asked. The weights must have been refreshed."""
        if self._stamps is not None and self._stamps.holds():
            return False
        states = self._states.copy()
        self._stamps = Snapshot(weight.stamp for weight in states)
        changed = [x for x, (address, digest) in states.items() if x.state != (address, digest or x.state[1])]
        if changed:
            self._states.update({weight: weight.state for weight in changed})
            self._packed = {x: held for x, held in self._packed.copy().items() if held[0] == _key(x)}
        return bool(changed)


def require_finite(tensor: Tensor) -> Tensor:
    """Folding a constant into another, or multiplying it by padding, would move its NaN elsewhere."""
    if not all(bound.isfinite() for bound in torch.aminmax(tensor)):
        raise Declined("a weight is not finite")
    return tensor
