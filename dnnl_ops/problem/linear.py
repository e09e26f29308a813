"""Linear layers on contiguous tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.problem.arguments import require
from dnnl_ops.problem.geometry import Geometry, Sizes
from dnnl_ops.problem.op import Args, Autocast, Op, Operands, Request, Signature
from dnnl_ops.torch_private.eager import PLAIN_TYPES
from dnnl_ops.torch_private.shortcuts import is_tracing

_LEAST_PRODUCTS, LEAST_FEATURES = 2**21, 96  # Fewer do not repay the way to an engine.


@dataclass(frozen=True)
class LinearGeometry(Geometry):
    op: "Linear"

    @property
    def rows(self) -> int:
        return prod(self.shape[:-1])

    @property
    def inputs(self) -> int:
        return self.shape[-1]

    @property
    def outputs(self) -> int:
        return self.output_shape[-1]


class Linear(Op):
    family, stem, function, operands = "linear", "linear", "LinearFunction", ("weight", "bias")
    saves_as_stock = False

    @property
    def name(self) -> str:
        return self.stem

    def check(self, input: Tensor, operands: Any, args: Args, indexed: bool) -> LinearGeometry:
        (weight, bias), shape = operands, tuple(input.shape)
        require(input.dim() > 1 and weight.dim() == 2, "the input or the weight is no matrix")
        require(weight.shape[1] == shape[-1], "the weight does not fit the input")
        require(bias is None or bias.shape == weight.shape[:1], "the bias must have a value for each output")
        require(all(x is None or x.dtype == input.dtype for x in operands), "the tensors' dtypes differ")
        require(
            all(x is None or x.is_contiguous() for x in (input, *operands)),
            "PyTorch's layouts follow those of a view: make the tensors contiguous",
        )
        output_shape = *shape[:-1], weight.shape[0]
        return LinearGeometry(self, (), shape, tuple(input.stride()), output_shape, False, False, False)

    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Tensor:
        return torch.ops.aten.linear.default(input, *operands)

    def stock_backward(
        self, geometry: Any, grad: Tensor, input: Any, indices: Tensor | None, operands: Any
    ) -> Tensor:
        return grad.matmul(operands[0].conj())

    def stock_gradients(
        self, geometry: LinearGeometry, grad: Tensor, input: Any, operands: Operands, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        rows = grad.reshape(-1, geometry.outputs)
        return [
            self.stock_backward(geometry, grad, input, None, operands) if wanted[0] else None,
            rows.t().mm(input.reshape(-1, geometry.inputs).conj()) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        ]

    def operand_gradient(self, geometry: LinearGeometry, name: str) -> tuple[Sizes, Sizes]:
        if name == "bias":
            return (geometry.outputs,), (1,)
        return (geometry.outputs, geometry.inputs), (geometry.inputs, 1)

    def saved(self, geometry: Any, input: Tensor, operands: Any) -> tuple[Tensor | None, ...]:
        """A frozen layer keeps no input."""
        weight = operands[0]
        return input if weight.requires_grad else None, weight if input.requires_grad else None, None


_LINEAR = Linear(0, Autocast.LOWER)
OPS = (_LINEAR,)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Request | None:
    return (_LINEAR, input, (weight, bias), (), False) if isinstance(weight, Tensor) else None


def _large_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Request | None:
    """Programs make many small calls, and many on a GPU. Those leave here, before anything else is asked."""
    # Reading the sizes must leave no node and no guard. The patch has looked for a __torch_function__.
    try:
        if type(weight) not in PLAIN_TYPES or weight.nbytes < 4 * LEAST_FEATURES**2 or is_tracing():
            return None
        products = input.numel() * weight.size(0)
    except (AttributeError, RuntimeError):  # The input is no tensor, or the weight is sparse.
        return None
    if type(products) is not int or products < _LEAST_PRODUCTS or input.is_cuda:
        return None
    if input.dtype is not torch.float32 or torch.is_autocast_enabled("cpu"):
        return None
    return _LINEAR, input, (weight, bias), (), False


SIGNATURES: dict[str, Signature] = {"linear": linear}
LARGE: dict[str, Signature] = {"linear": _large_linear}
