"""A segment's constants, in the forms in which its steps read them."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.fx import Node

from dnnl_ops.inference import native
from dnnl_ops.inference.graphs import evaluate
from dnnl_ops.inference.memory import allocate
from dnnl_ops.native import Declined
from dnnl_ops.torch_private.modules import version

_Made = TypeVar("_Made")
_SLACK = 64  # Steps read whole vectors, and so up to this many elements past a constant's end.


class Packed:
    """It keeps its source alive, so that no other tensor can take that one's id."""

    def __init__(self, source: Tensor, data: Tensor) -> None:
        self.source, self.data, self.address = source, data, data.data_ptr()


# All graphs and shapes that use a weight share one packed copy.
_shared: "weakref.WeakValueDictionary[Hashable, Packed]" = weakref.WeakValueDictionary()


class Weights:
    """Whatever it makes lives as long as it does. It is replaced when a parameter changes."""

    def __init__(self, roots: dict[Node, Tensor]) -> None:
        self.library = native.library()
        self.tiling = native.tiling(self.library)
        self._roots = roots
        self._made: dict[Hashable, Any] = {}

    def __getitem__(self, node: Any) -> Any:
        """The value of a constant node. Anything else stands for itself."""
        if not isinstance(node, Node):
            return node
        return self._roots[node] if node in self._roots else evaluate(node, self.__getitem__)

    def once(self, key: Hashable, make: Callable[["Weights"], _Made]) -> _Made:
        if key not in self._made:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
                self._made.setdefault(key, make(self))
        return self._made[key]

    def packed(self, node: Node, form: Hashable, pack: Callable[[Tensor], Tensor]) -> Packed:
        source = self[node]
        key = id(source), version(source), source.data_ptr(), form, self.tiling
        if (found := _shared.get(key)) is None:
            require_finite(source)
            found = _shared[key] = Packed(source, pack(source))
        return found


def require_finite(tensor: Tensor) -> None:
    """Folding a constant into another, or multiplying it by padding, would move its NaN elsewhere."""
    if not all(bound.isfinite() for bound in torch.aminmax(tensor)):
        raise Declined("a weight is not finite")


def padded(values: Tensor) -> Tensor:
    """A flat float32 copy that can be read a little past its end."""
    copy = allocate(values.numel() + _SLACK)
    copy[: values.numel()].view(values.shape).copy_(values)
    return copy


def in_panels(weight: Tensor, tiling: native.Tiling) -> Tensor:
    """[groups, outputs, ...] as panels of [..., outputs]. A group's last is padded to whole vectors."""
    groups, outputs, *window = weight.shape
    depth, width = weight[0, 0].numel(), -(-outputs // tiling.lanes) * tiling.lanes
    packed = allocate(groups * width * depth).view(groups, -1)
    for first in range(0, outputs, tiling.panel):
        last = min(first + tiling.panel, width)
        panel = packed[:, first * depth : last * depth].unflatten(1, (*window, last - first))
        panel[..., : outputs - first].copy_(weight[:, first:last].movedim(1, -1))
    return packed
