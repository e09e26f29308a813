"""The Python side of kernels/filters."""

import ctypes
from math import prod

from torch import Tensor

from dnnl_ops.engines import Kernel, Task
from dnnl_ops.native import Declined, threads
from dnnl_ops.native.library import DTYPES, entry, no_kernel_for, out_of_memory
from dnnl_ops.problem.arguments import INT32_LIMIT
from dnnl_ops.problem.convolution import ConvolutionGeometry
from dnnl_ops.problem.geometry import dense_strides
from dnnl_ops.problem.op import Operands

_NOT_FINITE = 2  # DNNL_OPS_FILTER_NOT_FINITE
_Weights = ctypes.c_void_p * 2  # DnnlOpsFilterWeights


def describe(task: Task[ConvolutionGeometry]) -> ctypes.Array[ctypes.c_int64]:
    """The task as a DnnlOpsFilterProblem."""
    geometry, rank = task.geometry, task.geometry.op.rank
    strides = (
        dense_strides(geometry.output_shape, rank, task.channels_last) if task.backward else geometry.strides
    )
    fields = [DTYPES.index(task.dtype), task.backward, task.channels_last]
    fields += [geometry.batch, geometry.channels, geometry.multiplier]
    fields += [strides[0], strides[-rank - 1], geometry.weight_strides[0]]
    fields += [1, 1, 1, 1, 0, 1, 0, 0] * (3 - rank)
    for axis, *steps in zip(geometry.axes, strides[-rank:], geometry.weight_strides[2:], strict=True):
        fields += [axis.input, axis.output, axis.kernel, axis.stride, axis.padding, axis.dilation, *steps]
    return (ctypes.c_int64 * len(fields))(*fields)


def prepare(task: Task[ConvolutionGeometry]) -> Kernel:
    geometry = task.geometry
    if task.dtype not in DTYPES or not task.dtype.is_floating_point:
        raise no_kernel_for(task.dtype)
    if max(prod(max(axis.input, axis.output) for axis in geometry.axes), geometry.taps) >= INT32_LIMIT:
        raise Declined("one channel has 2^31 elements or more: filter it in parts")
    described, correlate = describe(task), entry("dnnl_ops_filter")
    expected = geometry.weight_shape, geometry.weight_strides, task.dtype

    def run(source: Tensor, target: Tensor, indices: object, input: object, operands: Operands) -> None:
        weight, bias = operands[0], None if task.backward else operands[1]
        assert weight is not None
        # What comes back from a hook on saved tensors, or was given new data since, may be laid out anew.
        if task.backward and (weight.shape, weight.stride(), weight.dtype) != expected:
            raise Declined("the weight's layout changed since the forward pass: keep its strides")
        if bias is not None and not bias.is_contiguous():
            bias = bias.detach().contiguous()
        weights = _Weights(weight.data_ptr(), None if bias is None else bias.data_ptr())
        if error := correlate(described, source.data_ptr(), target.data_ptr(), weights, threads()):
            if error == _NOT_FINITE:
                raise Declined("the weight or the bias is not finite: check how it was made")
            raise out_of_memory()

    return Kernel(run, strided=True)
