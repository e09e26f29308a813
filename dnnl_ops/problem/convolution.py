"""Convolutions, which two families reach.

A *filter* has one input channel for each group. A *layer* is any other convolution, and also a filter of many
channels, as in a network.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

from dnnl_ops.problem.arguments import integer, per_axis, require
from dnnl_ops.problem.geometry import Geometry, Sizes, dense_strides, suggests_channels_last
from dnnl_ops.problem.op import Args, Autocast, Op, Operands, Request, Signature, Size
from dnnl_ops.torch_private.convolution import ONEDNN_DTYPES
from dnnl_ops.torch_private.shortcuts import is_tracing

_LAYER_CHANNELS = 8  # A filter with this many outputs is also a layer.


class ConvolutionAxis(NamedTuple):
    """A transposed convolution has the axes of the ordinary one whose backward pass it is."""

    input: int
    output: int
    kernel: int
    stride: int
    padding: int  # before the input
    dilation: int
    surplus: int  # how much more padding comes after it: 1 for padding="same" and a window of even reach


@dataclass(frozen=True)
class ConvolutionGeometry(Geometry):
    op: "Convolution"
    axes: tuple[ConvolutionAxis, ...]
    weight_shape: Sizes
    weight_strides: Sizes
    on_onednn: bool  # whether stock has oneDNN do the call. Otherwise it unfolds each channel in turn

    @property
    def groups(self) -> int:
        return int(self.args[3])

    @property
    def is_filter(self) -> bool:
        return self.weight_shape[1] == 1 and not self.op.transposed

    @property
    def products(self) -> int:
        """How many there are in each direction, padding included."""
        return self.batch * prod(self.weight_shape) * prod(axis.output for axis in self.axes)

    @property
    def real_share(self) -> float:
        """About what part of the products is not with padding, which oneDNN skips."""
        return prod(
            max(1 - axis.padding / (2 * axis.output * axis.stride) * (1 + 1 / axis.kernel), 1 / axis.kernel)
            for axis in self.axes
        )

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


class Convolution(Op):
    family, stem, function = "convolution", "conv", "ConvolutionFunction"
    schema = (
        "Tensor weight, Tensor? bias, int[{0}] stride, int[{0}] padding, int[{0}] dilation, SymInt groups"
    )
    operands = "weight", "bias"
    transposed = False

    def check(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> ConvolutionGeometry:
        (weight, bias), rank = operands, self.rank
        assert weight is not None
        shape, strides, weight_shape = tuple(input.shape), tuple(input.stride()), tuple(weight.shape)
        require(len(shape) - rank in (1, 2), f"the input must have {rank + 1} or {rank + 2} dimensions")
        require(len(weight_shape) == rank + 2, f"the weight must have {rank + 2} dimensions")
        require(all(size > 0 for size in shape[-rank - 1 :] + weight_shape), "a side or the weight is empty")
        channels, groups = shape[-rank - 1], integer("groups", args[3])
        require(groups > 0 and weight_shape[0] % groups == 0, "the groups must divide the channels")
        inputs, outputs = weight_shape[1] * groups, weight_shape[0]
        if self.transposed:
            inputs, outputs = outputs, inputs
        require(channels == inputs, "the weight does not fit the input's channels")
        require(
            bias is None or tuple(bias.shape) == (outputs,), "the bias must have a value for each channel"
        )
        require(all(x is None or x.dtype == input.dtype for x in operands), "the tensors' dtypes differ")

        stride, dilation = per_axis("stride", args[0], rank, 1), per_axis("dilation", args[2], rank, 1)
        is_named = isinstance(args[1], str) and not self.transposed
        padding = args[1] if is_named else per_axis("padding", args[1], rank, 0)
        args = stride, padding, dilation, groups, *(per_axis("output_padding", x, rank, 0) for x in args[4:])
        sizes = _spread(shape[-rank:], weight_shape[2:], args) if self.transposed else shape[-rank:]
        axes = _axes(sizes, weight_shape[2:], stride, padding, dilation)

        batch = (
            (shape, strides) if len(shape) == rank + 2 else ((1, *shape), (shape[0] * strides[0], *strides))
        )
        on_onednn = _stock_uses_onednn(input.dtype, batch[0], groups, axes)
        by_input = rank > 1 and suggests_channels_last(*batch)
        suggested = by_input or suggests_channels_last(weight_shape, weight.stride())
        channels_last = suggested and (on_onednn or rank < 3)
        return ConvolutionGeometry(
            self,
            args,
            shape,
            strides,
            (*shape[: -rank - 1], outputs, *(sizes if self.transposed else (axis.output for axis in axes))),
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
        self,
        geometry: ConvolutionGeometry,
        grad: Tensor,
        input: Any,
        indices: Tensor | None,
        operands: Operands,
    ) -> Tensor:
        return self.stock_gradients(geometry, grad, input, operands, (True, False, False))[0]

    def stock_gradients(
        self,
        geometry: ConvolutionGeometry,
        grad: Tensor,
        input: Any,
        operands: Operands,
        wanted: Sequence[bool],
    ) -> list[Any]:
        stride, _, dilation, groups, *extra = geometry.args
        (input,) = self.as_stock_saves(geometry, [input])
        first, *others = torch.ops.aten.convolution_backward.default(
            grad if grad.dim() == input.dim() else grad.unsqueeze(0),
            input,
            operands[0],
            [geometry.output_shape[-self.rank - 1]],
            stride,
            [axis.padding for axis in geometry.axes],
            dilation,
            self.transposed,
            extra[0] if extra else [0] * self.rank,
            groups,
            list(wanted),
        )
        if wanted[0]:
            (first,) = self.from_stock_saves(geometry, [first])
        return [x if is_wanted else None for x, is_wanted in zip((first, *others), wanted, strict=True)]

    def operand_gradient(self, geometry: ConvolutionGeometry, name: str) -> tuple[Sizes, Sizes]:
        if name == "bias":
            return (geometry.output_shape[-self.rank - 1],), (1,)
        shape = geometry.weight_shape
        return shape, dense_strides(shape, self.rank, geometry.gradient_channels_last)

    def saved(self, geometry: Any, input: Tensor, operands: Operands) -> tuple[Tensor | None, ...]:
        return input, operands[0], None

    def as_stock_saves(self, geometry: ConvolutionGeometry, saved: Any) -> list[Any]:
        """Aten's convolution takes only batches, and pads both ends of an axis alike."""
        input, *others = saved
        if any(surplus := geometry.surplus):
            input = torch.constant_pad_nd(input, surplus)
        return [input if input.dim() == self.rank + 2 else input.unsqueeze(0), *others]

    def from_stock_saves(self, geometry: ConvolutionGeometry, saved: Any) -> list[Any]:
        input, *others = saved
        if any(surplus := geometry.surplus):
            input = torch.constant_pad_nd(input, [-size for size in surplus])
        return [input if input.dim() == len(geometry.shape) else input.squeeze(0), *others]

    def signature(self, takes: Callable[[int, int], bool]) -> Signature:
        """For the calls whose weight's first two sizes it `takes`."""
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
                if (
                    len(shape) == dims
                    and type(shape[0]) is type(shape[1]) is int
                    and takes(shape[0], shape[1])
                ):
                    return self, input, (weight, bias), (stride, padding, dilation, groups), False
            return None

        return conv


class TransposedConvolution(Convolution):
    """Its arguments are those of a convolution, and then the output's padding."""

    stem, schema, transposed = "conv_transpose", "", True

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        stride, padding, dilation, groups, extra = args
        return getattr(torch.ops.aten, self.name)(input, *operands, stride, padding, extra, groups, dilation)

    def signature(self, takes: object = None) -> Signature:
        def conv_transpose(
            input: Tensor,
            weight: Tensor,
            bias: Tensor | None = None,
            stride: Size = 1,
            padding: Size = 0,
            output_padding: Size = 0,
            groups: int = 1,
            dilation: Size = 1,
        ) -> Request | None:
            if isinstance(weight, Tensor) and not has_torch_function_unary(weight) and not is_tracing():
                return self, input, (weight, bias), (stride, padding, dilation, groups, output_padding), False
            return None

        return conv_transpose


def _spread(sizes: Sizes, kernel: Sizes, args: Args) -> Sizes:
    """The sides of a transposed convolution's output."""
    sides = []
    for size, taps, stride, padding, dilation, extra in zip(sizes, kernel, *args[:3], args[4], strict=True):
        require(extra < stride, "output_padding is not smaller than the stride")
        sides.append((size - 1) * stride - 2 * padding + (taps - 1) * dilation + extra + 1)
    require(min(sides) > 0, "the output is empty")
    return tuple(sides)


def _axes(
    sizes: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes | str, dilation: Sizes
) -> tuple[ConvolutionAxis, ...]:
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
            ConvolutionAxis(
                size, (size + total - reach - 1) // step + 1, taps, step, total // 2, gap, total % 2
            )
        )
    return tuple(axes)


def _stock_uses_onednn(
    dtype: torch.dtype, shape: Sizes, groups: int, axes: Sequence[ConvolutionAxis]
) -> bool:
    """By the rule of stock's `use_mkldnn`, which keeps small float32 calls for its own kernels."""
    if dtype not in ONEDNN_DTYPES or not torch.backends.mkldnn.enabled:
        return False
    if dtype is not torch.float32:
        return True
    height, width = (1, *(axis.kernel for axis in axes))[-2:]
    is_plain = height == width == 1 and all(axis.stride == axis.dilation == 1 for axis in axes)
    if is_plain and shape[0] < 16 and torch.get_num_threads() == 1:
        return False
    return bool(shape[0] > 1 or groups > 1 or (height > 3 and width > 3) or prod(shape[:4]) > 20480)


_ORDINARY = tuple(Convolution(rank, Autocast.LOWER) for rank in (1, 2, 3))
_TRANSPOSED = tuple(TransposedConvolution(rank, Autocast.LOWER) for rank in (1, 2, 3))
OPS = _ORDINARY + _TRANSPOSED
SIGNATURES: dict[str, Signature] = {op.name: op.signature(lambda outputs, inputs: True) for op in OPS}
FILTERS = {op.name: op.signature(lambda outputs, inputs: inputs == 1) for op in _ORDINARY}
LAYERS = {
    op.name: op.signature(lambda outputs, inputs: inputs > 1 or outputs >= _LAYER_CHANNELS) for op in OPS
}


def from_convolution(weight: Tensor, options: Args) -> tuple[Convolution, Args]:
    """The op and its arguments, from those of aten's convolutions from the stride on, or InvalidCall."""
    stride, padding, dilation, transposed, extra, groups = options[:6]
    require(3 <= weight.dim() <= 5, "the weight must have 3 to 5 dimensions")
    if transposed:
        return _TRANSPOSED[weight.dim() - 3], (stride, padding, dilation, groups, extra)
    return _ORDINARY[weight.dim() - 3], (stride, padding, dilation, groups)
