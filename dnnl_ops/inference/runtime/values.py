"""A plan's tensors: strided views of buffers that have no memory yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from dnnl_ops.inference.ir import resized
from dnnl_ops.inference.sizes import Shape, Size, nominal, product, quotient

# The first places in the table of addresses that a run is given. Its inputs and outputs follow.
ABSOLUTE, ARENA = 0, 1
# Such a buffer takes no memory: an element is `real` plus its own offset. That makes scalars and ranges.
VIRTUAL = -1

Order = tuple[int, ...]  # dimensions, from the outermost in memory


@dataclass(eq=False)
class Buffer:
    place: int
    bytes: Size = 0
    address: int = 0
    real: float = 0.0
    first: int = -1  # the steps that use it
    last: int = -1


class Value(NamedTuple):
    buffer: Buffer
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: Size = 0

    def narrow(self, dim: int, start: Size, length: Size, step: int = 1) -> "Value":
        stride = self.strides[dim]
        shape, strides = resized(self.shape, dim, length), resized(self.strides, dim, stride * step)
        return Value(self.buffer, self.dtype, shape, strides, self.offset + start * stride)

    def permute(self, order: Sequence[int]) -> "Value":
        shape, strides = (tuple([sizes[dim] for dim in order]) for sizes in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def expand(self, shape: Shape) -> "Value":
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(own)), *own))

    def unexpanded(self) -> "Value":
        """With one element wherever it repeats."""
        pairs = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple([1 if stride == 0 else size for size, stride in pairs]))

    def view(self, shape: Shape) -> "Value | None":
        """The same elements in another shape, if strides can say that."""
        runs: list[list[Size]] = []  # the length and stride of each evenly spaced run, the innermost first
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1][0] *= size
            elif size != 1:
                runs.append([size, stride])
        runs.reverse()
        strides: list[Size] = []
        left: Size | None = 1
        stride = 1
        for size in reversed(shape):
            if left == 1 and size != 1 and runs:
                left, stride = runs.pop()
            if runs and (
                left is None or (left := quotient(left, size)) is None
            ):  # The last takes all the rest.
                return None
            strides.append(stride)
            stride *= size
        return None if runs else self._replace(shape=shape, strides=tuple(reversed(strides)))

    def pitch(self, channels: int) -> Size:
        """The distance between pixels, if that dimension is innermost and the others are in order. Else 0."""
        width = self.shape[channels]
        if self.strides[channels] != 1 and width != 1:
            return 0
        others = self.narrow(channels, 0, 1)
        count = product(others.shape)
        if count == 1:
            return width
        flat = others.view((count,))
        return flat.strides[0] if flat and nominal(flat.strides[0]) >= nominal(width) else 0

    def has_strides(self, strides: Shape) -> bool:
        return all(
            size == 1 or own == other
            for size, own, other in zip(self.shape, self.strides, strides, strict=True)
        )

    @property
    def unit_dim(self) -> int | None:
        """The dimension whose elements are adjacent."""
        return next(
            (dim for dim, size in enumerate(self.shape) if size != 1 and self.strides[dim] == 1), None
        )

    @property
    def order(self) -> Order:
        """The layout for a result that is computed element by element from this."""
        dim, rank = self.unit_dim, len(self.shape)
        if dim is None:
            return innermost(1, rank) if rank > 3 else tuple(range(rank))
        return innermost(dim, rank) if self.pitch(dim) or 0 in self.strides else order_of(self.strides)


def innermost(dim: int, rank: int) -> Order:
    return (*range(dim), *range(dim + 1, rank), dim)


def order_of(strides: Sequence[Size]) -> Order:
    return tuple(sorted(range(len(strides)), key=lambda dim: -nominal(strides[dim])))


def strides_in(order: Sequence[int], shape: Shape) -> tuple[Any, ...]:
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for dim in reversed(order):
        strides[dim] = step
        step *= shape[dim]
    return tuple(strides)


def merged(shape: Shape, *strides: Shape) -> list[list[Size]]:
    """The fewest dimensions that walk some tensors in the first one's order: each a size and its strides."""
    dims: list[list[Size]] = []
    for dim in order_of(strides[0]):
        size, steps = shape[dim], [each[dim] for each in strides]
        if size != 1:
            if dims and dims[-1][1:] == [step * size for step in steps]:
                size *= dims.pop()[0]
            dims.append([size, *steps])
    return dims
