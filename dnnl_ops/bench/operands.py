"""The tensors that a workload passes beside its input: a filter's weight and bias, or a sampling grid.

A workload describes each as `{"shape": [...], "values": ...}`. The values matter: a separable filter takes
less arithmetic than a random one, and a smooth grid reads memory in a better order.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.measure.text import quoted

ROTATION_DEGREES = 15


def _random(shape: list[int]) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def _gaussian(shape: list[int]) -> Tensor:
    weight = torch.ones(shape)
    for axis, size in enumerate(shape[2:], 2):
        bell = torch.signal.windows.gaussian(size, std=size / 6)
        weight.movedim(axis, -1).mul_(bell / bell.sum())
    return weight


def _rotation(shape: list[int]) -> Tensor:
    batch, *sizes, rank = shape
    angle = math.radians(ROTATION_DEGREES)
    turn = torch.tensor([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    theta = torch.eye(rank, rank + 1)
    for axis in range(rank - 1):
        theta[axis : axis + 2] = turn @ theta[axis : axis + 2]
    return torch.affine_grid_generator(theta.repeat(batch, 1, 1), [batch, 1, *sizes], False)


# The values that each argument can name.
NAMED_VALUES: dict[str, dict[str, Callable[[list[int]], Tensor]]] = {
    "weight": {"random": _random, "gaussian": _gaussian},
    "bias": {"random": _random},
    "grid": {"random": _random, "rotation": _rotation},
}


def require_values(argument: str, operand: dict[str, Any]) -> None:
    """Raise ValueError unless `make` knows the operand's values. Only listed numbers are allocated."""
    values, named = operand.get("values", "random"), NAMED_VALUES[argument]
    if isinstance(values, str) and values in named:
        return
    try:
        if not torch.tensor(values, dtype=torch.float32).isfinite().all():
            raise ValueError("not finite")
        make(argument, operand)
    except (TypeError, ValueError, RuntimeError, OverflowError, KeyError):
        raise ValueError(
            f'"values" of {argument!r} must be {", ".join(map(repr, named))}, or finite numbers that '
            f"broadcast to {quoted(operand['shape'])}, not {quoted(values)}"
        ) from None


def make(argument: str, operand: dict[str, Any]) -> Tensor:
    """The same float32 tensor on every call."""
    values, shape = operand.get("values", "random"), operand["shape"]
    if isinstance(values, str):
        return NAMED_VALUES[argument][values](shape)
    return torch.tensor(values, dtype=torch.float32).expand(shape)
