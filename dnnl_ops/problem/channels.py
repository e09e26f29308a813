"""The layers that a convolutional network trains with sums over each channel: norms and PReLU."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

from dnnl_ops.problem.arguments import require
from dnnl_ops.problem.geometry import Geometry, Sizes, dense_strides, same_layout
from dnnl_ops.problem.op import Args, Autocast, Op, Operands, Request, Signature
from dnnl_ops.torch_private.shortcuts import is_tracing


@dataclass(frozen=True)
class ChannelGeometry(Geometry):
    op: "ChannelOp"
    parameters: int  # the length of each operand

    @property
    def pixels(self) -> int:
        return prod(self.shape[2:])


class ChannelOp(Op):
    family, joins_gradients, saves_as_stock = "channels", True, False
    each_image = False  # whether the sums are over one image, or over the batch

    def _geometry(self, input: Tensor, operands: Operands, args: Args, parameters: int) -> ChannelGeometry:
        shape, strides = tuple(input.shape), tuple(input.stride())
        for tensor in operands:
            fits = tensor is None or (tensor.shape, tensor.dtype) == ((parameters,), input.dtype)
            require(fits, "a parameter is not a vector for the input's channels and dtype")
        last = not same_layout(shape, strides, dense_strides(shape, self.rank, False))
        return ChannelGeometry(self, args, shape, strides, shape, last, last, last, parameters)

    def stock_backward(
        self, geometry: Any, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands
    ) -> Any:
        return self.stock_gradients(geometry, grad, input, operands, [True] + [False] * len(operands))[0]

    def operand_gradient(self, geometry: ChannelGeometry, name: str) -> tuple[Sizes, Sizes]:
        return (geometry.parameters,), (1,)

    def saved(self, geometry: Any, input: Tensor, operands: Operands) -> tuple[Tensor | None, ...]:
        return input, operands[0], *[None] * (len(operands) - 1)


class BatchNorm(ChannelOp):
    """With the batch's own statistics. Its arguments are the momentum and epsilon."""

    stem, function = "batch_norm", "BatchNormFunction"
    operands = "weight", "bias", "running_mean", "running_var"
    writes_operands = True

    def check(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> ChannelGeometry:
        require(
            all(type(x) in (float, int) for x in args) and args[1] > 0, "momentum or eps is no plain number"
        )
        require((operands[2] is None) is (operands[3] is None), "one of the running statistics is missing")
        require(prod(input.shape[2:]) > 1, "an image has only one pixel")
        return self._geometry(input, operands, args, input.shape[1])

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        return getattr(torch.ops.aten, self.stem).default(input, *operands, True, *args, False)

    def stock_gradients(
        self, geometry: Any, grad: Tensor, input: Any, operands: Operands, wanted: Sequence[bool]
    ) -> list[Any]:
        weight, eps = operands[0], geometry.args[1]
        _, *moments = torch.native_batch_norm(input.detach(), None, None, None, None, True, 0, eps)
        backward = torch.ops.aten.native_batch_norm_backward.default
        return [*backward(grad, input, weight, None, None, *moments, True, eps, list(wanted[:3])), None, None]


class InstanceNorm(BatchNorm):
    stem, function, each_image = "instance_norm", "InstanceNormFunction", True

    def stock_gradients(
        self, geometry: Any, grad: Tensor, input: Any, operands: Operands, wanted: Sequence[bool]
    ) -> list[Any]:
        """Stock's is the batch norm of one image that has all the channels of the batch."""
        batch, weight = geometry.batch, operands[0]
        joined = (x.reshape(1, -1, *geometry.shape[2:]) for x in (grad, input))
        weights = [None if weight is None else weight.repeat(batch)]
        first, *others = super().stock_gradients(geometry, next(joined), next(joined), weights, wanted)
        sums = (None if x is None else x.reshape(batch, -1).sum(0) for x in others)
        return [None if first is None else first.reshape(geometry.shape), *sums]


class Prelu(ChannelOp):
    stem, function, operands, each_image = "prelu", "PreluFunction", ("weight",), True

    def check(self, input: Tensor, operands: Any, args: Args, indexed: bool) -> ChannelGeometry:
        require(operands[0] is not None, "the weight must be a tensor")
        return self._geometry(input, operands, args, 1 if operands[0].numel() == 1 else input.shape[1])

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        return torch.ops.aten.prelu.default(input, *operands)

    def stock_gradients(
        self, geometry: Any, grad: Tensor, input: Any, operands: Any, wanted: Sequence[bool]
    ) -> list[Any]:
        slopes, passes = operands[0].view(-1, *[1] * self.rank), input > 0
        summed = (
            torch.where(passes, 0, input * grad).sum_to_size(slopes.shape).view(-1) if wanted[1] else None
        )
        return [torch.where(passes, grad, grad * slopes) if wanted[0] else None, summed]


_BATCH_NORMS = {rank + 2: BatchNorm(rank) for rank in (1, 2, 3)}
_INSTANCE_NORMS = {rank + 2: InstanceNorm(rank) for rank in (1, 2, 3)}
_PRELUS = {rank + 2: Prelu(rank, Autocast.LOWER) for rank in (1, 2, 3)}
OPS = (*_BATCH_NORMS.values(), *_INSTANCE_NORMS.values(), *_PRELUS.values())


def _is_plain(tensor: Any) -> bool:
    """Whether reading its attributes leaves no trace."""
    return isinstance(tensor, Tensor) and not has_torch_function_unary(tensor) and not is_tracing()


def _request(ops: dict[int, Any], input: Tensor, operands: Operands, args: Args) -> Request | None:
    op = _is_plain(input) and input.dtype is torch.float32 and ops.get(input.dim())
    return (op, input, operands, args, False) if op else None


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Request | None:
    if training is not True or any(_is_plain(x) and x.requires_grad for x in (running_mean, running_var)):  # type: ignore[union-attr]
        return None
    return _request(_BATCH_NORMS, input, (weight, bias, running_mean, running_var), (momentum, eps))


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Request | None:
    if use_input_stats is not True or running_mean is not None or running_var is not None:
        return None
    return _request(_INSTANCE_NORMS, input, (weight, bias, None, None), (momentum, eps))


def prelu(input: Tensor, weight: Tensor) -> Request | None:
    """Only its backward pass gains."""
    return _request(_PRELUS, input, (weight,), ()) if torch.is_grad_enabled() else None


SIGNATURES: dict[str, Signature] = {
    function.__name__: function for function in (batch_norm, instance_norm, prelu)
}
