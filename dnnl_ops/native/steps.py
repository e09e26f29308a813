"""The Python side of kernels/executor/executor.h. The modules beside it declare each step's problem."""

import ctypes
import struct
from array import array
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache
from typing import Any

from torch import Tensor

from dnnl_ops.native import Declined, library, threads


class Status(IntEnum):
    DONE = 0
    NO_MEMORY = 1
    NOT_FINITE = 2
    OUT_OF_RANGE = 3
    FAILED = 4


def kernels() -> ctypes.CDLL:
    """The library that holds the steps, or Declined."""
    if library.instruction_set() == "baseline":
        raise Declined("plans need AVX2 or AVX-512")
    return library.library()


@cache
def address(owner: ctypes.CDLL, entry: str) -> int:
    return ctypes.cast(owner[entry], ctypes.c_void_p).value or 0


@cache
def executor(owner: ctypes.CDLL) -> Callable[..., int]:
    run, pointer = owner["dnnl_ops_plan_run"], ctypes.c_void_p
    run.argtypes = [pointer, ctypes.c_int64, pointer, ctypes.c_int, pointer]
    return run


def words(problem: Any) -> Iterator[Any]:
    """The 8-byte fields of a problem: nested tuples in the order of its C struct.

    A float is a double, a tensor stands for its address, and None for a null pointer. The rest are int64.
    """
    if isinstance(problem, tuple | list):
        for field in problem:
            yield from words(field)
    elif isinstance(problem, float):
        yield from struct.unpack("q", struct.pack("d", problem))
    elif isinstance(problem, Tensor):
        yield problem.data_ptr()
    else:
        yield 0 if problem is None else problem


def call(entry: str, problem: Any, *operands: Tensor | None) -> Status:
    """Run one step by itself."""
    owner, fields = kernels(), list(words(problem))
    places = [word for start in words(operands) for word in (0, start)]
    step = array("q", (address(owner, entry), len(operands), len(fields), *places, *fields))
    origin = array("q", (0,))
    return Status(executor(owner)(step.buffer_info()[0], 1, origin.buffer_info()[0], threads(), None))
