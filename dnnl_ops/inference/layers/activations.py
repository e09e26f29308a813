"""Reads activations, in all their spellings."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node

from dnnl_ops.inference.layers.arithmetic import Activate
from dnnl_ops.inference.layers.layer import Call, Layer, Parsers, number, require
from dnnl_ops.inference.native import RELU, Activation, Function

Reading = tuple[Activation, Any]  # with its `inplace` argument


def _fixed(activation: Activation) -> Callable[..., Reading]:
    return lambda inplace=False: (activation, inplace)


def _clamp(min: Any = None, max: Any = None) -> Reading:
    low, high = -math.inf if min is None else number(min), math.inf if max is None else number(max)
    return Activation(Function.CLAMP, low, high), False


def _hardtanh(min_val: Any = -1.0, max_val: Any = 1.0, inplace: Any = False) -> Reading:
    return _clamp(min_val, max_val)[0], inplace


def _leaky_relu(negative_slope: Any = 0.01, inplace: Any = False) -> Reading:
    return Activation(Function.LEAKY_RELU, number(negative_slope)), inplace


def _elu(alpha: Any = 1.0, inplace: Any = False) -> Reading:
    return Activation(Function.ELU, number(alpha)), inplace


def _gelu(approximate: str = "none") -> Reading:
    return Activation(Function.GELU_TANH if approximate == "tanh" else Function.GELU), False


def _parse(
    read: Callable[..., Reading], always: bool, call: Call, input: Node, *args: Any, **kwargs: Any
) -> Layer:
    activation, inplace = read(*args, **kwargs)
    require(not isinstance(inplace, Node))
    return Activate([input], activation, in_place=always or bool(inplace))


_READERS: dict[str, Callable[..., Reading]] = {
    "relu": _fixed(RELU),
    "relu6": _fixed(Activation(Function.CLAMP, 0.0, 6.0)),
    "clamp": _clamp,
    "clip": _clamp,
    "hardtanh": _hardtanh,
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "gelu": _gelu,
    **{
        name: _fixed(Activation(Function[name.upper()]))
        for name in ("hardswish", "hardsigmoid", "sigmoid", "silu", "tanh", "mish")
    },
}


def _spellings(name: str) -> tuple[Any, ...]:
    functions = (getattr(home, name) for home in (torch, F) if hasattr(home, name))
    return (*functions, name) if hasattr(torch.Tensor, name) else (*functions,)


PARSERS: Parsers = [
    (_spellings(name + suffix), partial(_parse, read, bool(suffix)))
    for name, read in _READERS.items()
    for suffix in ("", "_")
]
