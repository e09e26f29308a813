"""The Python side of kernels/padding."""

import ctypes
from typing import NamedTuple

from torch import Tensor

from dnnl_ops.engines import Kernel, Task
from dnnl_ops.native import threads
from dnnl_ops.native.library import DTYPES, entry, no_kernel_for, out_of_memory
from dnnl_ops.problem.padding import PadGeometry, Side


class _Axis(NamedTuple):
    side: Side
    stride: int


_ABSENT = _Axis(Side(1, 0, 0), 0)


def prepare(task: Task[PadGeometry]) -> Kernel:
    if task.dtype not in DTYPES or (task.backward and not task.dtype.is_floating_point):
        raise no_kernel_for(task.dtype)
    fields = _describe(task)
    described, pad = (ctypes.c_int64 * len(fields))(*fields), entry("dnnl_ops_pad")

    def run(source: Tensor, target: Tensor, indices: object, input: object, operands: object) -> None:
        if pad(described, source.data_ptr(), target.data_ptr(), None, threads()):
            raise out_of_memory()

    return Kernel(run, strided=True)


def _describe(task: Task[PadGeometry]) -> list[int]:
    """The fields of a DnnlOpsPadding."""
    geometry, op = task.geometry, task.geometry.op
    sides = [Side(size, 0, 0) for size in geometry.shape[: -op.rank]] + list(geometry.sides)
    axes = list(map(_Axis, sides, geometry.strides))
    channels = axes.pop(-op.rank - 1) if task.channels_last else _ABSENT
    # The kernels' inner loops take the last two axes, so none of size 1 may stand in their place.
    batch, planes, *inner = ([_ABSENT] * 5 + [axis for axis in axes if axis.side != _ABSENT.side])[-5:]
    fields = [task.backward, DTYPES.index(task.dtype)]
    for side, stride in (batch, planes, channels):
        fields += side.input, stride
    for side, stride in inner:
        fields += side.input, side.output, stride, *(field for run in op.runs(side) for field in run)
    return fields
