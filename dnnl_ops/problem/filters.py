"""The filters family: convolutions with one input channel for each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

from dnnl_ops.problem.arguments import integer, per_axis, require
from dnnl_ops.problem.geometry import Geometry, Sizes, suggests_channels_last
from dnnl_ops.problem.op import Args, Autocast, Op, Operands, Request, Signature, Size
from dnnl_ops.torch_private.convolution import ONEDNN_DTYPES
from dnnl_ops.torch_private.shortcuts import is_tracing


class FilterAxis(NamedTuple):
    input: int
    output: int
    kernel: int
    stride: int
    padding: int  # before the input
    dilation: int
    surplus: int  # how much more padding comes after it: 1 for padding="same" and a window of even reach


@dataclass(frozen=True)
class FilterGeometry(Geometry):
    op: "Filter"
    axes: tuple[FilterAxis, ...]
    weight_shape: Sizes
    weight_strides: Sizes
    on_onednn: bool  # whether stock has oneDNN do the call. Otherwise it unfolds each channel in turn

    @property
    def multiplier(self) -> int:
        return self.weight_shape[0] // self.channels

    @property
    def taps(self) -> int:
        return prod(self.weight_shape[2:])

    @property
    def surplus(self) -> list[int]:
        """Of each axis, as `pad` takes it."""
        return [size for axis in reversed(self.axes) for size in (0, axis.surplus)]


class Filter(Op):
    family, stem, function = "filters", "conv", "FilterFunction"
    schema = (
        "Tensor weight, Tensor? bias, int[{0}] stride, int[{0}] padding, int[{0}] dilation, SymInt groups"
    )
    operands = 2

    def check(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> FilterGeometry:
        (weight, bias), rank = operands, self.rank
        assert weight is not None
        shape, strides, weight_shape = tuple(input.shape), tuple(input.stride()), tuple(weight.shape)
        require(len(shape) - rank in (1, 2), f"the input must have {rank + 1} or {rank + 2} dimensions")
        require(len(weight_shape) == rank + 2, f"the weight must have {rank + 2} dimensions")
        require(all(size > 0 for size in shape[-rank - 1 :] + weight_shape), "a side or the weight is empty")
        channels, outputs, groups = shape[-rank - 1], weight_shape[0], integer("groups", args[3])
        require(groups == channels and weight_shape[1] == 1, "each group must have one input channel")
        require(outputs % groups == 0, "the groups must divide the output's channels")
        require(
            bias is None or tuple(bias.shape) == (outputs,), "the bias must have a value for each channel"
        )
        require(all(x is None or x.dtype == input.dtype for x in operands), "the tensors' dtypes differ")

        stride, dilation = per_axis("stride", args[0], rank, 1), per_axis("dilation", args[2], rank, 1)
        padding = args[1] if isinstance(args[1], str) else per_axis("padding", args[1], rank, 0)
        axes = _axes(shape[-rank:], weight_shape[2:], stride, padding, dilation)

        batch = (
            (shape, strides) if len(shape) == rank + 2 else ((1, *shape), (shape[0] * strides[0], *strides))
        )
        on_onednn = _stock_uses_onednn(input.dtype, batch[0], outputs, axes)
        by_input = rank > 1 and suggests_channels_last(*batch)
        suggested = by_input or suggests_channels_last(weight_shape, weight.stride())
        channels_last = suggested and (on_onednn or rank < 3)
        return FilterGeometry(
            self,
            (stride, padding, dilation, groups),
            shape,
            strides,
            (*shape[: -rank - 1], outputs, *(axis.output for axis in axes)),
            channels_last,
            channels_last,
            channels_last,
            axes,
            weight_shape,
            tuple(weight.stride()),
            on_onednn,
        )

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        return getattr(torch.ops.aten, self.name)(input, *operands, *args)

    def stock_backward(
        self, geometry: FilterGeometry, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands
    ) -> Tensor:
        return self.stock_gradients(geometry, grad, input, operands, (True, False, False))[0]

    def stock_gradients(
        self, geometry: FilterGeometry, grad: Tensor, input: Any, operands: Operands, wanted: Sequence[bool]
    ) -> list[Any]:
        stride, _, dilation, groups = geometry.args
        (input,) = self.as_stock_saves(geometry, [input])
        first, *others = torch.ops.aten.convolution_backward.default(
            grad if grad.dim() == input.dim() else grad.unsqueeze(0),
            input,
            operands[0],
            geometry.weight_shape[:1],
            stride,
            [axis.padding for axis in geometry.axes],
            dilation,
            False,
            [0] * self.rank,
            groups,
            list(wanted),
        )
        if wanted[0]:
            (first,) = self.from_stock_saves(geometry, [first])
        return [x if is_wanted else None for x, is_wanted in zip((first, *others), wanted, strict=True)]

    def saved(self, geometry: Any, input: Tensor, operands: Operands) -> tuple[Tensor | None, ...]:
        return input, operands[0], None

    def as_stock_saves(self, geometry: FilterGeometry, saved: Any) -> list[Any]:
        """Aten's convolution takes only batches, and pads both ends of an axis alike."""
        input, *others = saved
        if any(surplus := geometry.surplus):
            input = torch.constant_pad_nd(input, surplus)
        return [input if input.dim() == self.rank + 2 else input.unsqueeze(0), *others]

    def from_stock_saves(self, geometry: FilterGeometry, saved: Any) -> list[Any]:
        input, *others = saved
        if any(surplus := geometry.surplus):
            input = torch.constant_pad_nd(input, [-size for size in surplus])
        return [input if input.dim() == len(geometry.shape) else input.squeeze(0), *others]

    def signature(self) -> Signature:
        dims = self.rank + 2

        def conv(
            input: Tensor,
            weight: Tensor,
            bias: Tensor | None = None,
            stride: Size = 1,
            padding: Size | str = 0,
            dilation: Size = 1,
            groups: int = 1,
        ) -> Request | None:
            # Reading the shape must leave no trace: no call of a __torch_function__, no node and no guard.
            if isinstance(weight, Tensor) and not has_torch_function_unary(weight) and not is_tracing():
                shape = weight.shape
                if len(shape) == dims and type(shape[1]) is int and shape[1] == 1:
                    return self, input, (weight, bias), (stride, padding, dilation, groups), False
            return None

        return conv


def _axes(
    sizes: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes
) -> tuple[FilterAxis, ...]:
    reaches = [(taps - 1) * gap for taps, gap in zip(kernel, dilation, strict=True)]
    if not isinstance(padding, str):
        totals = [2 * side for side in padding]
    elif padding == "valid":
        totals = [0] * len(sizes)
    else:
        require(padding == "same" and set(stride) == {1}, 'padding must be "valid", or "same" with no stride')
        totals = reaches
    axes = []
    for size, taps, step, total, gap, reach in zip(
        sizes, kernel, stride, totals, dilation, reaches, strict=True
    ):
        require(reach < size + total, "the window is larger than the padded input")
        axes.append(
            FilterAxis(size, (size + total - reach - 1) // step + 1, taps, step, total // 2, gap, total % 2)
        )
    return tuple(axes)


def _stock_uses_onednn(dtype: torch.dtype, shape: Sizes, outputs: int, axes: Sequence[FilterAxis]) -> bool:
    """By the rule of stock's `use_mkldnn`, which keeps small float32 calls for its own kernels."""
    if dtype not in ONEDNN_DTYPES or not torch.backends.mkldnn.enabled:
        return False
    if dtype is not torch.float32:
        return True
    height, width = (1, *(axis.kernel for axis in axes))[-2:]
    is_plain = height == width == 1 and all(axis.stride == axis.dilation == 1 for axis in axes)
    if is_plain and shape[0] < 16 and torch.get_num_threads() == 1:
        return False
    return bool(shape[0] > 1 or shape[1] > 1 or (height > 3 and width > 3) or prod(shape[:4]) > 20480)


OPS = tuple(Filter(rank, Autocast.LOWER) for rank in (1, 2, 3))
SIGNATURES: dict[str, Signature] = {op.name: op.signature() for op in OPS}


def from_convolution(weight: Tensor, options: Args) -> tuple[Filter, Args]:
    """The op and its arguments, from those of aten's convolutions from the stride on, or InvalidCall."""
    stride, padding, dilation, transposed, _, groups = options[:6]
    require(not transposed and 3 <= weight.dim() <= 5, "the convolution is not a filter")
    return OPS[weight.dim() - 3], (stride, padding, dilation, groups)
