"""The Python side of kernels/attention/attention.h, which says what each field means."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from dnnl_ops.native.elementwise import TYPES

ATTENTION = "dnnl_ops_plan_attention"

_BROADCAST = (0, 0, 0, 0)


class Operands(NamedTuple):
    """In the step's order."""

    query: Any
    key: Any
    value: Any
    target: Any
    first_addend: Any = None
    second_addend: Any = None
    first_condition: Any = None
    second_condition: Any = None
    first_left: Any = None
    first_right: Any = None
    second_left: Any = None
    second_right: Any = None
    live_queries: Any = None
    live_keys: Any = None


class Comparison(NamedTuple):
    """`left <= right + offset`."""

    left: Sequence[int] = _BROADCAST
    right: Sequence[int] = _BROADCAST
    offset: int = 0


class Mask(NamedTuple):
    """Strides are over [batch, heads, queries, keys]. The defaults are scaled_dot_product_attention's."""

    first_addend: Sequence[int] = _BROADCAST
    second_addend: Sequence[int] = _BROADCAST
    first_condition: Sequence[int] = _BROADCAST
    second_condition: Sequence[int] = _BROADCAST
    first_comparison: Comparison = Comparison()
    second_comparison: Comparison = Comparison()
    causal: bool = False
    fill: float = -math.inf
    fill_replaces: bool = False
    empty_is_zero: bool = True


class Attention(NamedTuple):
    """Strides are over [batch, heads, length]."""

    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    value_width: int
    query: Sequence[int]
    key: Sequence[int]
    value: Sequence[int]
    target: Sequence[int]
    scale: float
    mask: Mask = Mask()
    cache_type: int = TYPES[torch.float32]
    rounds: bool = False
