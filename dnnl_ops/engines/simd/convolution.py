"""Gives a convolution to the kernels of layers, or to those of filters."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines import Kernel, Task
from dnnl_ops.engines.simd import filters
from dnnl_ops.native import Declined, layers
from dnnl_ops.native.convolution import Axis
from dnnl_ops.native.library import instruction_set, out_of_memory
from dnnl_ops.native.steps import Status
from dnnl_ops.problem.convolution import ConvolutionGeometry
from dnnl_ops.problem.geometry import dense_strides, same_layout


def _unfit_for_layers(task: Task[ConvolutionGeometry]) -> str:
    if task.dtype is not torch.float32:
        return f"only filters gain in {task.dtype}: layers need float32, without autocast"
    if instruction_set() == "baseline":
        return layers.NEEDS_AVX2
    if any(axis.padding > (axis.kernel - 1) * axis.dilation for axis in task.geometry.axes):
        return "some windows see only padding: pad the output instead"
    return ""


def runs_as_filter(task: Task[ConvolutionGeometry]) -> bool:
    """Filters fill a vector with the pixels of a row and split outer products, and layers with channels."""
    geometry = task.geometry
    if not geometry.is_filter or task.operand:
        return False
    if geometry.multiplier > 1 or geometry.channels < 16 or _unfit_for_layers(task):
        return True
    if task.channels_last:
        return geometry.taps > 49
    width = next((axis for axis in reversed(geometry.axes) if axis.input > 1), geometry.axes[-1])
    return width.stride == 1 and width.output >= max(24, 4 * width.kernel)


def prepare(task: Task[ConvolutionGeometry]) -> Kernel:
    if runs_as_filter(task):
        return filters.prepare(task)
    if reason := _unfit_for_layers(task):
        raise Declined(reason)
    return {"": _convolve, "weight": _weight_gradient, "bias": _bias_gradient}[task.operand](task)


def _describe(task: Task[ConvolutionGeometry], weight_is_last: bool) -> layers.Layer:
    geometry, (outputs, inputs, *_) = task.geometry, task.geometry.weight_shape
    axes = (Axis(),) * (3 - geometry.op.rank) + tuple(Axis(*axis[:6]) for axis in geometry.axes)
    steps = inputs * geometry.taps, *((1, inputs) if weight_is_last else (geometry.taps, 1))
    groups = geometry.groups
    return layers.Layer(task.channels_last, geometry.batch, groups, inputs, outputs // groups, axes, steps)


def _check(status: int, not_finite: str) -> None:
    if status == Status.NOT_FINITE:
        raise Declined(f"{not_finite} is not finite, and PyTorch's kernels differ on multiplying the padding")
    if status:
        raise out_of_memory()


def _convolve(task: Task[ConvolutionGeometry]) -> Kernel:
    geometry, shape = task.geometry, task.geometry.weight_shape
    is_last = not same_layout(shape, geometry.weight_strides, dense_strides(shape, geometry.op.rank, False))
    strides = dense_strides(shape, geometry.op.rank, is_last)
    entry = layers.FORWARD if task.backward == geometry.op.transposed else layers.BACKWARD
    convolve = layers.bind(entry, _describe(task, is_last))

    def run(source: Tensor, target: Tensor, indices: object, input: object, operands: Any) -> None:
        weight, bias = operands[0], None if task.backward else operands[1]
        if weight.shape != shape or weight.dtype is not task.dtype:
            raise Declined("the weight was given other data since the forward pass")
        if weight.stride() != strides and not same_layout(shape, weight.stride(), strides):
            weight = weight.new_empty_strided(shape, strides).copy_(weight.detach())
        if bias is not None and not bias.is_contiguous():
            bias = bias.detach().contiguous()
        _check(convolve(source, target, weight, bias), "the weight")

    return Kernel(run)


def _weight_gradient(task: Task[ConvolutionGeometry]) -> Kernel:
    correlate = layers.bind(layers.WEIGHT_GRADIENT, _describe(task, task.channels_last))
    transposed = task.geometry.op.transposed

    def run(grad: Tensor, target: Tensor, indices: object, input: Any, operands: object) -> None:
        _check(correlate(*((grad, input) if transposed else (input, grad)), target), "the gradient")

    return Kernel(run)


def _bias_gradient(task: Task[ConvolutionGeometry]) -> Kernel:
    channels, *sides = task.geometry.output_shape[-task.geometry.op.rank - 1 :]
    problem = layers.Channels(task.channels_last, task.geometry.batch, channels, prod(sides))
    add = layers.bind(layers.BIAS_GRADIENT, problem)

    def run(grad: Tensor, target: Tensor, indices: object, input: object, operands: object) -> None:
        _check(add(grad, target), "the gradient")

    return Kernel(run)
