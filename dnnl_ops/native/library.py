"""Loads the kernels, in the best instruction set that the CPU, the settings and the installation allow."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch

from dnnl_ops import environment
from dnnl_ops.environment import INSTRUCTION_SETS
from dnnl_ops.installation import load_library, native_directory
from dnnl_ops.native import Declined, threads

# In the order of their enum in interface.h.
DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.uint8, torch.int8)


@cache
def _load(isa: str) -> ctypes.CDLL:
    return load_library(native_directory() / f"libkernels_{isa}.so")


@cache
def instruction_sets() -> tuple[str, ...]:
    """Those that this CPU can run, the best last."""
    return INSTRUCTION_SETS[: _load("baseline").dnnl_ops_best_isa() + 1]


@cache
def _best(ceiling: str) -> str:
    for isa in reversed(instruction_sets()[1 : INSTRUCTION_SETS.index(ceiling) + 1]):
        with suppress(OSError):  # A build for one machine holds only what that machine runs.
            _load(isa)
            return isa
    return "baseline"


def instruction_set() -> str:
    """The one in use."""
    try:
        return _best(environment.ISA_CEILING)
    except (OSError, ImportError) as error:
        raise Declined(f"the SIMD kernels did not load; reinstall dnnl-ops ({error})") from None


def library() -> ctypes.CDLL:
    return _load(instruction_set())


def entry(name: str) -> Callable[..., int]:
    """A family's entry point: interface.h's DnnlOpsEntry."""
    function = getattr(library(), name)
    function.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_int]
    return function


def no_kernel_for(dtype: torch.dtype) -> Declined:
    return Declined(f"no SIMD kernel for {dtype}: convert the tensor to a real floating-point type")


def out_of_memory() -> RuntimeError:
    return RuntimeError("the SIMD kernels could not allocate their scratch memory")


def floor(input: torch.Tensor, output: torch.Tensor) -> None:
    """For the benchmark: read a dense input once and write a dense output once, with no other work."""
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    source, target = pointer(input.data_ptr()), pointer(output.data_ptr())
    library().dnnl_ops_floor(source, count(input.nbytes), target, count(output.nbytes), threads())


def multiply_add(rounds: int) -> int:
    """For the benchmark: keep each thread's arithmetic units full. Returns the count of operations."""
    function = library().dnnl_ops_multiply_add
    function.restype = ctypes.c_int64
    return function(ctypes.c_int64(rounds), threads())
