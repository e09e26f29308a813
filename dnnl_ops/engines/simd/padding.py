"""The Python side of device/kernels/padding."""

import ctypes
from math import prod

from torch import Tensor

from dnnl_ops.engines import Declined, Kernel, Task, threads
from dnnl_ops.engines.simd.library import DTYPES, entry, out_of_memory
from dnnl_ops.problem.arguments import INT32_LIMIT
from dnnl_ops.problem.padding import PadGeometry, Side


def prepare(task: Task[PadGeometry]) -> Kernel:
    shape = task.geometry
    if task.dtype not in DTYPES or (task.backward and not task.dtype.is_floating_point):
        raise Declined(f"no SIMD kernel for {task.dtype}")
    if max(prod(shape.shape[-shape.op.rank :]), prod(shape.output_shape[-shape.op.rank :])) >= INT32_LIMIT:
        raise Declined("one channel has 2^31 elements or more")
    sides = [Side(1, 1, 0)] * (3 - shape.op.rank) + list(shape.sides)
    planes = (shape.batch, shape.channels) if task.channels_last else (shape.batch * shape.channels, 1)
    fields = [0, task.backward, DTYPES.index(task.dtype), 4, *planes, 0, 0]
    fields += [field for side in sides for field in (side.input, side.output, 1, 1, side.before, 1)]
    fields += [0] * 7
    described, pad = (ctypes.c_int64 * len(fields))(*fields), entry("dnnl_ops_reflect")

    def run(source: Tensor, target: Tensor, indices: object, input: object, operands: object) -> None:
        if pad(described, source.data_ptr(), target.data_ptr(), None, threads()):
            raise out_of_memory()

    return Kernel(run)
