"""The Python side of kernels/elementwise/elementwise.h, which says what each field means."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch

ELEMENTWISE = "dnnl_ops_plan_elementwise"  # source, target, extra
TRANSPOSE = "dnnl_ops_plan_transpose"  # source, target
ROTARY = "dnnl_ops_plan_rotary"  # source, target, cos, sin
MAP = "dnnl_ops_plan_map"  # target, first, second, third
GATHER = "dnnl_ops_plan_gather"  # source, target, index, index

RANK = 8
BROADCAST = (0,) * RANK

_DTYPES = torch.bool, torch.uint8, torch.int32, torch.int64, torch.float32, torch.bfloat16, torch.float16
TYPES = {dtype: number for number, dtype in enumerate(_DTYPES)}


def full_rank(values: Sequence[int], filler: int = 0) -> tuple[int, ...]:
    """Strides, or with a filler of 1 sizes, after as many leading dimensions as make RANK."""
    return (*[filler] * (RANK - len(values)), *values)


class Function(IntEnum):
    CLAMP = 0
    LEAKY_RELU = 1
    HARDSWISH = 2
    HARDSIGMOID = 3
    SIGMOID = 4
    SILU = 5
    TANH = 6
    GELU = 7
    GELU_TANH = 8
    ELU = 9
    MISH = 10
    EXP = 11
    LOG = 12
    SQRT = 13
    RSQRT = 14
    RECIPROCAL = 15
    SQUARE = 16
    ABS = 17
    NEG = 18
    ERF = 19
    QUICK_GELU = 20
    SOFTPLUS = 21


class Activation(NamedTuple):
    function: Function
    alpha: float = 0.0
    beta: float = 0.0


IDENTITY = Activation(Function.CLAMP, -math.inf, math.inf)
RELU = Activation(Function.CLAMP, 0.0, math.inf)


class Operation(IntEnum):
    COPY = 0
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    DIVIDE = 4
    AFFINE = 5
    PRELU = 6
    NORMALIZE = 7


class Elementwise(NamedTuple):
    """Also the problem of TRANSPOSE. Each sequence has RANK items, here and in Map and Gather."""

    operation: Operation
    addend: int
    activation: Activation
    sizes: Sequence[int]
    source: Sequence[int]
    target: Sequence[int]
    extra: Sequence[int] = BROADCAST


class Rotary(NamedTuple):
    """Four sizes, and the strides of the first three."""

    sizes: Sequence[int]
    source: Sequence[int]
    target: Sequence[int]
    cos: Sequence[int]
    sin: Sequence[int]


class MapOperation(IntEnum):
    COPY = 0
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    DIVIDE = 4
    FLOOR_DIVIDE = 5
    REMAINDER = 6
    MINIMUM = 7
    MAXIMUM = 8
    POW = 9
    ABS = 10
    NEG = 11
    EQUAL = 12
    NOT_EQUAL = 13
    LESS = 14
    LESS_EQUAL = 15
    AND = 16
    OR = 17
    NOT = 18
    WHERE = 19
    SIN = 20
    COS = 21
    LOG = 22


class MapOperand(NamedTuple):
    """Where the operand is None, its value is `real + integer +` the offset that the strides give."""

    type: int = TYPES[torch.int64]
    strides: Sequence[int] = BROADCAST
    integer: int = 0
    real: float = 0.0


class Map(NamedTuple):
    operation: MapOperation
    compute: int
    sizes: Sequence[int]
    target_type: int
    target: Sequence[int]
    first: MapOperand
    second: MapOperand = MapOperand()
    third: MapOperand = MapOperand()


class Index(NamedTuple):
    type: int = TYPES[torch.int64]
    strides: Sequence[int] = BROADCAST
    size: int = 0
    step: int = 0


class Gather(NamedTuple):
    element_bytes: int
    wraps: bool
    sizes: Sequence[int]
    source: Sequence[int]
    target: Sequence[int]
    first: Index = Index()
    second: Index = Index()
