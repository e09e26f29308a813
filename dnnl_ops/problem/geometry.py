"""The one shape check. Its result gives every form of an op the output's size and strides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dnnl_ops.problem.ops import ADAPTIVE_AVG, MAX, Op
from dnnl_ops.problem.windows import Windows, require

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Geometry:
    op: Op
    windows: Windows
    shape: Sizes
    output_shape: Sizes
    input_channels_last: bool
    output_channels_last: bool
    gradient_channels_last: bool
    is_mean: bool  # stock runs it as a plain mean, which saves nothing for backward

    @property
    def batch(self) -> int:
        return self.shape[0] if len(self.shape) == self.op.rank + 2 else 1

    @property
    def channels(self) -> int:
        return self.shape[-self.op.rank - 1]

    @property
    def output_strides(self) -> Sizes:
        return dense_strides(self.output_shape, self.op.rank, self.output_channels_last)

    @property
    def gradient_strides(self) -> Sizes:
        return dense_strides(self.shape, self.op.rank, self.gradient_channels_last)


def check(
    op: Op, shape: Sequence[int], strides: Sequence[int], args: Sequence[Any], indexed: bool
) -> Geometry:
    """The geometry of a call, or InvalidCall. `indexed` says that a max pool has to find its indices."""
    rank, shape = op.rank, tuple(shape)
    require(len(shape) in (rank + 1, rank + 2), f"the input must have {rank + 1} or {rank + 2} dimensions")
    windows = op.family.windows(shape[-rank:], *args)
    outputs = tuple(axis.output for axis in windows.axes)
    is_mean = op.family is ADAPTIVE_AVG and all(size == 1 for size in outputs)
    require(is_mean or all(size > 0 for size in shape[-rank:]), "the input has an empty side")
    require(op.family is ADAPTIVE_AVG or shape[-rank - 1] > 0, "the input has no channels")

    channels_last = _suggests_channels_last(op, shape, tuple(strides))
    batched = len(shape) == rank + 2
    kept = op.keeps_channels_last or is_mean
    if op.family is MAX and rank == 1:  # Stock has a kernel of its own for this, without indices.
        kept = indexed
    return Geometry(
        op,
        windows,
        shape,
        output_shape=shape[:-rank] + outputs,
        input_channels_last=channels_last,
        output_channels_last=channels_last and kept,
        gradient_channels_last=channels_last and op.keeps_channels_last and batched and not is_mean,
        is_mean=is_mean,
    )


def dense_strides(shape: Sizes, rank: int, channels_last: bool) -> Sizes:
    order = list(range(len(shape)))
    if channels_last:
        order.append(order.pop(-rank - 1))
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step = step * shape[dim]
    return tuple(strides)


def same_layout(shape: Sequence[int], strides: Sequence[int], others: Sequence[int]) -> bool:
    """Whether two sets of strides address the same cells."""
    return all(size == 1 or one == other for size, one, other in zip(shape, strides, others, strict=True))


def _suggests_channels_last(op: Op, shape: Sizes, strides: Sizes) -> bool:
    """Stock's choice of memory format, by the rule of its `suggest_memory_format`."""
    if len(shape) == op.rank + 1:  # Of the unbatched ops only max_pool3d keeps the format, if it is exact.
        if (
            op.family is not MAX
            or op.rank != 3
            or same_layout(shape, strides, dense_strides(shape, 3, False))
        ):
            return False
        return same_layout(shape, strides, dense_strides(shape, 3, True))
    if op.rank == 1:  # Stock looks after it has made each row a plane.
        shape, strides = (*shape[:2], 1, shape[2]), (*strides[:2], strides[2] * shape[2], strides[2])
    if strides[1] == 0:
        return False
    least = 0
    for dim in (1, *range(len(shape) - 1, 1, -1), 0):
        if strides[dim] < least or (dim == 0 and least == strides[1]):
            return False
        least = strides[dim] * shape[dim]
    return True
