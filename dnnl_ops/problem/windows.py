"""Pooling's windows along each axis: its arguments, checked against the input's sizes."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from dnnl_ops.problem.arguments import integer, per_axis, require


class Axis(NamedTuple):
    """Window `o` starts at `o * stride - padding`. With `kernel` 0, the windows are adaptive instead."""

    input: int
    output: int
    kernel: int = 0
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def may_miss_input(self) -> bool:
        """Whether a dilated window could lie wholly in padding."""
        return self.dilation > self.input and self.padding > 0


class Windows(NamedTuple):
    args: tuple[Any, ...]  # aten's arguments, each at full length
    axes: tuple[Axis, ...]
    count_padding: bool = False
    divisor: int = 0  # 0: each window's own size


def _sliding_axis(size: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> Axis:
    require(padding <= kernel // 2, "padding must be at most half of kernel_size")
    last_start = size + 2 * padding - (kernel - 1) * dilation - 1
    if ceil_mode:  # One more window may overhang, if it starts before the far padding.
        last_start = torch.sym_min(last_start + stride - 1, size + padding - 1)
    require(last_start >= 0, "the window is larger than the padded input")
    return Axis(size, last_start // stride + 1, kernel, stride, padding, dilation)


def maximum(
    sizes: Sequence[int],
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
) -> Windows:
    rank = len(sizes)
    require(isinstance(ceil_mode, bool), "ceil_mode must be a bool")
    if stride is None or (isinstance(stride, tuple | list) and not stride):
        stride = kernel_size
    args = (
        per_axis("kernel_size", kernel_size, rank, 1),
        per_axis("stride", stride, rank, 1),
        per_axis("padding", padding, rank, 0),
        per_axis("dilation", dilation, rank, 1),
    )
    axes = tuple(map(_sliding_axis, sizes, *args, [ceil_mode] * rank))
    return Windows((*args, ceil_mode), axes)


def average(
    sizes: Sequence[int],
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = None,
) -> Windows:
    sliding = maximum(sizes, kernel_size, stride, padding, 1, ceil_mode)
    require(isinstance(count_include_pad, bool), "count_include_pad must be a bool")
    if divisor_override is not None:
        divisor_override = integer("divisor_override", divisor_override)
        require(divisor_override != 0, "divisor_override must not be zero")
    if len(sizes) == 3:
        require(
            all(axis.input >= axis.kernel for axis in sliding.axes), "the window is larger than the input"
        )
    args = (*sliding.args[:3], ceil_mode, count_include_pad, divisor_override)
    return Windows(args, sliding.axes, count_include_pad, divisor_override or 0)


def adaptive(sizes: Sequence[int], output_size: Any) -> Windows:
    rank = len(sizes)
    if rank > 1 and not isinstance(output_size, int | torch.SymInt):  # Only these take None, or an array.
        sized = isinstance(output_size, Collection) and getattr(output_size, "ndim", 1) == 1
        require(sized and len(output_size) == rank, f"output_size must hold {rank} sizes")
        output_size = [old if new is None else new for old, new in zip(sizes, output_size, strict=True)]
    outputs = per_axis("output_size", output_size, rank, 0)
    return Windows((outputs,), tuple(map(Axis, sizes, outputs)))
