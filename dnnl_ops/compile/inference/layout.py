"""Run-time helpers of a fused graph.

Each of its tensors has a flag, `swapped`: the original model would hold it contiguous, and we may hold it
in channels_last. A tensor that is not swapped has the original's strides.
"""

import math
from typing import Any

import torch
from torch import Tensor


def restore(tensor: Tensor, swapped: bool) -> Tensor:
    # `contiguous` keeps the strides of dimensions of size 1, from which later ops would guess channels_last.
    return tensor.contiguous().to(memory_format=torch.contiguous_format) if swapped else tensor


def binary_swapped(
    result: Tensor, first: Any, first_swapped: bool, second: Any, second_swapped: bool
) -> bool:
    """An elementwise result takes the layout of its first operand that is not broadcast."""
    for operand, swapped in ((first, first_swapped), (second, second_swapped)):
        if isinstance(operand, Tensor) and operand.shape == result.shape:
            return swapped
    return first_swapped or second_swapped


def still_finite(finite: bool, value: Any) -> bool:
    """oneDNN's fused ReLU and clamps turn NaN into a number, so they run only while none can have entered."""
    if finite and isinstance(value, Tensor) and value.is_floating_point():
        return math.isfinite(value.detach().sum())
    return finite
