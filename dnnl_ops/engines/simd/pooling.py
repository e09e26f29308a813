"""The Python side of device/kernels/pooling."""

import ctypes
from math import prod
from typing import Any

from torch import Tensor

from dnnl_ops.engines import Declined, Kernel, Task, threads
from dnnl_ops.engines.simd.library import DTYPES, entry, out_of_memory
from dnnl_ops.problem.arguments import INT32_LIMIT
from dnnl_ops.problem.pooling import PoolGeometry, Reduction
from dnnl_ops.problem.windows import Axis

_REDUCTIONS = {Reduction.MAX: 0, Reduction.AVERAGE: 1}
# The C interface's problem: nine fields, then three axes.
_Problem = ctypes.c_int64 * (9 + 3 * len(Axis._fields))


def problem(task: Task[PoolGeometry]) -> "ctypes.Array[Any]":
    """The task as the kernels take it, or Declined."""
    shape, windows = task.geometry, task.geometry.windows
    is_max = shape.op.reduction is Reduction.MAX
    if task.dtype not in DTYPES or not (task.dtype.is_floating_point or (is_max and not task.backward)):
        raise Declined(f"no SIMD kernel for {task.dtype}")
    if is_max and task.backward and not task.indices:
        raise Declined("the forward pass kept no indices")
    if max(prod(shape.shape[-shape.op.rank :]), prod(shape.output_shape[-shape.op.rank :])) >= INT32_LIMIT:
        raise Declined("one channel has 2^31 elements or more")

    axes = [Axis(1, 1, kernel=1)] * (3 - len(windows.axes)) + list(windows.axes)
    return _Problem(
        _REDUCTIONS[shape.op.reduction],
        task.backward,
        DTYPES.index(task.dtype),
        task.indices,
        *((shape.batch, shape.channels) if task.channels_last else (shape.batch * shape.channels, 1)),
        windows.count_padding,
        windows.divisor,
        True,
        *(field for axis in axes for field in axis),
    )


def prepare(task: Task[PoolGeometry]) -> Kernel:
    described, pool = problem(task), entry("dnnl_ops_run")

    def run(source: Tensor, target: Tensor, indices: Tensor | None, input: object, operands: object) -> None:
        found = None if indices is None else indices.data_ptr()
        if pool(described, source.data_ptr(), target.data_ptr(), found, threads()):
            raise out_of_memory()

    return Kernel(run, writes_indices=bool(task.indices) and not task.backward)
