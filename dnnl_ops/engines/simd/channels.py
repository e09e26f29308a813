"""Norms and PReLU, on the kernels of layers."""

from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines import Kernel, Task
from dnnl_ops.native import Declined, layers
from dnnl_ops.native.library import instruction_set, no_kernel_for, out_of_memory
from dnnl_ops.problem.channels import ChannelGeometry, InstanceNorm, Prelu


def prepare(task: Task[ChannelGeometry]) -> Kernel:
    geometry, op, last = task.geometry, task.geometry.op, task.channels_last
    if task.dtype is not torch.float32:
        raise no_kernel_for(task.dtype)
    if instruction_set() == "baseline":
        raise Declined(layers.NEEDS_AVX2)
    if not geometry.is_dense or (last and (op.rank == 1 or isinstance(op, InstanceNorm))):
        raise Declined("PyTorch chooses a layout of its own for this input: make it contiguous")
    sets = layers.Channels(
        last, geometry.batch, geometry.channels, geometry.pixels, op.each_image and not last
    )
    if not isinstance(op, Prelu):
        norm = layers.Norm(sets, *map(float, geometry.args))
        step = layers.bind(layers.NORM_BACKWARD if task.backward else layers.NORM, norm)
    elif task.backward:
        step = layers.bind(layers.PRELU_BACKWARD, (sets, geometry.parameters))
    else:
        raise Declined("only PReLU's backward pass gains")

    def run(source: Tensor, target: Tensor, indices: object, input: Any, operands: Any) -> None:
        for x in operands:
            if x is not None and (x.numel(), x.dtype, x.is_contiguous()) != (
                geometry.parameters,
                task.dtype,
                True,
            ):
                raise Declined("a parameter has gaps, or was given other data: make it contiguous")
        if task.backward:  # The weight, and then the gradients to write.
            operands = input, operands[0], *operands[len(op.operands) :]
        if step(source, target, *operands):
            raise out_of_memory()

    return Kernel(run)
