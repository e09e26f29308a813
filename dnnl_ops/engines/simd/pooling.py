"""The Python side of kernels/pooling."""

import ctypes
from itertools import count, takewhile
from math import prod
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines import Kernel, Task
from dnnl_ops.native import Declined, threads
from dnnl_ops.native.library import DTYPES, entry, library, no_kernel_for, out_of_memory
from dnnl_ops.problem.arguments import INT32_LIMIT
from dnnl_ops.problem.geometry import dense_strides, same_layout
from dnnl_ops.problem.pooling import PoolGeometry, Reduction
from dnnl_ops.problem.windows import Axis

_REDUCTIONS = {Reduction.MAX: 0, Reduction.AVERAGE: 1}
_STORED_AS = {torch.quint8: torch.uint8, torch.qint8: torch.int8}
# pooling.h's DnnlOpsProblem: eight fields, three axes and seven strides.
_Problem = ctypes.c_int64 * (8 + 3 * len(Axis._fields) + 7)
ENTRY = "dnnl_ops_pool"


def _strides(task: Task[PoolGeometry]) -> tuple[int, ...]:
    """pooling.h's DnnlOpsStrides, or nothing for a dense source."""
    geometry, rank = task.geometry, task.geometry.op.rank
    dense = dense_strides(geometry.shape, rank, task.channels_last)
    if task.backward or same_layout(geometry.shape, geometry.strides, dense):
        return ()
    batch, channel = (0, *geometry.strides)[-rank - 2 : -rank]
    sides = (0, 0, *geometry.strides[-rank:])[-3:]
    if task.channels_last or geometry.channels == 1:
        return geometry.batch, 0, batch, *sides, channel
    return geometry.channels, batch, channel, *sides, 1


def problem(task: Task[PoolGeometry]) -> "ctypes.Array[Any]":
    """The task as the kernels take it, or Declined."""
    shape, windows = task.geometry, task.geometry.windows
    is_max = shape.op.reduction is Reduction.MAX
    dtype = _STORED_AS.get(task.dtype, task.dtype)
    if dtype not in DTYPES or not (dtype.is_floating_point or (is_max and not task.backward)):
        raise no_kernel_for(task.dtype)
    if is_max and task.backward and not task.indices:
        raise Declined("the forward pass kept no indices")
    if max(prod(shape.shape[-shape.op.rank :]), prod(shape.output_shape[-shape.op.rank :])) >= INT32_LIMIT:
        raise Declined("one channel has 2^31 elements or more")

    axes = [Axis(1, 1, kernel=1)] * (3 - len(windows.axes)) + list(windows.axes)
    return _Problem(
        _REDUCTIONS[shape.op.reduction],
        task.backward,
        DTYPES.index(dtype),
        task.indices,
        *((shape.batch, shape.channels) if task.channels_last else (shape.batch * shape.channels, 1)),
        windows.count_padding,
        windows.divisor,
        *(field for axis in axes for field in axis),
        *_strides(task),
    )


def kernel_names() -> list[str]:
    name = library().dnnl_ops_pooling_kernel_name
    name.restype = ctypes.c_char_p
    return [found.decode() for found in takewhile(bool, map(name, count()))]


def kernel_name(task: Task[PoolGeometry]) -> str:
    """Which kernel runs the task: docs/kernels.md describes them."""
    return kernel_names()[library().dnnl_ops_pooling_kernel(problem(task))]


def prepare(task: Task[PoolGeometry]) -> Kernel:
    described, pool = problem(task), entry(ENTRY)

    def run(source: Tensor, target: Tensor, indices: Tensor | None, input: object, operands: object) -> None:
        found = None if indices is None else indices.data_ptr()
        if pool(described, source.data_ptr(), target.data_ptr(), found, threads()):
            raise out_of_memory()

    return Kernel(run, writes_indices=bool(task.indices) and not task.backward, strided=True)
