"""A convolution with its batch norm, its residual sum and its activation, as one call of torch's oneDNN."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dnnl_ops.compile.inference.layers import Activation, Norm
from dnnl_ops.compile.inference.layout import binary_swapped, restore
from dnnl_ops.torch_private import mkldnn
from dnnl_ops.torch_private.mkldnn import PostOp, Window

_NOTHING = PostOp("none", [])


class Residual(NamedTuple):
    add: Callable[[Tensor, Tensor], Tensor]
    convolution_first: bool


class _Plan(NamedTuple):
    key: tuple[object, ...]
    packed: Tensor | None  # None where the layers must run as they were written
    output_shape: tuple[int, ...] = ()
    swapped: bool = False


class Convolution:
    def __init__(self, weight: Tensor, bias: Tensor | None, window: Window) -> None:
        self.norm: Norm | None = None
        self.residual: Residual | None = None
        self.activation: Activation | None = None
        self._weight, self._bias, self._window = weight, bias, window
        self._format = torch.channels_last if weight.dim() == 4 else torch.channels_last_3d
        self._folded_bias = bias
        self._packed: Tensor | None = None
        self._packed_for: torch.Size | None = None
        self._plan = _Plan((), None)

    def run(self, input: Tensor, swapped: bool, finite: bool) -> tuple[Tensor, bool]:
        plan = self._plan_for(input, swapped)
        if self.activation and finite and plan.packed is not None:
            return self._convolve(input, plan, self.activation.post_op)
        output, swapped = self._convolve(input, plan, _NOTHING)
        return self.activation.run(output) if self.activation else output, swapped

    def run_residual(
        self, input: Tensor, swapped: bool, finite: bool, total: Tensor, total_swapped: bool
    ) -> tuple[Tensor, bool]:
        """Nothing reads `total` afterwards, so the sum may overwrite it."""
        assert self.residual
        plan = self._plan_for(input, swapped)
        if (
            plan.packed is not None
            and finite
            and (total.shape, total.dtype, total.requires_grad) == (plan.output_shape, torch.float32, False)
            and total.is_contiguous(memory_format=self._format)
            and not total.is_contiguous()
        ):
            relu = self.activation is not None
            mkldnn.convolve_into(total, input, plan.packed, self._folded_bias, self._window, relu)
            return total, plan.swapped if self.residual.convolution_first else total_swapped
        first, second = self._convolve(input, plan, _NOTHING), (total, total_swapped)
        if not self.residual.convolution_first:
            first, second = second, first
        output = self.residual.add(first[0], second[0])
        swapped = binary_swapped(output, *first, *second)
        return self.activation.run(output) if self.activation else output, swapped

    def _convolve(self, input: Tensor, plan: _Plan, then: PostOp) -> tuple[Tensor, bool]:
        if plan.packed is not None:
            return mkldnn.convolve(input, plan.packed, self._folded_bias, self._window, then), plan.swapped
        padding, stride, dilation, groups = self._window
        convolve = torch.conv2d if self._weight.dim() == 4 else torch.conv3d
        output = convolve(
            restore(input, plan.swapped), self._weight, self._bias, stride, padding, dilation, groups
        )
        return self.norm.run(output) if self.norm else output, False

    def _plan_for(self, input: Tensor, swapped: bool) -> _Plan:
        plan, shape = self._plan, input.shape
        key = shape, input.stride(), swapped, type(input), input.dtype, input.is_cpu, input.requires_grad
        if key != plan.key:
            plan = self._plan = self._make_plan(key, input, swapped)
        elif plan.packed is not None and shape != self._packed_for:
            # A shape that comes twice in a row is worth a packing of its own.
            plan = self._plan = plan._replace(packed=self._pack(shape))
        return plan

    def _make_plan(self, key: tuple[object, ...], input: Tensor, swapped: bool) -> _Plan:
        weight, window = self._weight, self._window
        axes = zip(input.shape[2:], weight.shape[2:], *window[:3], strict=False)
        sizes = [
            (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, pad, stride, dilation in axes
        ]
        if not (
            type(input) is Tensor
            and (input.dtype, input.is_cpu, input.requires_grad) == (torch.float32, True, False)
            and input.dim() == weight.dim()
            and input.shape[1] == weight.shape[1] * window.groups
            and min(*input.shape, *sizes) > 0
        ):
            return _Plan(key, None, swapped=swapped)
        as_original = torch.empty(input.shape, dtype=input.dtype, device="cpu") if swapped else input
        swapped = mkldnn.stock_format(as_original, weight, window) != self._format
        if len(weight) == 1 or max(sizes) == 1:
            # Both layouts fit such a result, and an elementwise op that allocates picks contiguous.
            allocates = self.activation and not self.activation.in_place and not self.residual
            swapped = swapped or bool(self.norm or allocates)
        packed = self._pack(input.shape) if self._packed is None else self._packed
        return _Plan(key, packed, (len(input), len(weight), *sizes), swapped)

    def _pack(self, shape: torch.Size) -> Tensor:
        weight = self._weight
        if self.norm:
            weight, self._folded_bias = self.norm.fold(weight, self._bias)
        self._packed, self._packed_for = mkldnn.pack(weight, self._window, shape), shape
        return self._packed
