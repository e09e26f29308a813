"""When resampling is worth an engine."""

from types import ModuleType
from typing import Any

from dnnl_ops.engines import Declined, Task, simd
from dnnl_ops.problem.interpolation import InterpolationGeometry

_LONGEST_SIDES = 64 * 1024


def is_tiny(task: Task[Any], training: bool) -> bool:
    return False


def engines(task: Task[Any]) -> tuple[ModuleType, ...]:
    geometry = task.geometry
    if (
        isinstance(geometry, InterpolationGeometry)
        and sum(geometry.shape[2:]) + sum(geometry.output_shape[2:]) > _LONGEST_SIDES
    ):
        raise Declined("the sides are so long that tables of their weights would cost more than they save")
    return (simd,)
