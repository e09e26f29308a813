"""Collects the steps of a plan for one shape of its inputs."""

import ctypes
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from dnnl_ops.inference import native
from dnnl_ops.inference.native import IDENTITY, Activation, Operation
from dnnl_ops.inference.values import ABSOLUTE, Buffer, Value, innermost, strides_in
from dnnl_ops.inference.weights import Weights, padded
from dnnl_ops.native import Declined
from dnnl_ops.problem.geometry import Sizes

NOTHING = Value(Buffer(0, ABSOLUTE), 0, (), ())


class Step(NamedTuple):
    entry: int
    problem: bytes
    source: Value
    target: Value
    extra: Value
    layer: int  # its number among the builder's labels


class Home(NamedTuple):
    """Where a result lies in the concatenation that it is bound for."""

    whole: Node
    dim: int
    start: int
    length: int
    total: int


class Builder:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.values: dict[Node, Any] = {}
        self.steps: list[Step] = []
        self.buffers: list[Buffer] = []
        self.labels: list[tuple[str, Sizes]] = []  # each layer's name and its input's shape, for reports
        self.home: Home | None = None  # of the layer in hand
        self._wholes: dict[tuple[Node, Sizes], Value] = {}
        self._copies: dict[tuple[Value, Sizes], Value] = {}

    def __getitem__(self, node: Node) -> Any:
        if node not in self.values:  # Then it is a constant.
            self.values[node] = self.constant(node)
        return self.values[node]

    def resolve(self, arguments: Any) -> Any:
        return map_arg(arguments, self.__getitem__)

    def constant(self, source: Node | float) -> Value:
        def make(weights: Weights) -> tuple[Tensor, Sizes]:
            tensor = weights[source] if isinstance(source, Node) else Tensor([source])[0]
            return padded(tensor), tuple(tensor.shape)

        data, shape = self.weights.once(source if isinstance(source, Node) else repr(source), make)
        if 0 in shape:
            raise Declined("a tensor is empty")
        return Value(Buffer(0, ABSOLUTE, data.data_ptr()), 0, shape, strides_in(range(len(shape)), shape))

    def temporary(self, shape: Sizes, order: Sequence[int]) -> Value:
        if shape and min(shape) < 1:
            raise Declined("a tensor is empty")
        self.buffers.append(Buffer(prod(shape)))
        return Value(self.buffers[-1], 0, shape, strides_in(order, shape))

    def result(self, shape: Sizes, order: Sizes) -> Value:
        """Memory for the layer's result: its part of a concatenation, where that has the same layout."""
        home = self.home
        if home and shape[home.dim] == home.length and order == innermost(home.dim, len(shape)):
            return self.part(home, shape)
        return self.temporary(shape, order)

    def part(self, home: Home, shape: Sizes) -> Value:
        key = home.whole, (*shape[: home.dim], home.total, *shape[home.dim + 1 :])
        if key not in self._wholes:
            self._wholes[key] = self.temporary(key[1], innermost(home.dim, len(shape)))
        return self._wholes[key].narrow(home.dim, home.start, home.length)

    def add(
        self,
        entry: str,
        problem: bytes,
        source: Value,
        target: Value,
        extra: Value = NOTHING,
        library: ctypes.CDLL | None = None,
    ) -> Value:
        index = len(self.steps)
        if target.buffer.first < 0:
            target.buffer.first = index
        source.buffer.last = target.buffer.last = extra.buffer.last = index
        address = native.address(library or self.weights.library, entry)
        self.steps.append(Step(address, problem, source, target, extra, len(self.labels) - 1))
        return target

    def pixels(self, value: Value, channels: int) -> tuple[Value, int]:
        """The value with that dimension innermost, and the distance between its pixels."""
        if pitch := value.pitch(channels):
            return value, pitch
        return self.dense(value, innermost(channels, len(value.shape))), value.shape[channels]

    def dense(self, value: Value, order: Sizes) -> Value:
        if (value, order) not in self._copies:
            self._copies[value, order] = self.copy(value, self.temporary(value.shape, order))
        return self._copies[value, order]

    def copy(self, source: Value, target: Value) -> Value:
        dims = _merged(target, source, source)
        if not dims or (dims[-1][1] == 1 and dims[-1][2] in (0, 1)):
            return self.add("dnnl_ops_plan_elementwise", _elementwise(dims), source, target)
        dims[:-1] = sorted(dims[:-1], key=lambda dim: dim[2] == 1)
        return self.add("dnnl_ops_plan_transpose", _elementwise(dims), source, target)

    def combine(
        self,
        operation: Operation,
        source: Value,
        extra: Value,
        target: Value,
        activation: Activation = IDENTITY,
        addend: int = 0,
    ) -> Value:
        """`target = activation(source op extra)`, with broadcasting."""
        source, extra = source.expand(target.shape), extra.expand(target.shape)
        dims = _merged(target, source, extra)
        if dims and (dims[-1][1] != 1 or not {*dims[-1][2:]} <= {0, 1}):
            dims.append([1, 1, 1, 1])
        problem = _elementwise(dims, operation, activation, addend)
        return self.add("dnnl_ops_plan_elementwise", problem, source, target, extra)


def _merged(target: Value, source: Value, extra: Value) -> list[list[int]]:
    """The fewest dimensions that walk all three, in the target's order: each a size and three strides."""
    dims: list[list[int]] = []
    every = zip(target.strides, target.shape, source.strides, extra.strides, strict=True)
    for to, size, first, second in sorted(every, reverse=True):
        if size == 1:
            continue
        if dims and dims[-1][1:] == [to * size, first * size, second * size]:
            size *= dims.pop()[0]
        dims.append([size, to, first, second])
    return dims


def _elementwise(
    dims: list[list[int]],
    operation: Operation = Operation.COPY,
    activation: Activation = IDENTITY,
    addend: int = 0,
) -> bytes:
    if len(dims) > native.RANK:
        raise Declined("a tensor has too many dimensions")
    sizes, target, source, extra = zip(*[[1, 1, 1, 1]] * (native.RANK - len(dims)), *dims, strict=True)
    return native.ELEMENTWISE.pack(operation, addend, *activation, *sizes, *source, *target, *extra)
