"""The pooling family: the maximum or the average of each window."""

from abc import abstractmethod
from collections.abc import Sized
from dataclasses import dataclass, replace
from enum import Enum, auto
from math import prod
from typing import Any, ClassVar

import torch
from torch import Tensor

from dnnl_ops.problem import windows
from dnnl_ops.problem.arguments import require
from dnnl_ops.problem.geometry import Geometry, Sizes, dense_strides, same_layout, suggests_channels_last
from dnnl_ops.problem.op import Args, Aten, Autocast, Op, Operands, Request, Signature, Size
from dnnl_ops.problem.windows import Windows

_SLIDING = "int[{0}] kernel_size, int[{0}] stride=[], int[{0}] padding=0"


class Reduction(Enum):
    MAX = auto()
    AVERAGE = auto()


@dataclass(frozen=True)
class PoolGeometry(Geometry):
    op: "Pool"
    windows: Windows
    is_mean: bool  # stock runs it as a plain mean, which saves nothing for backward


@dataclass(frozen=True, eq=False)
class Pool(Op):
    family = "pooling"
    reduction: ClassVar[Reduction]
    adaptive: ClassVar[bool] = False
    aten_kernel: ClassVar[str]  # with {} for the rank
    has_composite: ClassVar[bool] = False

    keeps_channels_last: bool = True  # whether stock answers channels_last input in channels_last

    @abstractmethod
    def find_windows(self, sizes: Sizes, args: Args) -> Windows: ...

    @abstractmethod
    def signature(self) -> Signature: ...

    def check(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> PoolGeometry:
        rank, shape, strides = self.rank, tuple(input.shape), tuple(input.stride())
        batched, lenient = len(shape) == rank + 2, isinstance(self, AdaptiveAvgPool)
        require(batched or len(shape) == rank + 1, f"the input must have {rank + 1} or {rank + 2} dimensions")
        found = self.find_windows(shape[-rank:], args)
        outputs = tuple(axis.output for axis in found.axes)
        is_mean = lenient and all(size == 1 for size in outputs)
        require(is_mean or all(size > 0 for size in shape[-rank:]), "the input has an empty side")
        require(lenient or shape[-rank - 1] > 0, "the input has no channels")

        is_max = isinstance(self, MaxPool)
        if batched:
            channels_last = suggests_channels_last(shape, strides)
        else:  # Of the unbatched ops only max_pool3d keeps the format, if it is exact.
            channels_last = is_max and rank == 3 and not _is_dense(input, False) and _is_dense(input, True)
        # Stock has a kernel of its own for max_pool1d without indices.
        kept = indexed if is_max and rank == 1 else self.keeps_channels_last or is_mean
        return PoolGeometry(
            self,
            found.args,
            shape,
            strides,
            output_shape=shape[:-rank] + outputs,
            input_channels_last=channels_last,
            output_channels_last=channels_last and kept,
            gradient_channels_last=channels_last and self.keeps_channels_last and batched and not is_mean,
            windows=found,
            is_mean=is_mean,
        )

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Any:
        result = getattr(torch.ops.aten, self.name).default(input, *args)
        return result[0] if self.has_indices and not indexed else result

    def stock_backward(
        self, geometry: PoolGeometry, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands
    ) -> Tensor:
        if geometry.is_mean:
            return grad.expand(geometry.shape) / prod(geometry.shape[-self.rank :])
        found = []
        if self.has_indices:
            if indices is None:
                indices = self.stock_forward(input.detach(), (), geometry.args, True)[1]
            found = [self._as_images(indices.long())]
        kernel = getattr(torch.ops.aten, f"{self.aten_kernel.format(max(self.rank, 2))}_backward").default
        args = () if self.adaptive else self._for_images(geometry.args)
        gradient = kernel(self._as_images(grad), self._as_images(input), *args, *found)
        return gradient.squeeze(-2) if self.rank == 1 else gradient

    def saved(self, geometry: PoolGeometry, input: Tensor, operands: Operands) -> tuple[Tensor | None]:
        return (None if geometry.is_mean else input,)

    def as_stock_saves(self, geometry: PoolGeometry, saved: Operands) -> Operands:
        return [None if x is None else self._as_images(x) for x in saved]

    def from_stock_saves(self, geometry: PoolGeometry, saved: Operands) -> Operands:
        return [x if x is None or self.rank > 1 else x.squeeze(-2) for x in saved]

    def _as_images(self, tensor: Tensor) -> Tensor:
        """Aten has no 1-D pooling kernels: it runs the 2-D ones on images of one row."""
        return tensor.unsqueeze(-2) if self.rank == 1 else tensor

    def _for_images(self, args: Args) -> Args:
        """The arguments of aten's kernel, which for a 1-D pool is the 2-D one."""
        neutral = () if self.rank > 1 else (1, 1, 0, 1) if self.has_indices else (1, 1, 0)
        widened = ([first, *arg] if arg else arg for first, arg in zip(neutral, args, strict=False))
        return *widened, *args[len(neutral) :]

    @property
    def aten(self) -> Aten:
        kernel, composite = self.aten_kernel.format(self.rank), self.name if self.has_composite else ""
        return Aten(kernel, f"{kernel}_backward", composite) if self.rank > 1 else Aten(composite=composite)

    def from_aten_backward(self, grad: Tensor, args: Args) -> tuple[Tensor, Args, Tensor | None]:
        rest, indices = (args[1:-1], args[-1]) if self.has_indices else (args[1:], None)
        return args[0], (tuple(grad.shape[-self.rank :]),) if self.adaptive else rest, indices


def _is_dense(volume: Tensor, channels_last: bool) -> bool:
    return same_layout(volume.shape, volume.stride(), dense_strides(volume.shape, 3, channels_last))


class MaxPool(Pool):
    stem, function, reduction = "max_pool", "MaxPoolingFunction", Reduction.MAX
    schema = _SLIDING + ", int[{0}] dilation=1, bool ceil_mode=False"
    aten_kernel, has_composite, has_indices = "max_pool{}d_with_indices", True, True
    takes_quantized = True

    def find_windows(self, sizes: Sizes, args: Args) -> Windows:
        return windows.maximum(sizes, *args)

    def check(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> PoolGeometry:
        geometry = super().check(input, operands, args, indexed)
        if not input.is_quantized:
            return geometry
        # Stock's quantized kernels take fewer calls, and keep channels_last only where it is exact.
        rank, batched = self.rank, input.dim() == self.rank + 2
        require(not indexed, "quantized pooling has no indices")
        require(batched or rank < 3, "quantized 3-D pooling needs a batch")
        lists = [arg for arg in args[:4] if isinstance(arg, Sized) and len(arg)]
        require(all(len(arg) == rank for arg in lists), f"quantized pooling needs lists of {rank} sizes")
        last = batched and same_layout(input.shape, input.stride(), dense_strides(geometry.shape, rank, True))
        return replace(geometry, input_channels_last=last, output_channels_last=last)

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Any:
        name = f"{self.name}_with_indices" if indexed else self.name
        return getattr(torch.ops.aten, name).default(input, *args)

    def autocast_of(self, indexed: bool) -> Autocast:
        return Autocast.NOTHING if indexed else self.autocast  # Autocast passes over max_pool3d_with_indices.

    def signature(self, always_indexed: bool = False) -> Signature:
        def max_pool(
            input: Tensor,
            kernel_size: Size,
            stride: Size | None = None,
            padding: Size = 0,
            dilation: Size = 1,
            ceil_mode: bool = False,
            return_indices: bool = False,
        ) -> Request:
            args = kernel_size, stride, padding, dilation, ceil_mode
            return self, input, (), args, True if return_indices else always_indexed

        return max_pool


class AvgPool(Pool):
    stem, function, reduction = "avg_pool", "AvgPoolingFunction", Reduction.AVERAGE
    schema = _SLIDING + ", bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None"
    aten_kernel = "avg_pool{}d"

    def find_windows(self, sizes: Sizes, args: Args) -> Windows:
        return windows.average(sizes, *args)

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Any:
        if self.rank == 1 and len(args) == 6:  # aten's avg_pool1d has no divisor_override.
            if args[5] is not None:
                return torch.ops.aten.avg_pool2d(input.unsqueeze(-2), *self._for_images(args)).squeeze(-2)
            args = args[:5]
        return super().stock_forward(input, operands, args, indexed)

    def signature(self) -> Signature:
        def avg_pool1d(
            input: Tensor,
            kernel_size: Size,
            stride: Size | None = None,
            padding: Size = 0,
            ceil_mode: bool = False,
            count_include_pad: bool = True,
        ) -> Request:
            return self, input, (), (kernel_size, stride, padding, ceil_mode, count_include_pad), False

        def avg_pool(
            input: Tensor,
            kernel_size: Size,
            stride: Size | None = None,
            padding: Size = 0,
            ceil_mode: bool = False,
            count_include_pad: bool = True,
            divisor_override: int | None = None,
            *,
            out: Tensor | None = None,
        ) -> Request:
            steps = () if stride is None else stride
            args = kernel_size, steps, padding, ceil_mode, count_include_pad, divisor_override
            return self, input, (), args, False

        return avg_pool1d if self.rank == 1 else avg_pool


class _AdaptivePool(Pool):
    adaptive, schema = True, "SymInt[{0}] output_size"

    def find_windows(self, sizes: Sizes, args: Args) -> Windows:
        return windows.adaptive(sizes, *args)


class AdaptiveMaxPool(_AdaptivePool):
    stem, function, reduction = "adaptive_max_pool", "AdaptiveMaxPoolingFunction", Reduction.MAX
    aten_kernel, has_indices = "adaptive_max_pool{}d", True

    def signature(self, always_indexed: bool = False) -> Signature:
        def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Request:
            return self, input, (), (output_size,), True if return_indices else always_indexed

        return adaptive_max_pool


class AdaptiveAvgPool(_AdaptivePool):
    stem, function, reduction = "adaptive_avg_pool", "AdaptiveAvgPoolingFunction", Reduction.AVERAGE
    aten_kernel, has_composite = "_adaptive_avg_pool{}d", True

    def signature(self) -> Signature:
        def adaptive_avg_pool(input: Tensor, output_size: Any) -> Request:
            return self, input, (), (output_size,), False

        return adaptive_avg_pool


OPS: tuple[Pool, ...] = (
    MaxPool(1),
    MaxPool(2),
    MaxPool(3, Autocast.FLOAT32),
    AvgPool(1),
    AvgPool(2),
    AvgPool(3, Autocast.FLOAT32, keeps_channels_last=False),
    AdaptiveMaxPool(1),
    AdaptiveMaxPool(2),
    AdaptiveMaxPool(3, Autocast.FLOAT32, keeps_channels_last=False),
    AdaptiveAvgPool(1),
    AdaptiveAvgPool(2),
    AdaptiveAvgPool(3, Autocast.FLOAT32, keeps_channels_last=False),
)
SIGNATURES = {op.name: op.signature() for op in OPS} | {
    f"{op.name}_with_indices": op.signature(always_indexed=True)
    for op in OPS
    if isinstance(op, MaxPool | AdaptiveMaxPool)
}
