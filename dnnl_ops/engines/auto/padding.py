"""When padding is worth an engine."""

from math import prod
from types import ModuleType

from dnnl_ops.engines import TINY, Task, simd
from dnnl_ops.native import Declined
from dnnl_ops.problem.padding import CircularPad, PadGeometry

_K = 1024
_MOST_FLOAT_TERMS = 40  # Past it, the backward kernel sums whole rows in float64.
_COPY = "PyTorch pads this layout at the speed of a copy: there is nothing to gain"
_SHORT = "PyTorch is as fast on rows this short or borders this long: there is nothing to gain"


def no_gain(task: Task[PadGeometry], training: bool) -> str:
    geometry, outputs = task.geometry, prod(task.geometry.output_shape)
    if isinstance(geometry.op, CircularPad):
        # Stock copies slices, at 30 us or more. It keeps up only where our rows would be short, or gathered.
        width = geometry.shape[-1]
        if training:
            return _SHORT * (width == 1 and task.dtype.itemsize > 2)
        if width >= 64 * _K:
            return _COPY
        return _SHORT * (geometry.strides[-1] != 1 or width < max(16, 64 // task.dtype.itemsize))
    if training and task.dtype.itemsize == 2 and _rounds_twice(geometry):
        return ""
    if _stock_keeps_up(geometry):
        return _SHORT
    if not training and _is_a_copy_of_rows(geometry):
        return _COPY
    if geometry.output_channels_last and geometry.channels >= 8:
        return _COPY * (not training or outputs < 4096 * _K)
    return TINY * (outputs < (32 * _K if training else 128 * _K if geometry.op.rank > 1 else 4 * _K))


def _is_a_copy_of_rows(geometry: PadGeometry) -> bool:
    """Stock copies the rows of dense NCHW images at the speed of memory, unless it crops."""
    is_plain = geometry.is_dense and not geometry.input_channels_last and min(geometry.args[0]) >= 0
    return is_plain and geometry.op.rank > 1 and geometry.shape[-1] >= 32


def _rounds_twice(geometry: PadGeometry) -> bool:
    """Whether a gradient may have more than two terms. Stock rounds to 16 bits after each."""
    padded = [side for side in geometry.sides if max(side.before, side.after) > 0]
    if len(padded) != 1:
        return bool(padded)
    size, before, after = padded[0]
    if geometry.op.mode == "replicate":
        return max(before, after) > 1 or size == 1
    return max(before, 0) + max(after, 0) > size - 2


def _stock_keeps_up(geometry: PadGeometry) -> bool:
    """On rows that are too short for a vector, or have a long border, both work an element at a time."""
    size, before, after = geometry.sides[-1]
    has_long_border = geometry.op.mode == "replicate" and before + after >= _MOST_FLOAT_TERMS
    return not geometry.input_channels_last and (size < 8 or (has_long_border and geometry.op.rank > 1))


def engines(task: Task[PadGeometry]) -> tuple[ModuleType, ...]:
    # In 16 bits we may be needed for the gradient, and a task does not say whether one will follow.
    if task.dtype.itemsize != 2 and task.geometry.op.mode != "circular" and _stock_keeps_up(task.geometry):
        raise Declined(_SHORT)
    return (simd,)
