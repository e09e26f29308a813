"""When pooling is worth an engine, and which."""

from math import prod
from types import ModuleType
from typing import NamedTuple

import torch

from dnnl_ops.engines import Indices, Task, onednn, simd
from dnnl_ops.problem.pooling import MaxPool, PoolGeometry, Reduction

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
    if isinstance(op, MaxPool) and op.rank == 3 and geometry.input_channels_last and task.indices:
        return False
    if task.dtype in (torch.bfloat16, torch.float16):
        return not training and (op.reduction is Reduction.MAX or op.rank < 3)
    if task.dtype.is_floating_point or task.dtype in _QUANTIZED:
        return True
    return isinstance(op, MaxPool) and op.rank > 1 and not geometry.input_channels_last


def _window(task: Task[PoolGeometry]) -> int:
    return prod(axis.kernel or -(-axis.input // axis.output) for axis in task.geometry.windows.axes)


def is_tiny(task: Task[PoolGeometry], training: bool) -> bool:
    """Whether to leave a forward call, and with it its backward, to stock."""
    least = _break_even(task)
    cells = prod(task.geometry.output_shape) * _window(task)
    return cells < (least.training if training else least.forward) and _stock_is_right(task, training)


def _suits_onednn(task: Task[PoolGeometry]) -> bool:
    """Channels_last averages need no guard. oneDNN reads each window whole, and is slower to call."""
    geometry = task.geometry
    if task.backward or task.dtype is not torch.float32 or geometry.op.reduction is Reduction.MAX:
        return False
    cells, window = prod(geometry.shape), _window(task)
    return (
        task.channels_last
        and geometry.channels >= 16
        and 1 < window <= 64
        and window * prod(geometry.output_shape) <= 9 * cells
        and cells >= (2048 if geometry.is_mean else 256) * _K
    )


def engines(task: Task[PoolGeometry]) -> tuple[ModuleType, ...]:
    """The engines to ask, in order."""
    if _suits_onednn(task):
        return onednn, simd
    if task.backward and task.geometry.op.reduction is Reduction.MAX and task.indices is Indices.NONE:
        return (onednn,)  # It ran the forward pass, and left no indices for another.
    return (simd,)
