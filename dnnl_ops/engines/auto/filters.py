"""When a filter is worth an engine.

Stock's oneDNN fills a vector with 16 channels, and we fill one with 16 elements of a row. So we gain on few
channels or long rows, and lose on the small planes of a deep layer. The estimates below are nanoseconds on
one thread, fitted to the speed sweep. Only their order matters.
"""

from math import prod
from types import ModuleType

import torch

from dnnl_ops.engines import TINY, Task, simd
from dnnl_ops.native import Declined
from dnnl_ops.problem.convolution import ConvolutionGeometry
from dnnl_ops.problem.geometry import Sizes
from dnnl_ops.torch_private.convolution import ONEDNN_DTYPES

_LANES = 16
_MOST_WEIGHTS = 2**17
_ONEDNNS = "PyTorch's oneDNN is as fast on a layer of this shape: try optimize() on the whole model"


def _vectors(elements: int) -> int:
    return -(-elements // _LANES)


def _our_time(geometry: ConvolutionGeometry, backward: bool) -> float:
    """Of the whole window, since only a call's values show whether it can run as passes."""
    axes = [axis for axis in geometry.axes if max(axis.input, axis.output, axis.kernel) > 1]
    *others, width = axes or geometry.axes
    filters = geometry.weight_shape[0]
    pixel = filters if geometry.output_channels_last else 1
    planes = geometry.batch * filters // pixel
    if backward:  # Every element of the input is a sum, and each phase of a stride is a run of its own.
        phases = prod(min(axis.stride, axis.input) for axis in others)
        rows = planes * prod(axis.input for axis in others)
        steps = rows * _vectors(width.input * pixel) * max(geometry.taps // phases, width.kernel)
    else:
        phases = prod(min(axis.stride, axis.kernel) for axis in geometry.axes)
        rows = planes * prod(axis.output for axis in others)
        steps = rows * _vectors(width.output * pixel) * geometry.taps
    sources = (
        planes * prod(axis.input + 2 * axis.padding for axis in others) * min(width.stride, width.kernel)
    )
    elements = prod(geometry.shape) + prod(geometry.output_shape)
    if pixel > 1:  # Unless its pixels are dense, the source is copied an element at a time.
        is_dense = geometry.multiplier == 1 and (backward or geometry.strides[-geometry.op.rank - 1] == 1)
    else:
        is_dense = backward or geometry.strides[-1] <= _LANES or geometry.shape[-1] == 1
    return (
        (80 * planes if others else 60 * filters) * phases
        + 4 * filters * geometry.taps
        + 4 * (rows + sources)
        + (2 if pixel > 1 else 0.5 if width.stride == 1 else 0.7) * steps
        + (1.5 if not is_dense else 0.45 if pixel > 1 else 0.2) * elements
    )


def _onednns_time(geometry: ConvolutionGeometry) -> float:
    """With the copies to and from its own layout."""
    channels = _LANES * _vectors(geometry.weight_shape[0])
    inputs, outputs = (prod(shape[-geometry.op.rank :]) for shape in (geometry.shape, geometry.output_shape))
    taps = prod(min(axis.kernel, axis.input) for axis in geometry.axes)  # It skips the padding.
    copies = 0.2 if geometry.output_channels_last else 0.6
    time = channels * geometry.batch * (copies * (inputs + outputs) + 0.033 * outputs * taps)
    has_no_kernel = geometry.channels > 1 and 1 < geometry.multiplier < 8
    return 30_000 + (3 * time if has_no_kernel else time)


def is_deep_layer(dtype: torch.dtype, shape: Sizes, strides: Sizes, weight_shape: Sizes) -> bool:
    """The commonest filters that stay with oneDNN. The test is quick, and spares them a route."""
    if len(shape) != 4 or shape[1] < 32 or shape[1] != weight_shape[0]:
        return False
    return (strides[1] == 1 or shape[3] <= 16) and len(weight_shape) == 4 and dtype in ONEDNN_DTYPES


def _why_not(task: Task[ConvolutionGeometry]) -> str:
    geometry = task.geometry
    if is_deep_layer(task.dtype, geometry.shape, geometry.strides, geometry.weight_shape):
        return _ONEDNNS
    if geometry.on_onednn and geometry.multiplier > (128 if geometry.real_share > 0.8 else 24):
        return _ONEDNNS
    if geometry.taps == 1 and 1 in (geometry.channels, geometry.multiplier):
        return "PyTorch is as fast at scaling channels: multiply the tensor instead"
    if geometry.channels == 1 and all(axis.output == 1 for axis in geometry.axes):
        return "PyTorch is as fast where one window covers the input: nothing to do"
    if geometry.channels > 8 and prod(geometry.weight_shape) > _MOST_WEIGHTS:
        return "so many weights would need much scratch memory: filter fewer channels at a time"
    if not geometry.on_onednn:  # It unfolds every window of every channel, and is many times slower.
        if task.backward and geometry.channels == 1 and _our_time(geometry, True) > 2 * _unfolded(geometry):
            return "PyTorch is as fast where so few windows fit the input: nothing to do"
        product = _unfolded(geometry) + 0.05 * geometry.products + 0.3 * prod(geometry.output_shape)
        if geometry.channels == 1 and geometry.multiplier >= 8 and _our_time(geometry, False) > product:
            return "PyTorch runs so many filters of one channel as one product: nothing to do"
    elif _our_time(geometry, task.backward) > _onednns_time(geometry):
        return _ONEDNNS
    return ""


def _unfolded(geometry: ConvolutionGeometry) -> int:
    return prod(geometry.output_shape) // geometry.multiplier * geometry.taps


def _is_tiny(task: Task[ConvolutionGeometry], training: bool) -> bool:
    """Whether to leave a forward call, and with it its backward, to stock."""
    geometry = task.geometry
    if geometry.on_onednn:
        saved = _onednns_time(geometry) - _our_time(geometry, False)
        return training and saved < 70_000 and not _why_not(task)
    groups = 1 if geometry.op.rank == 3 else geometry.channels  # It has a loop of its own for volumes.
    return 5_000 * groups + _unfolded(geometry) // 2 < (50_000 if training else 20_000)


def no_gain(task: Task[ConvolutionGeometry], training: bool) -> str:
    return TINY * _is_tiny(task, training)


def engines(task: Task[ConvolutionGeometry]) -> tuple[ModuleType, ...]:
    if reason := _why_not(task):
        raise Declined(reason)
    return (simd,)


def beats_inductor(task: Task[ConvolutionGeometry]) -> bool:
    """Inductor calls stock's kernel, but keeps a network's layers in channels_last, and may fuse them."""
    geometry = task.geometry
    is_layer = geometry.on_onednn and geometry.weight_shape[0] > 8
    return not (is_layer or _is_tiny(task, False) or _why_not(task))
