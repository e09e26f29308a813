"""When a linear layer is worth an engine."""

from types import ModuleType

import torch

from dnnl_ops.engines import TINY, Task, simd
from dnnl_ops.native import Declined
from dnnl_ops.native.library import instruction_set, library
from dnnl_ops.problem.linear import LEAST_FEATURES, LinearGeometry


def stock_is_slow() -> bool:
    """PyTorch's products are MKL's, which uses AVX-512 only on Intel's CPUs. In AVX2 it keeps up with us."""
    try:
        is_amd = instruction_set() == "avx512" and library().dnnl_ops_is_amd()
    except Declined:
        return False
    return bool(is_amd and torch.backends.mkl.is_available())


def no_gain(task: Task[LinearGeometry], training: bool) -> str:
    geometry = task.geometry
    if geometry.rows == 1 or min(geometry.inputs, geometry.outputs) < LEAST_FEATURES:
        return "PyTorch is as fast on one row, or on so few features"
    # Reading the weight takes as long as a few rows do.
    return TINY * ((geometry.rows + 16) * geometry.inputs * geometry.outputs < 2**22)


def engines(task: Task[LinearGeometry]) -> tuple[ModuleType, ...]:
    if not stock_is_slow():
        raise Declined("PyTorch's products are as fast on this CPU: try optimize() on the whole model")
    return (simd,)
