"""A plan's tensors: strided views of buffers that have no memory yet."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from dnnl_ops.problem.geometry import Sizes

# The first places in the table of addresses that a run is given. Its inputs and outputs follow.
ABSOLUTE, ARENA = 0, 1


class Buffer:
    __slots__ = ("elements", "first", "last", "place", "start")

    def __init__(self, elements: int, place: int = ARENA, start: int = 0) -> None:
        self.elements, self.place = elements, place
        self.start = start  # in bytes
        self.first = self.last = -1  # the steps that use it


class Value(NamedTuple):
    buffer: Buffer
    offset: int
    shape: Sizes
    strides: Sizes

    # These three let an op check it as it would a tensor.
    @property
    def is_quantized(self) -> bool:
        return False

    def size(self, dim: int | None = None) -> Sizes | int:
        return self.shape if dim is None else self.shape[dim]

    def stride(self) -> Sizes:
        return self.strides

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> "Value":
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = length, strides[dim] * step
        return Value(self.buffer, self.offset + start * self.strides[dim], tuple(shape), tuple(strides))

    def permute(self, order: Sequence[int]) -> "Value":
        shape, strides = self.shape, self.strides
        return Value(
            self.buffer, self.offset, tuple([shape[d] for d in order]), tuple([strides[d] for d in order])
        )

    def expand(self, shape: Sizes) -> "Value":
        if shape == self.shape:
            return self
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return Value(self.buffer, self.offset, shape, (0,) * (len(shape) - len(own)) + tuple(own))

    def view(self, shape: Sizes) -> "Value | None":
        """The same elements in another shape, if strides can say that."""
        runs: list[list[int]] = []  # the length and stride of each evenly spaced run, the innermost first
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1][0] *= size
            elif size > 1:
                runs.append([size, stride])
        runs.reverse()
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Value(self.buffer, self.offset, shape, tuple(reversed(strides)))

    def pitch(self, channels: int) -> int:
        """The distance between pixels, if that dimension is innermost and the others are in order. Else 0."""
        shape, strides = self.shape, self.strides
        if strides[channels] != 1 and shape[channels] != 1:
            return 0
        pitch = following = 0
        for dim in range(len(shape) - 1, -1, -1):
            if dim != channels and shape[dim] != 1:
                if not pitch:
                    pitch = following = strides[dim]
                if strides[dim] != following or following < shape[channels]:
                    return 0
                following *= shape[dim]
        return pitch or shape[channels]

    @property
    def elements(self) -> int:
        return prod(self.shape)


def innermost(dim: int, rank: int) -> Sizes:
    """The order of dimensions in memory that has this one last."""
    return (*range(dim), *range(dim + 1, rank), dim)


def order_of(strides: Sizes) -> Sizes:
    """The dimensions, from the outermost in memory."""
    return tuple(sorted(range(len(strides)), key=strides.__getitem__, reverse=True))


def strides_in(order: Sequence[int], shape: Sizes) -> Sizes:
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= shape[dim]
    return tuple(strides)
