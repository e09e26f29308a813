"""The fixed rules of engine="auto". docs/performance.md shows the measurements behind them."""

from math import prod
from types import ModuleType

import torch

from dnnl_ops.engines import Task, onednn, simd

# Below this many window cells, stock's work costs less than our way to a kernel. Training adds a Function.
TINY_CELLS = 256
TINY_CELLS_IN_TRAINING = 4096


def _stock_is_right(task: Task) -> bool:
    """False wherever stock could give one of its known wrong answers, or has no kernel."""
    geometry = task.geometry
    return (
        task.dtype in (torch.float32, torch.float64)
        and all(axis.dilation == 1 for axis in geometry.windows.axes)
        and not (geometry.op.rank == 3 and geometry.input_channels_last)
    )


def is_tiny(task: Task, training: bool) -> bool:
    """Whether to leave a forward call, and with it its backward, to stock."""
    geometry = task.geometry
    window = prod(axis.kernel or -(-axis.input // axis.output) for axis in geometry.windows.axes)
    cells = prod(geometry.output_shape) * window
    return cells < (TINY_CELLS_IN_TRAINING if training else TINY_CELLS) and _stock_is_right(task)


def _suits_onednn(task: Task) -> bool:
    return False


def engines(task: Task) -> tuple[ModuleType, ...]:
    """The engines to ask, in order."""
    if _suits_onednn(task):
        return onednn, simd
    if task.backward and task.geometry.op.family.reduction == "max" and not task.indices:
        return (onednn,)  # It ran the forward pass, and left no indices for another.
    return (simd,)
