"""The fused convolutions of torch's own oneDNN. Only Inductor and these private ops reach them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

_ops = torch.ops.mkldnn


class Window(NamedTuple):
    padding: list[int]
    stride: list[int]
    dilation: list[int]
    groups: int


class PostOp(NamedTuple):
    name: str
    scalars: list[Any]
    algorithm: str = ""


def pack(weight: Tensor, window: Window, input_shape: torch.Size) -> Tensor:
    """The weight in the blocked layout that oneDNN wants for such a channels_last input. Others work too."""
    return _ops._reorder_convolution_weight.default(weight, *window, input_shape)


def convolve(input: Tensor, packed: Tensor, bias: Tensor | None, window: Window, then: PostOp) -> Tensor:
    """A convolution and an activation in one pass, with a channels_last result."""
    return _ops._convolution_pointwise.default(input, packed, bias, *window, *then)


def convolve_into(
    total: Tensor, input: Tensor, packed: Tensor, bias: Tensor | None, window: Window, relu: bool
) -> Tensor:
    """Add a convolution to the channels_last `total`, in place."""
    after = "relu" if relu else None
    return _ops._convolution_pointwise_.binary(
        total, input, packed, bias, *window, "add", None, after, [], ""
    )


def stock_format(input: Tensor, weight: Tensor, window: Window) -> torch.memory_format:
    """The memory format of stock's result, which depends on the backend that it picks for these sizes."""
    padding, stride, dilation, groups = window
    backend = torch._C._select_conv_backend(
        input, weight, None, stride, padding, dilation, False, [0] * len(stride), groups
    )
    return torch._C._conv_determine_backend_memory_format(input, weight, backend)
