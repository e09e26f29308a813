"""Collects the steps of a plan. Its sizes are symbolic, so it serves every shape of its inputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dnnl_ops.inference.constants import Computed, Constant
from dnnl_ops.inference.ir import Node, resized
from dnnl_ops.inference.runtime.packing import PackedWeights
from dnnl_ops.inference.runtime.values import (
    ABSOLUTE,
    ARENA,
    VIRTUAL,
    Buffer,
    Order,
    Value,
    innermost,
    merged,
    strides_in,
)
from dnnl_ops.inference.sizes import Shape, Size, atom, is_static, product
from dnnl_ops.inference.weights import Weight
from dnnl_ops.native import Declined, steps
from dnnl_ops.native import elementwise as native

Kernel = str | Callable[[Any], str]  # its name, or what finds that from the problem's words
THREADS = atom("threads")


class Step(NamedTuple):
    entry: int
    problem: list[Size]
    operands: Sequence[Value | None]
    node: Node
    kernel: Kernel


class Builder:
    def __init__(self, weights: PackedWeights) -> None:
        self.values: dict[Node, Value] = {}
        self.steps: list[Step] = []
        self.buffers: list[Buffer] = []
        self.conditions: dict[str, None] = {}  # in Python, on the sizes
        self.deferred: list[tuple[Callable[..., Sequence[Any]], tuple[Any, ...]]] = []
        self.kept: list[Any] = []  # whatever the steps point to
        self.node: Node  # the one in hand
        self._weights, self._library = weights, steps.kernels()
        self._wholes: dict[Any, Value] = {}
        self._copies: dict[tuple[Value, Order], Value] = {}

    def __getitem__(self, node: Node) -> Value:
        """A node's result, in memory."""
        value = self.values[node]
        if value.buffer.place != VIRTUAL:
            return value
        if is_static([value.offset]) and not any(value.strides):
            number = value.buffer.real or value.offset
            stored = self.constant(Computed(torch.full, (), number, dtype=value.dtype, device="cpu"))
        else:
            stored = self.dense(value.unexpanded(), tuple(range(node.rank)))
        return stored.expand(value.shape)

    def require(self, left: Size, relation: str, right: Size) -> None:
        """The plan serves only the shapes for which this holds."""
        if left != right:
            self.conditions[f"{left} {relation} {right}"] = None

    def later(self, function: Callable[..., Sequence[Any]], sizes: tuple[Any, ...], count: int) -> list[Size]:
        """The first `count` items of `function(*sizes)`, which is called for each shape, and may decline it.

        All that it returns is kept for as long as the plan can run on that shape. `sizes` may hold
        tuples, Python's literals, and THREADS.
        """
        if is_static(sizes):
            self.kept.append(function(*sizes))
            return list(self.kept[-1][:count])
        self.deferred.append((function, sizes))
        return [atom(f"later{len(self.deferred) - 1}[{index}]") for index in range(count)]

    def packed(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, with a tensor for each constant. It must hold no view of them."""
        self.kept.append(self._weights.pack(Computed(function, *args)))
        return self.kept[-1]

    def constant(self, constant: Constant) -> Value:
        """A weight is read where it lies."""
        if isinstance(constant, Weight):
            self.kept.append(tensor := constant.tensor)
            address = self._weights.address(constant)
        else:
            address = (tensor := self.packed(_own_copy, constant)).data_ptr()
        return Value(Buffer(ABSOLUTE, address=address), tensor.dtype, tuple(tensor.shape), tensor.stride())

    def vector(self, constant: Constant | None) -> Any:
        """The address of a constant's elements, in order."""
        if constant is None:
            return None
        value = self.constant(constant)
        if not value.has_strides(strides_in(range(len(value.shape)), value.shape)):
            value = self.constant(Computed(_own_copy, constant))
        return value.buffer.address

    def temporary(self, shape: Shape, order: Sequence[int], dtype: torch.dtype = torch.float32) -> Value:
        self.buffers.append(Buffer(ARENA, product(shape) * dtype.itemsize))
        return Value(self.buffers[-1], dtype, shape, strides_in(order, shape))

    def result(self, order: Sequence[int]) -> Value:
        """Memory for the node in hand: its part of a concatenation, where that has the same layout."""
        node = self.node
        if node["part"] and tuple(order) == innermost(node["part"].dim, node.rank):
            return self.part(node)
        return self.temporary(node.shape, order, node.dtype)

    def part(self, node: Node) -> Value:
        whole, dim, start, total = node["part"]
        shape, order = resized(node.shape, dim, total), innermost(dim, node.rank)
        if whole not in self._wholes:
            self._wholes[whole] = self.temporary(shape, order, node.dtype)
        value = self.fitted(self._wholes[whole], shape)._replace(strides=strides_in(order, shape))
        return value.narrow(dim, start, node.shape[dim])

    def fitted(self, value: Value, shape: Shape) -> Value:
        """Broadcast to a shape, whose sizes may be written in other terms."""
        for size, wanted in zip(reversed(value.shape), reversed(shape), strict=False):
            if size != 1:
                self.require(size, "==", wanted)
        return value if value.shape == shape else value.expand(shape)

    def add(self, entry: str, problem: Any, *operands: Value | None, kernel: Kernel = "") -> None:
        for buffer in (operand.buffer for operand in operands if operand):
            buffer.first, buffer.last = len(self.steps) if buffer.first < 0 else buffer.first, len(self.steps)
        address, name = steps.address(self._library, entry), kernel or entry.removeprefix("dnnl_ops_plan_")
        self.steps.append(Step(address, list(steps.words(problem)), operands, self.node, name))

    def pixels(self, value: Value, channels: int) -> tuple[Value, Size]:
        """The value with that dimension innermost, and the distance between its pixels."""
        if pitch := value.pitch(channels):
            return value, pitch
        return self.dense(value, innermost(channels, len(value.shape))), value.shape[channels]

    def rows(self, value: Value) -> Value:
        """The value with adjacent elements in its last dimension."""
        if value.strides[-1] == 1 or value.shape[-1] == 1:
            return value
        return self.dense(value, tuple(range(len(value.shape))))

    def dense(self, value: Value, order: Order) -> Value:
        if value.buffer.place != VIRTUAL and value.has_strides(strides_in(order, value.shape)):
            return value
        if (value, order) not in self._copies:
            self._copies[value, order] = self.copy(value, self.temporary(value.shape, order, value.dtype))
        return self._copies[value, order]

    def reshaped(self, value: Value, shape: Shape) -> Value:
        self.require(product(value.shape), "==", product(shape))
        if viewed := value.view(shape):
            return viewed
        # An image whose channels were regrouped, as by a shuffle, is best left with its channels innermost.
        if len(shape) > 3 and len(value.shape) > len(shape):
            target = self.temporary(shape, innermost(1, len(shape)), value.dtype)
            if viewed := target.view(value.shape):
                self.copy(value, viewed)
                return target
        dense = self.dense(value, tuple(range(len(value.shape))))
        return dense._replace(shape=shape, strides=strides_in(range(len(shape)), shape))

    def copy(self, source: Value, target: Value) -> Value:
        source = self.fitted(source, target.shape)
        if source.buffer.place == VIRTUAL or {source.dtype, target.dtype} != {torch.float32}:
            return self.map(native.MapOperation.COPY, source.dtype, target, source)
        dims = merged(target.shape, target.strides, source.strides)
        entry = native.ELEMENTWISE
        if dims and (dims[-1][1] != 1 or dims[-1][2] not in (0, 1)):
            entry, dims[:-1] = native.TRANSPOSE, sorted(dims[:-1], key=lambda dim: dim[2] == 1)
        sizes, to, steps = in_full_rank(dims, 2)
        problem = native.Elementwise(native.Operation.COPY, 0, native.IDENTITY, sizes, steps, to, steps)
        self.add(entry, problem, source, target, None, kernel="copy")
        return target

    def map(
        self, operation: native.MapOperation, dtype: torch.dtype, target: Value, *sources: Value
    ) -> Value:
        """An elementwise op on any types. `dtype` is the one that it computes in."""
        sources = tuple(self.fitted(source, target.shape) for source in sources)
        dims = merged(target.shape, target.strides, *(source.strides for source in sources))
        sizes, to, *strides = in_full_rank(dims, 1 + len(sources))
        described: list[Any] = []
        operands: list[Value | None] = [None] * 3
        for index, source in enumerate(sources):
            is_virtual = source.buffer.place == VIRTUAL
            offset: Any = source.offset if is_virtual else 0
            described.append(
                native.MapOperand(native.TYPES[source.dtype], strides[index], offset, source.buffer.real)
            )
            operands[index] = None if is_virtual else source
        compute = native.TYPES[torch.float32 if dtype.is_floating_point else torch.int64]
        problem = native.Map(operation, compute, sizes, native.TYPES[target.dtype], to, *described)
        self.add(native.MAP, problem, target, *operands)
        return target


def in_full_rank(dims: list[list[Size]], tensors: int) -> list[Any]:
    """From `merged`: the sizes, and then each tensor's strides, as the elementwise steps take them."""
    if len(dims) > native.RANK:
        raise Declined("a tensor has too many dimensions")
    return list(zip(*[[1] * (1 + tensors)] * (native.RANK - len(dims)), *dims, strict=True))


def _own_copy(tensor: Tensor) -> Tensor:
    """Images have their channels innermost, as a plan's own do."""
    return tensor.clone(memory_format=torch.channels_last if tensor.ndim == 4 else torch.contiguous_format)
