"""What all layers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from dnnl_ops.inference.builder import Builder
from dnnl_ops.inference.graphs import evaluate, is_tensor
from dnnl_ops.inference.values import Value
from dnnl_ops.native import Declined
from dnnl_ops.torch_private.dynamo import example


@dataclass(eq=False)
class Layer(ABC):
    inputs: list[Node]
    name: str = field(default="", kw_only=True)
    in_place: bool = field(default=False, kw_only=True)  # whether the op writes to its first input

    @abstractmethod
    def lower(self, builder: Builder) -> Any:
        """Add its steps, and return its result. Declined if these shapes are not for it."""

    def append(self, after: "Layer", link: Node) -> bool:
        """Take on the work of the layer that reads this one's result as `link`, if it can."""
        return False

    def prepend(self, before: "Layer", link: Node) -> bool:
        """Take on the work of the layer that makes its input `link`, if it can."""
        return False


@dataclass(eq=False)
class View(Layer):
    """An op whose result may share its input's memory."""

    function: Callable[..., Any] | None = None  # takes the builder, the input and the arguments
    arguments: tuple[Any, ...] = ()

    @property
    def is_identity(self) -> bool:
        return self.function is None

    def lower(self, builder: Builder) -> Any:
        input = builder[self.inputs[0]]
        return self.function(builder, input, *builder.resolve(self.arguments)) if self.function else input


@dataclass(eq=False)
class Scalar(Layer):
    node: Node

    def lower(self, builder: Builder) -> Any:
        result = evaluate(self.node, builder.__getitem__)
        return torch.Size(result) if isinstance(result, tuple) else result


class Call(NamedTuple):
    """The node that a parser reads."""

    node: Node
    constants: Container[Node]

    def require_constant(self, *arguments: Any) -> None:
        if not all(x is None or x in self.constants for x in arguments):
            raise Declined("its weights are not the model's own, or are changed by it")


Parser = Callable[..., Layer]  # takes the Call, and then the op's own arguments
Parsers = list[tuple[tuple[Any, ...], Parser]]  # each with its functions, and the names of its methods


def require(condition: Any, reason: str = "plans have no step for these arguments") -> None:
    if not condition:
        raise Declined(reason)


def rank_of(tensor: Any) -> int:
    require(is_tensor(tensor))
    return int(example(tensor).ndim)


def number(argument: Any) -> float:
    require(type(argument) in (int, float) and argument == argument)
    return float(argument)


def unit_dim(value: Value) -> int | None:
    """The dimension whose elements are adjacent."""
    pairs = enumerate(zip(value.shape, value.strides, strict=True))
    return next((dim for dim, (size, stride) in pairs if stride == 1 and size > 1), None)
