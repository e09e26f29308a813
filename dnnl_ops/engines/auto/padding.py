"""When padding is worth an engine."""

from math import prod
from types import ModuleType

from dnnl_ops.engines import Task, simd
from dnnl_ops.problem.padding import CircularPad, PadGeometry

_K = 1024


def is_tiny(task: Task[PadGeometry], training: bool) -> bool:
    geometry = task.geometry
    if isinstance(geometry.op, CircularPad):
        # Stock copies slices, at 30 us or more. It wins only where we would gather very short rows.
        return not training and geometry.strides[-1] != 1 and geometry.shape[-1] < 16
    if training and task.dtype.itemsize == 2 and _rounds_twice(geometry):
        return False
    if geometry.output_channels_last and geometry.channels >= 8:
        least = 4096 * _K
    else:
        least = 32 * _K if training else 128 * _K if geometry.op.rank > 1 else 4 * _K
    return prod(geometry.output_shape) < least


def _rounds_twice(geometry: PadGeometry) -> bool:
    """Whether a gradient may have more than two terms. Stock rounds to 16 bits after each."""
    padded = [side for side in geometry.sides if max(side.before, side.after) > 0]
    if len(padded) != 1:
        return bool(padded)
    size, before, after = padded[0]
    if geometry.op.mode == "replicate":
        return max(before, after) > 1 or size == 1
    return max(before, 0) + max(after, 0) > size - 2


def engines(task: Task[PadGeometry]) -> tuple[ModuleType, ...]:
    return (simd,)
