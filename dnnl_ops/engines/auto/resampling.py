"""When resampling is worth an engine."""

from math import prod
from types import ModuleType
from typing import Any

from dnnl_ops.engines import TINY, Task, simd
from dnnl_ops.native import Declined
from dnnl_ops.problem.grids import MODES, GridSampleGeometry
from dnnl_ops.problem.interpolation import InterpolationGeometry, Mode

_K = 1024
_LONGEST = 64 * _K  # All sides together. The tables take some tens of bytes for each element along them.
_BY_PIXEL = "PyTorch is as fast in channels_last with this many channels"


def _is_tiny(task: Task[Any], training: bool) -> bool:
    geometry = task.geometry
    outputs = prod(geometry.output_shape)
    if isinstance(geometry, InterpolationGeometry):
        if not training or _only_ours_is_right(task):
            return False
        return max(outputs, prod(geometry.shape)) < (2 * _K if _has_many_taps(geometry) else 16 * _K)
    if not isinstance(geometry, GridSampleGeometry):
        return training and outputs < (2 * _K if task.dtype.itemsize == 4 else 32 * _K)
    # Stock may compute the gradients, so the forward pass alone must repay a Function written in Python.
    if not training or _stock_overflows(task):
        return False
    if geometry.op.rank == 3:
        return outputs < 8 * _K
    return outputs < (256 * _K if geometry.args[0] == MODES["nearest"] else 64 * _K)


def no_gain(task: Task[Any], training: bool) -> str:
    return TINY * _is_tiny(task, training)


def engines(task: Task[Any]) -> tuple[ModuleType, ...]:
    if isinstance(task.geometry, InterpolationGeometry) and not _only_ours_is_right(task):
        _require_gain_in_interpolation(task)
    elif isinstance(task.geometry, GridSampleGeometry) and not _stock_overflows(task):
        _require_gain_in_sampling(task)
    return (simd,)


def _require_gain_in_interpolation(task: Task[InterpolationGeometry]) -> None:
    geometry = task.geometry
    inputs, outputs = geometry.shape, geometry.output_shape
    length = sum(inputs[2:]) + sum(outputs[2:])
    # Each new size needs new tables, and one element along a side costs as much there as 64 in the kernel.
    if length > min(_LONGEST, 4 * _K + max(prod(inputs), prod(outputs)) // 64):
        raise Declined("tables of weights for sides this long cost more than they save: resize in pieces")
    if geometry.op.antialias and inputs == outputs and not task.backward:
        raise Declined("the size does not change, so PyTorch only copies")
    if _has_many_taps(geometry):
        return
    if task.backward:
        turns_layout = not task.channels_last and geometry.grad_strides[1] == 1
        if turns_layout and geometry.channels >= 32:
            raise Declined(_BY_PIXEL)
    elif geometry.channels >= 32 and geometry.is_dense_channels_last:
        raise Declined(_BY_PIXEL)
    pixel = geometry.channels if task.channels_last else 1
    before, after = inputs[-1] * pixel, outputs[-1] * pixel
    if min(before, after) < 4 or (after < 8 and prod(outputs) < prod(inputs)):
        raise Declined("the rows are too short to fill a vector: make the longest side the last")
    if geometry.op.rank == 1 and before > 4 * after:
        raise Declined("so few elements are read that PyTorch is as fast")


def _has_many_taps(geometry: InterpolationGeometry) -> bool:
    return geometry.op.antialias or geometry.op.mode is Mode.CUBIC


def _only_ours_is_right(task: Task[InterpolationGeometry]) -> bool:
    """Stock antialiases no 16-bit floats, and to one column it gives every row the first one's weights."""
    inputs, outputs = task.geometry.shape[2:], task.geometry.output_shape[2:]
    resizes = task.geometry.op.antialias and inputs != outputs and sum(inputs + outputs) <= _LONGEST
    return resizes and (task.dtype.itemsize == 2 or outputs[-1] == 1)


def _require_gain_in_sampling(task: Task[GridSampleGeometry]) -> None:
    geometry = task.geometry
    if prod(geometry.output_shape[2:]) < (64 if geometry.op.rank == 2 else 32):
        raise Declined("each sample has too few places to fill a vector: put more places in one grid")
    if task.backward:
        if prod(geometry.shape[2:]) > 4 * prod(geometry.output_shape[2:]):
            raise Declined("so few elements are read that PyTorch is as fast")
        if task.operand and geometry.op.rank == 2 and geometry.channels == 1 < geometry.batch:
            raise Declined("PyTorch is as fast at the grid's gradient for a batch of one channel")
    picks = geometry.args[0] == MODES["nearest"]
    if picks and geometry.op.rank == 2 and geometry.channels >= 32 and geometry.strides[1] == 1:
        raise Declined(_BY_PIXEL)
    is_mask = picks and geometry.channels == 1
    if is_mask and geometry.op.rank == 2 and geometry.batch > 1 and task.dtype.itemsize > 2:
        raise Declined("PyTorch is as fast at picking from a batch of one channel")
    sizes, steps = (geometry.channels, geometry.shape[-1]), (geometry.strides[1], geometry.strides[-1])
    if geometry.op.rank == 2 and not any(
        size > 1 and step == 1 for size, step in zip(sizes, steps, strict=True)
    ):
        raise Declined("neither columns nor channels are adjacent in memory: make the input contiguous")


def _stock_overflows(task: Task[GridSampleGeometry]) -> bool:
    """With 16-bit floats it holds coordinates in 16 bits, and in an image offsets too, so it reads astray."""
    geometry = task.geometry
    too_large = max(geometry.shape[2:]) > 256 or (geometry.op.rank == 2 and geometry.span >= 2**15)
    return task.dtype.itemsize == 2 and too_large


def beats_inductor(geometry: InterpolationGeometry, training: bool, convolved: bool) -> bool:
    """Inductor fuses a resize with what follows, and is quick along channels. In a network those are last."""
    op, inputs, outputs = geometry.op, prod(geometry.shape), prod(geometry.output_shape)
    sizes_are_known = type(inputs) is type(outputs) is int
    if op.antialias:  # It calls stock's kernel.
        return True
    if sizes_are_known and max(inputs, outputs) < 16 * _K:
        return False
    if training or op.mode is Mode.CUBIC:
        return True
    if geometry.channels >= 16 and (geometry.input_channels_last or (convolved and op.rank > 1)):
        return False
    return not sizes_are_known or outputs >= (inputs if op.picks else inputs / 8)
