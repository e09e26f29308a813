"""When a convolution is worth an engine.

Stock copies contiguous tensors to and from oneDNN's layout, and there we gain on all but odd shapes.
In channels_last it does not, so we take only what needs less arithmetic here, or has a poor kernel there.
In either layout, setting up a call of oneDNN takes longer than a small layer does here.
"""

from dataclasses import replace
from math import prod
from types import ModuleType

import torch
from torch import Tensor

from dnnl_ops.engines import TINY, Task, simd
from dnnl_ops.engines.auto import filters
from dnnl_ops.engines.simd.convolution import runs_as_filter
from dnnl_ops.native import Declined
from dnnl_ops.native.library import instruction_set
from dnnl_ops.problem.convolution import ConvolutionGeometry
from dnnl_ops.problem.geometry import Sizes

_AS_FAST = "PyTorch is as fast on a layer of this shape: try optimize() on the whole model"


def is_plainly_stocks(input: Tensor, weight_shape: Sizes, casts: bool) -> bool:
    """The commonest convolutions that stay with oneDNN. The test is quick, and spares them a route."""
    if not casts and input.dtype is torch.float32:
        return False
    if weight_shape[1:2] != (1,):
        return True
    return not casts and filters.is_deep_layer(input.dtype, input.shape, input.stride(), weight_shape)


def sizes_decide(task: Task[ConvolutionGeometry]) -> bool:
    """Whether `no_gain`'s refusal of this task holds in any dtype and layout, and with any gradients."""
    return task.dtype is torch.float32 and task.geometry.weight_shape[1] > 1


def no_gain(task: Task[ConvolutionGeometry], training: bool) -> str:
    if runs_as_filter(task):
        return filters.no_gain(task, training)
    geometry = task.geometry
    is_tiny = geometry.products < (2**18 if _is_depthwise(geometry) else 2**21)
    return TINY * (is_tiny and not _is_mostly_set_up(task) and not _stock_overruns(geometry))


def engines(task: Task[ConvolutionGeometry]) -> tuple[ModuleType, ...]:
    if runs_as_filter(task):
        return filters.engines(task)
    gains = _is_mostly_set_up(task) or (_weight_gains(task) if task.operand else _pass_gains(task))
    if task.dtype is torch.float32 and not (gains and task.geometry.on_onednn):
        raise Declined(_AS_FAST)
    return (simd,)


def _is_mostly_set_up(task: Task[ConvolutionGeometry]) -> bool:
    """Whether stock would spend most of the call on its way to oneDNN's kernel. Our work is in products."""
    geometry, weights = task.geometry, prod(task.geometry.weight_shape)
    if not geometry.on_onednn or task.dtype is not torch.float32 or runs_as_filter(replace(task, operand="")):
        return False
    # Few channels and short rows leave our vectors and tiles partly idle.
    each_tap = max(weights // geometry.taps, 16 if _is_depthwise(geometry) else 128 * geometry.groups)
    products = geometry.products // weights * geometry.taps * each_tap
    copies = prod(geometry.shape) + prod(geometry.output_shape) + 2 * weights
    work = (products + 16 * copies) * max(1, 4 / geometry.axes[-1].output)
    return work < (2**22 if geometry.real_share > 0.4 else 2**20)


def _stock_overruns(geometry: ConvolutionGeometry) -> bool:
    """In AVX2 and channels_last, its gradient of this weight writes outside a buffer. RepVGG has one."""
    is_strided = any(axis.stride > 1 for axis in geometry.axes)
    return geometry.on_onednn and geometry.taps == 1 and is_strided and 1 < geometry.weight_shape[1] < 8


def _is_depthwise(geometry: ConvolutionGeometry) -> bool:
    return geometry.weight_shape[:2] == (geometry.groups, 1)


def _fills_boxes(geometry: ConvolutionGeometry) -> bool:
    """A vector of channels is copied row by row, which short rows and small planes do not repay."""
    lanes = -(-geometry.groups // 16) * 16
    is_wide = geometry.axes[-1].input >= 7 and prod(axis.input for axis in geometry.axes) >= 49
    return is_wide and geometry.groups >= (8 if geometry.op.rank < 3 else 0.7 * lanes)


def _depthwise_pass_gains(task: Task[ConvolutionGeometry]) -> bool:
    geometry, axes = task.geometry, task.geometry.axes
    if not _fills_boxes(geometry) or geometry.real_share < 0.62:
        return False
    if prod(axis.output * min(axis.stride, 2) / axis.input for axis in axes) < 0.6:
        return False  # Few outputs do not repay the copy of the input.
    if not task.channels_last:
        return True
    if instruction_set() != "avx2" or any(axis.stride > 1 for axis in axes):
        return False
    # oneDNN is quick on strips and even windows. Pixels that lie 2 KiB apart share our cache's sets.
    is_odd = all(axis.kernel in (3, 5, 7) for axis in axes[-2:])
    return is_odd and geometry.taps > 9 and geometry.groups % 512 > 0


def _pass_gains(task: Task[ConvolutionGeometry]) -> bool:
    geometry, axes = task.geometry, task.geometry.axes
    if _is_depthwise(geometry):
        return _depthwise_pass_gains(task)
    strided, dilated = any(axis.stride > 1 for axis in axes), any(axis.dilation > 1 for axis in axes)
    is_backward = task.backward != geometry.op.transposed
    outputs, inputs = geometry.weight_shape[0] // geometry.groups, geometry.weight_shape[1]
    if is_backward:
        inputs, outputs = outputs, inputs
    pixels = geometry.products // prod(geometry.weight_shape)
    if geometry.taps == 1 and not strided and geometry.groups == 1:
        return not task.channels_last or (instruction_set() == "avx2" and inputs >= 16)
    if pixels < (256 if inputs >= 512 and not task.channels_last else 96):
        return False  # Too few to repay packing the weight.
    plane = [(axis.kernel, axis.stride, axis.dilation) for axis in axes[-2:]]
    if plane == [(3, 1, 1)] * 2 and geometry.groups == 1 and 24 / inputs + 24 / outputs < 2.5:  # Winograd's
        return geometry.real_share > 0.6 and min(axis.output for axis in axes[-2:]) >= 6
    if task.channels_last or geometry.op.rank == 1 or geometry.real_share < 0.85:
        return False
    if is_backward and strided:
        return inputs >= 16 and geometry.groups == 1 and (outputs >= 8 or not dilated)
    if inputs >= 384 and outputs < 512:  # At this depth, only the copy of a large weight is worth saving.
        return False
    if geometry.groups > 1 and instruction_set() == "avx2":
        return False
    # Windows that do not lie in the rows of one image are gathered, which only many channels repay.
    if dilated or geometry.groups > 1 or geometry.op.rank == 3:
        return inputs >= 16 and outputs >= 32 and axes[-1].kernel <= 3
    if inputs <= 8:
        return 8 <= outputs <= 64 and axes[-1].stride <= 2
    return outputs >= 8 and geometry.taps <= 16


def _weight_gains(task: Task[ConvolutionGeometry]) -> bool:
    geometry = task.geometry
    if _stock_overruns(geometry):
        return True
    if geometry.real_share < 0.4 or any(axis.dilation > axis.input for axis in geometry.axes):
        return False
    outputs, inputs, *_, columns = geometry.weight_shape
    if geometry.products < 2**17 or geometry.axes[-1].input < 5:
        return False
    if _is_depthwise(geometry):  # oneDNN's own kernel ends at three columns.
        return columns > 3 or (geometry.taps > 1 and not task.channels_last)
    if geometry.op.rank == 1 and columns > 1:
        return False
    if not task.channels_last:
        return outputs >= 8 or inputs < 8
    is_wide = geometry.taps >= 4 and geometry.groups == 1 and outputs >= 16 and geometry.axes[-1].stride <= 2
    return is_wide and instruction_set() == "avx2"
