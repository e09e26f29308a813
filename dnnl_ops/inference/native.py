"""The Python side of device/plan/plan.h."""

import ctypes
import math
from enum import IntEnum
from functools import cache
from struct import Struct
from typing import NamedTuple

from dnnl_ops.engines import Declined
from dnnl_ops.engines.simd import library as simd
from dnnl_ops.installation import load_library, native_directory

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


STEP = Struct("PP6q")
CONVOLUTION = Struct("6q18qP" + "PPqqqdd" + "PPd")
ELEMENTWISE = Struct(f"qqqdd{4 * RANK}q")
NORM = Struct("6qPPd")


@cache
def _load(isa: str) -> ctypes.CDLL:
    loaded = load_library(native_directory() / f"libplan_{isa}.so")
    pointer = ctypes.c_void_p
    loaded.dnnl_ops_plan_run.argtypes = [pointer, ctypes.c_int64, pointer, ctypes.c_int, pointer]
    return loaded


def library() -> ctypes.CDLL:
    if (isa := simd.instruction_set()) == "baseline":
        raise Declined("plans need AVX2 or AVX-512")
    try:
        return _load(isa)
    except OSError as error:
        raise Declined(f"the plans' kernels did not load; reinstall dnnl-ops ({error})") from None


@cache
def address(owner: ctypes.CDLL, entry: str) -> int:
    return ctypes.cast(getattr(owner, entry), ctypes.c_void_p).value or 0


class Tiling(NamedTuple):
    lanes: int  # the elements in a vector
    panel: int  # the output channels in a whole panel of packed weights


@cache
def tiling(owner: ctypes.CDLL) -> Tiling:
    return Tiling(owner.dnnl_ops_plan_lanes(), owner.dnnl_ops_plan_panel())
