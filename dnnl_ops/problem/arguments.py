"""Reads a call's arguments as PyTorch's parser does. Sizes may be symbolic."""

from numbers import Integral
from typing import Any

import torch

from dnnl_ops.versions import torch_is_old

INT32_LIMIT = 2**31


class InvalidCall(RuntimeError):
    """The arguments do not fit the op or the input. Routing hands such a call to stock, to raise its own."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidCall(problem)


def integer(name: str, value: Any) -> Any:
    if isinstance(value, torch.SymInt):
        return value
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        value = value.item()
    require(isinstance(value, Integral) and not isinstance(value, bool), f"{name} must hold integers")
    require(abs(int(value)) < INT32_LIMIT, f"{name} is too large")
    return int(value)


def integers(name: str, values: Any, count: int) -> tuple[int, ...]:
    require(isinstance(values, tuple | list) and len(values) == count, f"{name} must hold {count} integers")
    return tuple(integer(name, value) for value in values)


def per_axis(name: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    """One integer for each axis, from an argument that may give one for all."""
    if not isinstance(value, tuple | list):
        misread = isinstance(value, torch.Tensor) and torch_is_old()
        require(not misread, f"{name} is a tensor, which this torch may read as an empty list")
        value = [value]
    values = integers(name, value * rank if len(value) == 1 else value, rank)
    require(all(value >= least for value in values), f"{name} must be at least {least}")
    return values
