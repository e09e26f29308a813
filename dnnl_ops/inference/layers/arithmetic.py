"""Elementwise arithmetic, with an activation behind it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from dnnl_ops.inference.builder import Builder
from dnnl_ops.inference.graphs import is_tensor
from dnnl_ops.inference.layers.layer import Call, Layer, Parsers, number, rank_of, require, unit_dim
from dnnl_ops.inference.native import IDENTITY, Activation, Operation
from dnnl_ops.inference.values import ABSOLUTE, Value, innermost, order_of
from dnnl_ops.inference.weights import Weights
from dnnl_ops.problem.geometry import Sizes
from dnnl_ops.torch_private.dynamo import example

# Makes a scale and a shift, in float64: one number each, or one for each channel.
Affine = Callable[[Weights], tuple[Tensor, Tensor]]


@dataclass(eq=False)
class Activated(Layer):
    """A layer that can apply an activation to its result."""

    activation: Activation = IDENTITY

    def append(self, after: Layer, link: Node) -> bool:
        if self.activation is IDENTITY and isinstance(after, Activate):
            self.activation = after.activation
            return True
        return False


class Activate(Activated):
    def lower(self, builder: Builder) -> Value:
        source = builder[self.inputs[0]]
        target = builder.result(source.shape, layout_like(source))
        return builder.combine(Operation.COPY, source, source, target, self.activation)


@dataclass(eq=False, kw_only=True)
class Arithmetic(Activated):
    operation: Operation
    operands: tuple[Node | float, Node | float]
    is_constant: tuple[bool, bool]

    def lower(self, builder: Builder) -> Value:
        first, second = (builder[x] if isinstance(x, Node) else builder.constant(x) for x in self.operands)
        shape = _broadcast(first.shape, second.shape)
        if self.operation is Operation.PRELU:
            slopes = (*second.shape, *[1] * (len(first.shape) - 2))
            second, shape = second.view(slopes) or second, first.shape
        # The result follows the operand that the plan itself laid out, and the other is copied to match.
        whole = [x for x in (first, second) if x.shape == shape and x.buffer.place != ABSOLUTE]
        order = layout_like(min(whole, key=_precedence)) if whole else tuple(range(len(shape)))
        target = builder.result(shape, order)
        first, second = (_aligned(builder, x, target, order) for x in (first, second))
        return builder.combine(self.operation, first, second, target, self.activation)

    def as_affine(self, link: Node, rank: int, dim: int, channels: int) -> Affine | None:
        """The same op on `link`, if the other operand is a constant that varies only along `dim`."""
        side = 1 if self.operands[0] is link else 0
        other, operation = self.operands[side], self.operation
        commutes = operation in (Operation.ADD, Operation.MULTIPLY)
        if not self.is_constant[side] or operation is Operation.PRELU or not (side or commutes):
            return None
        if isinstance(other, Node):
            shape = example(other).shape
            sizes = enumerate(shape, rank - len(shape))
            if len(shape) > rank or any(size not in (1, channels if d == dim else 1) for d, size in sizes):
                return None

        def affine(weights: Weights) -> tuple[Tensor, Tensor]:
            value = torch.as_tensor(weights[other], dtype=torch.float32).double().flatten()
            if operation in (Operation.ADD, Operation.SUBTRACT):
                return torch.ones_like(value), value if operation is Operation.ADD else -value
            return value if operation is Operation.MULTIPLY else 1 / value, torch.zeros_like(value)

        return affine


def layout_like(value: Value) -> Sizes:
    dim, rank = unit_dim(value), len(value.shape)
    if dim is None:
        return innermost(1, rank) if rank > 3 else tuple(range(rank))
    return innermost(dim, rank) if value.pitch(dim) else order_of(value.strides)


def _precedence(value: Value) -> int:
    return value.buffer.place


def _broadcast(first: Sizes, second: Sizes) -> Sizes:
    if first == second:
        return first
    return tuple(map(max, zip_longest(reversed(first), reversed(second), fillvalue=1)))[::-1]


def _aligned(builder: Builder, operand: Value, target: Value, order: Sizes) -> Value:
    """The operand, adjacent or constant along the target's innermost dimension."""
    sizes = zip(reversed(operand.shape), reversed(target.shape), strict=False)
    require(all(size in (1, whole) for size, whole in sizes), "the shapes do not match")
    dim = unit_dim(target)
    if dim is None or operand.expand(target.shape).strides[dim] in (0, 1):
        return operand
    ones = (1,) * (len(order) - len(operand.shape))
    return builder.dense(operand._replace(shape=ones + operand.shape, strides=ones + operand.strides), order)


def _arithmetic(operation: Operation, in_place: bool, call: Call, input: Any, other: Any) -> Layer:
    first, second = (x if is_tensor(x) else number(x) for x in (input, other))
    tensors = [x for x in (first, second) if isinstance(x, Node)]
    require(not in_place or isinstance(first, Node))
    fixed = [isinstance(x, float) or x in call.constants for x in (first, second)]
    return Arithmetic(
        tensors,
        operation=operation,
        operands=(first, second),
        is_constant=(fixed[0], fixed[1]),
        in_place=in_place,
    )


def _prelu(call: Call, input: Node, weight: Node) -> Layer:
    call.require_constant(weight)
    require(rank_of(input) > 1)
    return _arithmetic(Operation.PRELU, False, call, input, weight)


PARSERS: Parsers = [((torch.prelu,), _prelu)]
for _operation, _function, _method in (
    (Operation.ADD, "add", "add"),
    (Operation.SUBTRACT, "sub", "sub"),
    (Operation.MULTIPLY, "mul", "mul"),
    (Operation.DIVIDE, "truediv", "div"),
):
    PARSERS += [
        (
            (getattr(operator, _function), getattr(torch, _method), _method),
            partial(_arithmetic, _operation, False),
        ),
        ((getattr(operator, f"i{_function}"), f"{_method}_"), partial(_arithmetic, _operation, True)),
    ]
