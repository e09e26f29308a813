"""Batch, group, instance and layer norms."""

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from dnnl_ops.inference import native
from dnnl_ops.inference.builder import Builder
from dnnl_ops.inference.graphs import fixed_size
from dnnl_ops.inference.layers.arithmetic import Activated, Affine, layout_like
from dnnl_ops.inference.layers.layer import Call, Layer, Parsers, number, rank_of, require
from dnnl_ops.inference.native import Operation
from dnnl_ops.inference.values import ABSOLUTE, Buffer, Value, innermost
from dnnl_ops.inference.weights import Weights, padded, require_finite


@dataclass(eq=False, kw_only=True)
class _Norm(Activated):
    channels: int
    affine: Affine

    def vectors(self, weights: Weights) -> int:
        """The address of its scales, which its shifts follow."""

        def make(weights: Weights) -> Tensor:
            both = torch.stack([vector.expand(self.channels) for vector in self.affine(weights)])
            require_finite(both)
            return padded(both)

        return weights.once(self, make).data_ptr()


class BatchNorm(_Norm):
    def lower(self, builder: Builder) -> Value:
        source = builder[self.inputs[0]]
        require(source.shape[1] == self.channels, "the shapes do not match")
        ones = (1,) * (len(source.shape) - 2)
        scales = Value(
            Buffer(0, ABSOLUTE, self.vectors(builder.weights)), 0, (self.channels, *ones), (1, *ones)
        )
        target = builder.result(source.shape, layout_like(source))
        return builder.combine(Operation.AFFINE, source, scales, target, self.activation, self.channels)


@dataclass(eq=False, kw_only=True)
class GroupNorm(_Norm):
    groups: int
    epsilon: float

    def lower(self, builder: Builder) -> Value:
        source, pitch = builder.pixels(builder[self.inputs[0]], 1)
        batch, channels, *sides = source.shape
        require(channels == self.channels, "the shapes do not match")
        require(prod(sides) * channels > self.groups, "each group has one element")
        vectors = self.vectors(builder.weights)
        sizes = batch, prod(sides), channels, self.groups, pitch, 0
        problem = native.NORM.pack(*sizes, vectors, vectors + 4 * channels, self.epsilon)
        rank = len(source.shape)
        moments = builder.temporary((2 * batch, channels, *[1] * len(sides)), innermost(1, rank))
        builder.add("dnnl_ops_plan_moments", problem, source, moments)
        target = builder.result(source.shape, innermost(1, rank))
        scales = moments.narrow(0, 0, batch)
        return builder.combine(Operation.AFFINE, source, scales, target, self.activation, batch * channels)


@dataclass(eq=False, kw_only=True)
class LayerNorm(_Norm):
    epsilon: float

    def append(self, after: Layer, link: Node) -> bool:
        return False

    def lower(self, builder: Builder) -> Value:
        last = len(builder[self.inputs[0]].shape) - 1
        source, pitch = builder.pixels(builder[self.inputs[0]], last)
        require(source.shape[last] == self.channels, "the shapes do not match")
        target, vectors = (
            builder.result(source.shape, innermost(last, last + 1)),
            self.vectors(builder.weights),
        )
        sizes = 1, prod(source.shape[:last]), self.channels, 1, pitch, target.pitch(last)
        problem = native.NORM.pack(*sizes, vectors, vectors + 4 * self.channels, self.epsilon)
        return builder.add("dnnl_ops_plan_layer_norm", problem, source, target)


def _learned(weight: Node | None, bias: Node | None, weights: Weights) -> tuple[Tensor, Tensor]:
    scale, shift = (
        torch.as_tensor(weights[otherwise if node is None else node]).double()
        for node, otherwise in ((weight, 1), (bias, 0))
    )
    return scale, shift


def _channels(input: Node, dim: int) -> int:
    require(rank_of(input) > max(dim, 0))
    channels = fixed_size(input, dim) or 0
    require(channels, "the number of channels varies")
    return channels


def _batch_norm(
    call: Call,
    input: Node,
    running_mean: Node | None,
    running_var: Node | None,
    weight: Node | None = None,
    bias: Node | None = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Layer:
    require(training is False and running_mean and running_var, "it takes its statistics from the batch")
    call.require_constant(running_mean, running_var, weight, bias)
    epsilon = number(eps)

    def affine(weights: Weights) -> tuple[Tensor, Tensor]:
        scale, shift = _learned(weight, bias, weights)
        scale = scale / (weights[running_var].double() + epsilon).sqrt()
        return scale, shift - weights[running_mean] * scale

    assert running_mean is not None
    return BatchNorm([input], channels=_channels(running_mean, 0), affine=affine)


def _group_norm(
    call: Call,
    input: Node,
    num_groups: int,
    weight: Node | None = None,
    bias: Node | None = None,
    eps: float = 1e-5,
) -> Layer:
    call.require_constant(weight, bias)
    affine, channels = partial(_learned, weight, bias), _channels(input, 1)
    require(type(num_groups) is int and channels % num_groups == 0)
    return GroupNorm([input], channels=channels, affine=affine, groups=num_groups, epsilon=number(eps))


def _instance_norm(
    call: Call,
    input: Node,
    running_mean: Node | None = None,
    running_var: Node | None = None,
    weight: Node | None = None,
    bias: Node | None = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Layer:
    if use_input_stats is False:
        return _batch_norm(call, input, running_mean, running_var, weight, bias, eps=eps)
    require(running_mean is None and running_var is None, "it updates its statistics")
    return _group_norm(call, input, _channels(input, 1), weight, bias, eps)


def _layer_norm(
    call: Call,
    input: Node,
    normalized_shape: Any,
    weight: Node | None = None,
    bias: Node | None = None,
    eps: float = 1e-5,
) -> Layer:
    call.require_constant(weight, bias)
    require(len(normalized_shape) == 1)
    affine = partial(_learned, weight, bias)
    return LayerNorm([input], channels=_channels(input, -1), affine=affine, epsilon=number(eps))


PARSERS: Parsers = [
    ((F.batch_norm,), _batch_norm),
    ((F.group_norm,), _group_norm),
    ((F.instance_norm,), _instance_norm),
    ((F.layer_norm,), _layer_norm),
]
