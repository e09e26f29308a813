"""The Python side of the headers of the steps."""

import ctypes
import math
from enum import IntEnum
from functools import cache
from struct import Struct
from typing import NamedTuple

from dnnl_ops.native import steps

RANK = 8
NO_MEMORY, NOT_FINITE = 1, 2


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


CONVOLUTION = Struct("6q18qP" + "PPqqqdd" + "PPd")
ELEMENTWISE = Struct(f"qqqdd{4 * RANK}q")
NORM = Struct("6qPPd")


library, address = steps.kernels, steps.address


class Tiling(NamedTuple):
    lanes: int  # the elements in a vector
    panel: int  # the output channels in a whole panel of packed weights


@cache
def tiling(owner: ctypes.CDLL) -> Tiling:
    return Tiling(owner.dnnl_ops_plan_lanes(), owner.dnnl_ops_plan_panel())
