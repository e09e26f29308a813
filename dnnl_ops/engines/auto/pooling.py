"""When pooling is worth an engine, and which."""

from math import prod
from types import ModuleType
from typing import NamedTuple

import torch

from dnnl_ops.engines import TINY, Indices, Task, onednn, simd
from dnnl_ops.native import Declined
from dnnl_ops.problem.pooling import MaxPool, PoolGeometry, Reduction
from dnnl_ops.problem.windows import Axis

_K = 1024
_QUANTIZED = (torch.quint8, torch.qint8)


class _BreakEven(NamedTuple):
    """The cells in all windows from which an engine saves more than the way to it costs."""

    forward: int
    training: int  # The way is longer by an autograd Function.


# By how well stock does the work.
_CELL_BY_CELL = _BreakEven(4 * _K, 32 * _K)
_ROW_BY_ROW = _BreakEven(32 * _K, 64 * _K)
_PIXELS_SLOWLY = _BreakEven(32 * _K, 256 * _K)
_PIXEL_BY_PIXEL = _BreakEven(128 * _K, 512 * _K)
_QUANTIZED_PIXELS = _BreakEven(512 * _K, 512 * _K)


def _break_even(task: Task[PoolGeometry]) -> _BreakEven:
    geometry = task.geometry
    op = geometry.op
    if task.dtype in _QUANTIZED:
        return _QUANTIZED_PIXELS if task.channels_last and geometry.channels >= 32 else _ROW_BY_ROW
    if geometry.is_mean:
        return _ROW_BY_ROW
    if geometry.input_channels_last and op.keeps_channels_last and geometry.channels >= 8:
        return _PIXELS_SLOWLY if isinstance(op, MaxPool) or _window(task) == 1 else _PIXEL_BY_PIXEL
    if op.adaptive or (isinstance(op, MaxPool) and op.rank == 1 and not task.indices):
        return _ROW_BY_ROW
    return _CELL_BY_CELL


def _stock_is_right(task: Task[PoolGeometry], training: bool) -> bool:
    """False wherever stock could give one of its known wrong answers, or has no kernel."""
    geometry = task.geometry
    op = geometry.op
    if any(axis.may_miss_input for axis in geometry.windows.axes):
        return False
    has_last_channels = geometry.input_channels_last and geometry.channels % 32  # which fill no vector
    if isinstance(op, MaxPool) and op.rank == 3 and has_last_channels and task.indices:
        return False
    if task.dtype in (torch.bfloat16, torch.float16):
        rounds_often = training and any(map(_overlaps, geometry.windows.axes))
        return not rounds_often and (op.reduction is Reduction.MAX or op.rank < 3 or geometry.is_mean)
    if task.dtype.is_floating_point or task.dtype in _QUANTIZED:
        return True
    return isinstance(op, MaxPool) and op.rank > 1 and not geometry.input_channels_last


def _overlaps(axis: Axis) -> bool:
    if not axis.kernel:
        return axis.input % axis.output > 0
    return axis.output > 1 and (axis.kernel - 1) * axis.dilation >= axis.stride


def _taps(axis: Axis) -> int:
    return min(axis.kernel, axis.input) or -(-axis.input // axis.output)


def _window(task: Task[PoolGeometry]) -> int:
    return prod(map(_taps, task.geometry.windows.axes))


def no_gain(task: Task[PoolGeometry], training: bool) -> str:
    least = _break_even(task).training if training else _break_even(task).forward
    return TINY * (
        prod(task.geometry.output_shape) * _window(task) < least and _stock_is_right(task, training)
    )


def _suits_onednn(task: Task[PoolGeometry]) -> bool:
    """Channels_last averages need no guard. oneDNN reads each window whole, is slower to call, and
    would need a copy of a view.
    """
    geometry = task.geometry
    if task.backward or task.dtype is not torch.float32 or geometry.op.reduction is Reduction.MAX:
        return False
    cells, window = prod(geometry.shape), _window(task)
    return (
        task.channels_last
        and geometry.channels >= 16
        and 1 < window <= 64
        and window * prod(geometry.output_shape) <= 9 * cells
        and cells >= 2048 * _K
        and geometry.is_dense
    )


def _leaves_lanes_idle(task: Task[PoolGeometry]) -> bool:
    """The odd shapes on which stock, which pays only for each window's elements, is as fast."""
    geometry, kernel = task.geometry, simd.pooling.kernel_name(task)
    reads_once = not any(map(_overlaps, geometry.windows.axes))
    if task.backward and task.dtype is torch.float64 and not task.channels_last:
        return reads_once and not geometry.is_mean  # It only fills.
    if reads_once and not task.backward and not _has_dense_rows(geometry):
        return True  # We would gather it an element at a time.
    if kernel == "nhwc_large":  # It has a fixed cost for each output pixel.
        return _window(task) * geometry.channels < 2 * _K
    if kernel in ("long_windows", "width_windows") and _sums_separate_runs(task):
        return not task.backward
    return kernel.startswith(("width_", "window3x3")) and _wastes_rows(task, kernel)


def _sums_separate_runs(task: Task[PoolGeometry]) -> bool:
    """Each run of one row pays for a sum across the lanes."""
    last = task.geometry.windows.axes[-1]
    is_sum = task.geometry.op.reduction is not Reduction.MAX
    return (
        is_sum and 16 <= _window(task) == _taps(last) <= 320 and _taps(last) * last.output < 1.1 * last.input
    )


def _wastes_rows(task: Task[PoolGeometry], kernel: str) -> bool:
    """The kernels that read whole rows need long ones, of which the windows use much."""
    geometry, axes = task.geometry, task.geometry.windows.axes
    if task.channels_last and geometry.channels >= 8:
        return False
    width = next((axis.input for axis in axes[::-1] if axis.input * axis.output > 1), 1)
    used = _window(task) * prod(geometry.output_shape) / prod(geometry.shape)
    if kernel == "width_dilated":  # It computes the windows between those that it keeps, too.
        return axes[-1].output < 4 or used < 1 / 3
    return used < 1 / 8 or width * (geometry.channels if task.channels_last else 1) <= 4


def _has_dense_rows(geometry: PoolGeometry) -> bool:
    rank = geometry.op.rank + geometry.input_channels_last
    return any(
        size > 1 and step == 1
        for size, step in zip(geometry.shape[-rank:], geometry.strides[-rank:], strict=True)
    )


def _stock_is_faster(task: Task[PoolGeometry]) -> bool:
    if task.backward and task.geometry.op.reduction is Reduction.MAX:
        return False
    try:
        return _leaves_lanes_idle(task) and _stock_is_right(task, training=True)
    except Declined:  # Each engine will give its own reason.
        return False


def engines(task: Task[PoolGeometry]) -> tuple[ModuleType, ...]:
    """The engines to ask, in order."""
    if _stock_is_faster(task):
        raise Declined(
            "PyTorch is as fast on windows this sparse or rows this short: there is nothing to gain"
        )
    if _suits_onednn(task):
        return onednn, simd
    if task.backward and task.geometry.op.reduction is Reduction.MAX and task.indices is Indices.NONE:
        return (onednn,)  # It ran the forward pass, and left no indices for another.
    return (simd,)
