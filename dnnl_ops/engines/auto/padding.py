"""When padding is worth an engine."""

from math import prod
from types import ModuleType

from dnnl_ops.engines import Task, simd
from dnnl_ops.problem.padding import PadGeometry

_K = 1024


def is_tiny(task: Task[PadGeometry], training: bool) -> bool:
    geometry = task.geometry
    if training and task.dtype.itemsize == 2:  # Stock would round the gradient at every step.
        return False
    if geometry.output_channels_last and geometry.channels >= 8:
        least = 4096 * _K
    else:
        least = 32 * _K if training else 128 * _K if geometry.op.rank > 1 else 4 * _K
    return prod(geometry.output_shape) < least


def engines(task: Task[PadGeometry]) -> tuple[ModuleType, ...]:
    return (simd,)
