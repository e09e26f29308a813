"""A checked call's sizes and layouts, which give every form of an op its output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

if TYPE_CHECKING:
    from dnnl_ops.problem.op import Op

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Geometry:
    """A family extends this with what its kernels need."""

    op: "Op"
    args: tuple[Any, ...]  # aten's arguments after the tensors, each at full length
    shape: Sizes
    strides: Sizes
    output_shape: Sizes
    input_channels_last: bool  # the layout in which a forward kernel reads and writes
    output_channels_last: bool  # the layout in which stock answers
    gradient_channels_last: bool

    @property
    def batch(self) -> int:
        return self.shape[0] if len(self.shape) == self.op.rank + 2 else 1

    @property
    def channels(self) -> int:
        return self.shape[-self.op.rank - 1]

    @property
    def is_dense(self) -> bool:
        """Whether the input lies as a forward kernel reads it, with no gaps."""
        dense = dense_strides(self.shape, self.op.rank, self.input_channels_last)
        return same_layout(self.shape, self.strides, dense)

    @property
    def output_strides(self) -> Sizes:
        return dense_strides(self.output_shape, self.op.rank, self.output_channels_last)

    @property
    def gradient_strides(self) -> Sizes:
        return dense_strides(self.shape, self.op.rank, self.gradient_channels_last)


def dense_strides(shape: Sizes, rank: int, channels_last: bool) -> Sizes:
    order = list(range(len(shape)))
    if channels_last:
        order.append(order.pop(-rank - 1))
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step = step * shape[dim]
    return tuple(strides)


def shaped_like(shape: Any, tensor: Tensor) -> Tensor:
    """Stands in for an input of which only the shape is kept."""
    if tensor.numel() and min(shape, default=0) >= 0:
        return tensor.as_strided(shape, (0,) * len(shape))
    return tensor.new_empty(0)


def same_layout(shape: Sequence[int], strides: Sequence[int], others: Sequence[int]) -> bool:
    """Whether two sets of strides address the same elements."""
    return all(size == 1 or one == other for size, one, other in zip(shape, strides, others, strict=True))


def suggests_channels_last(shape: Sizes, strides: Sizes) -> bool:
    """Stock's choice of memory format for a batch, by the rule of its `suggest_memory_format`."""
    if len(shape) == 3:  # Stock looks after it has made each row an image.
        shape, strides = (*shape[:2], 1, shape[2]), (*strides[:2], strides[2] * shape[2], strides[2])
    if strides[1] == 0:
        return False
    least = 0
    for dim in (1, *range(len(shape) - 1, 1, -1), 0):
        if strides[dim] < least or (dim == 0 and least == strides[1]):
            return False
        least = strides[dim] * shape[dim]
    return True
