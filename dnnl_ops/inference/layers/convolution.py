"""Convolutions of every kind, and linear layers, with what comes before and after them fused in."""

from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from dnnl_ops.inference import native
from dnnl_ops.inference.builder import NOTHING, Builder
from dnnl_ops.inference.graphs import traced_shape
from dnnl_ops.inference.layers.arithmetic import Activate, Activated, Affine, Arithmetic
from dnnl_ops.inference.layers.joining import Padding
from dnnl_ops.inference.layers.layer import Call, Layer, Parsers, rank_of, require
from dnnl_ops.inference.layers.norms import BatchNorm
from dnnl_ops.inference.native import IDENTITY, RELU, Operation
from dnnl_ops.inference.values import Value, innermost
from dnnl_ops.inference.weights import Packed, Weights, in_panels, padded, require_finite
from dnnl_ops.problem.geometry import Sizes
from dnnl_ops.torch_private.dynamo import example

_POINT = (1, 1, 1, 1, 0, 1)  # a PlanAxis of one element


class Window(NamedTuple):
    """Along one axis. A transposed convolution's padding crops its output."""

    kernel: int
    stride: int
    before: int
    after: int
    dilation: int


class Prepared(NamedTuple):
    weights: Packed
    vectors: Tensor  # the scales, and then the shifts
    groups: int  # fewer than the layer's, if small ones were joined


@dataclass(eq=False, kw_only=True)
class Convolution(Activated):
    weight: Node
    bias: Node | None
    groups: int
    channels: tuple[int, int]  # in and out
    windows: list[Window]
    rank: int
    dim: int  # of the channels
    affines: list[Affine] = field(default_factory=list)
    residual: Node | None = None
    residual_last: bool = False  # whether it is added after the activation
    padding: Padding | None = None
    norm: BatchNorm | None = None  # of its input

    def append(self, after: Layer, link: Node) -> bool:
        if isinstance(after, Activate):
            return not self.residual_last and super().append(after, link)
        is_linear = self.activation is IDENTITY and self.residual is None
        if isinstance(after, BatchNorm):
            affine = after.affine if self.dim == 1 else None
        elif isinstance(after, Arithmetic):
            affine = after.as_affine(link, self.rank, self.dim, self.channels[1])
            if not affine and after.operation is Operation.ADD and self.residual is None:
                return self._add(after, link)
        else:
            return False
        if affine and is_linear:
            self.affines.append(affine)
        return bool(affine and is_linear)

    def _add(self, sum: Arithmetic, link: Node) -> bool:
        other = sum.operands[sum.operands[0] is link]
        if not isinstance(other, Node) or traced_shape(other) != traced_shape(link):
            return False
        self.residual, self.residual_last = other, self.activation is not IDENTITY
        return True

    def prepend(self, before: Layer, link: Node) -> bool:
        if isinstance(before, Padding) and self.windows:
            is_zero = before.mode == "constant" and before.value == 0
            if not is_zero or len(before.amounts) > 2 * len(self.windows):
                return False
            if any(type(amount) is int and amount < 0 for amount in before.amounts):
                return False
            self.padding = before
        elif isinstance(before, BatchNorm) and before.activation in (IDENTITY, RELU):
            if self.dim != 1 or self.groups > 1 or any(window != (1, 1, 0, 0, 1) for window in self.windows):
                return False
            self.norm = before
        else:
            return False
        self.inputs = before.inputs
        return True

    def lower(self, builder: Builder) -> Value:
        source, pitch = builder.pixels(builder[self.inputs[0]], self.dim)
        require(source.shape[self.dim] == self.channels[0], "the shapes do not match")
        prepared = builder.weights.once(self, self._prepare)
        axes: list[tuple[int, ...]]
        if not self.windows:
            rows = prod(source.shape[:-1])
            shape, batch, axes = (*source.shape[:-1], self.channels[1]), 1, [(rows, rows, 1, 1, 0, 1)]
        else:
            batch, axes = source.shape[0], self._axes(builder, source.shape[2:])
            shape = (batch, self.channels[1], *[axis[1] for axis in axes])
        axes = [_POINT] * (3 - len(axes)) + axes
        require(min(shape) > 0, "the window is larger than the input")
        residual, residual_pitch = NOTHING, 0
        if self.residual is not None:
            require(builder[self.residual].shape == shape, "a sum broadcasts")
            residual, residual_pitch = builder.pixels(builder[self.residual], self.dim)
        entry, source, pitch = self._begin(builder, prepared, source, pitch, axes)
        target, groups = builder.result(shape, innermost(self.dim, self.rank)), prepared.groups
        vectors, norm = prepared.vectors.data_ptr(), self.norm.vectors(builder.weights) if self.norm else 0
        problem = native.CONVOLUTION.pack(
            *(batch, groups, self.channels[0] // groups, self.channels[1] // groups),
            *(pitch, target.pitch(self.dim), *axes[0], *axes[1], *axes[2], prepared.weights.address),
            *(vectors, vectors + 4 * self.channels[1], residual_pitch, self.residual_last, *self.activation),
            *(norm, norm + 4 * self.channels[0], self.norm.activation.alpha if self.norm else 0.0),
        )
        return builder.add(entry, problem, source, target, residual)

    def _axes(self, builder: Builder, sizes: Sizes) -> list[tuple[int, ...]]:
        amounts = list(builder.resolve(self.padding.amounts)) if self.padding else []
        require(min(amounts, default=0) >= 0, "the padding before it crops")
        amounts += [0] * (2 * len(sizes) - len(amounts))
        axes: list[tuple[int, ...]] = []
        for size, (kernel, stride, before, after, dilation) in zip(sizes, self.windows, strict=True):
            after, before = after + amounts.pop(), before + amounts.pop()
            outputs = (size + before + after - (kernel - 1) * dilation - 1) // stride + 1
            axes.append((size, outputs, kernel, stride, before, dilation))
        return axes

    @property
    def _is_depthwise(self) -> bool:
        return self.groups > 1 and self.channels == (self.groups, self.groups)

    def _begin(
        self, builder: Builder, prepared: Prepared, source: Value, pitch: int, axes: list[tuple[int, ...]]
    ) -> tuple[str, Value, int]:
        """The entry point of its last step, and what that reads."""
        if self._is_depthwise:
            return "dnnl_ops_plan_depthwise", source, pitch
        if prepared.groups < self.groups:  # The zeros between joined groups would turn infinity into NaN.
            sizes = 1, source.elements // self.channels[0], self.channels[0], 1, pitch, 0
            builder.add("dnnl_ops_plan_finite", native.NORM.pack(*sizes, 0, 0, 0), source, NOTHING)
        if self.groups == 1 and _suits_winograd(source.shape[0], self.channels, axes):
            return "dnnl_ops_plan_winograd", source, pitch
        return "dnnl_ops_plan_convolution", source, pitch

    def _prepare(self, weights: Weights) -> Prepared:
        scale = torch.ones(self.channels[1], dtype=torch.float64)
        shift = 0 * scale if self.bias is None else weights[self.bias].double().expand_as(scale)
        for affine in self.affines:
            factor, addend = affine(weights)
            scale, shift = scale * factor, shift * factor + addend
        vectors = padded(torch.stack([scale, shift]))
        require_finite(vectors)
        return self._pack(weights, vectors)

    def _pack(self, weights: Weights, vectors: Tensor) -> Prepared:
        if self._is_depthwise:
            packed = weights.packed(self.weight, "depthwise", lambda weight: padded(weight.movedim(0, -1)))
            return Prepared(packed, vectors, self.groups)
        # Groups with less than a vector of outputs are joined, as the blocks of a diagonal.
        fitting = max(weights.tiling.lanes * self.groups // self.channels[1], 1)
        joined = max(count for count in range(1, fitting + 1) if self.groups % count == 0)

        def pack(weight: Tensor) -> Tensor:
            grouped = weight.movedim(1, -1).unflatten(0, (self.groups // joined, -1))
            if joined > 1:
                blocks = torch.diag_embed(grouped.unflatten(1, (joined, -1)).movedim(1, -1), dim1=1, dim2=-2)
                grouped = blocks.flatten(-2).flatten(1, 2)
            return in_panels(grouped, weights.tiling)

        return Prepared(weights.packed(self.weight, self.groups, pack), vectors, self.groups // joined)


class Transposed(Convolution):
    """A product gives each input pixel's share of every tap, and a second step sums those that meet."""

    def prepend(self, before: Layer, link: Node) -> bool:
        return False

    def _axes(self, builder: Builder, sizes: Sizes) -> list[tuple[int, ...]]:
        return [
            (
                size,
                (size - 1) * stride + (kernel - 1) * dilation + 1 - before - after,
                kernel,
                stride,
                before,
                dilation,
            )
            for size, (kernel, stride, before, after, dilation) in zip(sizes, self.windows, strict=True)
        ]

    @property
    def _width(self) -> int:
        return self.channels[1] * prod(window.kernel for window in self.windows)

    def _begin(
        self, builder: Builder, prepared: Prepared, source: Value, pitch: int, axes: list[tuple[int, ...]]
    ) -> tuple[str, Value, int]:
        rows, width = source.elements // self.channels[0], self._width
        neutral = builder.weights.once(width, lambda _: padded(torch.tensor([[1.0], [0.0]]).expand(2, width)))
        problem = native.CONVOLUTION.pack(
            *(1, self.groups, self.channels[0] // self.groups, width // self.groups, pitch, width),
            *(*_POINT, *_POINT, rows, rows, 1, 1, 0, 1, prepared.weights.address),
            *(neutral.data_ptr(), neutral.data_ptr() + 4 * width, 0, 0, *IDENTITY, 0, 0, 0.0),
        )
        taps = builder.add(
            "dnnl_ops_plan_convolution", problem, source, builder.temporary((rows, width), (0, 1))
        )
        return "dnnl_ops_plan_overlap", taps, width

    def _pack(self, weights: Weights, vectors: Tensor) -> Prepared:
        def pack(weight: Tensor) -> Tensor:
            taps = weight.movedim(1, -1).flatten(1).unflatten(0, (self.groups, -1))
            return in_panels(taps.transpose(1, 2), weights.tiling)

        return Prepared(weights.packed(self.weight, ("transposed", self.groups), pack), vectors, self.groups)


def _suits_winograd(batch: int, channels: tuple[int, int], axes: list[tuple[int, ...]]) -> bool:
    """Whether it saves more products than its transforms cost. Those of the weights are paid once."""
    depth, height, width = axes
    if not all(axis[2:4] == (3, 1) and axis[5] == 1 for axis in (height, width)) or min(channels) < 16:
        return False
    tiles = batch * depth[1] * -(-height[1] // 4) * -(-width[1] // 4)
    overhead = 1 + 24 / channels[0] + 24 / channels[1]
    return 36 * (tiles * overhead + 5) < 9 * batch * depth[1] * height[1] * width[1]


def _each(argument: Any, rank: int) -> list[int]:
    values = list(argument) if isinstance(argument, list | tuple) else [argument]
    require(all(type(value) is int and value < 2**20 for value in values) and len(values) in (1, rank))
    return values * (rank // len(values))


def _weight_shape(call: Call, weight: Node, bias: Node | None) -> Sizes:
    call.require_constant(weight, bias)
    shape = tuple(example(weight).shape)
    require(all(type(size) is int and size for size in shape) and (bias is None or rank_of(bias) == 1))
    return shape


def _convolution(
    rank: int,
    call: Call,
    input: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Layer:
    outputs, inputs, *kernel = _weight_shape(call, weight, bias)
    require(rank_of(input) == rank + 2 and type(groups) is int, "the input has no batch dimension")
    require(inputs > 1 or outputs >= 8, "it is a filter on a few channels")
    dilations = _each(dilation, rank)
    if padding == "same":
        totals = [(size - 1) * step for size, step in zip(kernel, dilations, strict=True)]
        before, after = [total // 2 for total in totals], [total - total // 2 for total in totals]
    else:
        before = after = _each(0 if padding == "valid" else padding, rank)
    windows = list(map(Window, kernel, _each(stride, rank), before, after, dilations))
    channels = inputs * groups, outputs
    return Convolution(
        [input],
        weight=weight,
        bias=bias,
        groups=groups,
        channels=channels,
        windows=windows,
        rank=rank + 2,
        dim=1,
    )


def _transposed(
    rank: int,
    call: Call,
    input: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Layer:
    inputs, outputs, *kernel = _weight_shape(call, weight, bias)
    require(rank_of(input) == rank + 2 and type(groups) is int, "the input has no batch dimension")
    require(groups == 1 or outputs >= 4, "its groups are too small")
    before = _each(padding, rank)
    after = [crop - extra for crop, extra in zip(before, _each(output_padding, rank), strict=True)]
    windows = list(map(Window, kernel, _each(stride, rank), before, after, _each(dilation, rank)))
    channels = inputs, outputs * groups
    return Transposed(
        [input],
        weight=weight,
        bias=bias,
        groups=groups,
        channels=channels,
        windows=windows,
        rank=rank + 2,
        dim=1,
    )


def _linear(call: Call, input: Node, weight: Node, bias: Node | None = None) -> Layer:
    shape, rank = _weight_shape(call, weight, bias), rank_of(input)
    require(len(shape) == 2 and rank)
    channels = shape[1], shape[0]
    return Convolution(
        [input], weight=weight, bias=bias, groups=1, channels=channels, windows=[], rank=rank, dim=rank - 1
    )


PARSERS: Parsers = [((F.linear,), _linear)]
for _rank in (1, 2, 3):
    PARSERS += [
        ((getattr(torch, f"conv{_rank}d"),), partial(_convolution, _rank)),
        ((getattr(torch, f"conv_transpose{_rank}d"),), partial(_transposed, _rank)),
    ]
