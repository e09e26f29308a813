"""A linear layer and its gradients, as products of the tensors where they lie."""

from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines import Kernel, Task
from dnnl_ops.native import Declined, layers, matmul
from dnnl_ops.native.library import instruction_set, no_kernel_for, out_of_memory
from dnnl_ops.problem.linear import LinearGeometry

_MOST_TERMS = 2**19  # Beyond this, the runs of one sum could drift past the promised error.


def prepare(task: Task[LinearGeometry]) -> Kernel:
    rows, inputs, outputs = task.geometry.rows, task.geometry.inputs, task.geometry.outputs
    if task.dtype is not torch.float32:
        raise no_kernel_for(task.dtype)
    if instruction_set() == "baseline":
        raise Declined(layers.NEEDS_AVX2)
    if task.operand == "bias":
        step = layers.bind(layers.BIAS_GRADIENT, layers.Channels(True, 1, outputs, rows))
    elif task.operand:
        step = _product(outputs, inputs, rows, (1, outputs), (inputs, 1))
    elif task.backward:
        step = _product(rows, inputs, outputs, (outputs, 1), (inputs, 1))
    else:
        step = _product(rows, outputs, inputs, (inputs, 1), (1, inputs))

    def run(source: Tensor, target: Tensor, indices: object, input: Any, operands: Any) -> None:
        if task.operand == "bias":
            status = step(source, target)
        elif task.operand:
            status = step(source, input, target, None)
        else:
            weight = operands[0]
            if (weight.shape, weight.dtype, weight.is_contiguous()) != ((outputs, inputs), task.dtype, True):
                raise Declined("the weight was given other data since the forward pass")
            status = step(source, weight, target, None if task.backward else operands[1])
        if status:
            raise out_of_memory()

    return Kernel(run)


def _product(rows: int, columns: int, depth: int, left: tuple[int, int], right: tuple[int, int]) -> Any:
    if depth > _MOST_TERMS:
        raise Declined("the sums are too long for our kernel to be accurate")
    problem = matmul.Bmm((1, 1), rows, columns, depth, (0, 0, *left), (0, 0, *right), (0, 0, columns))
    return layers.bind(matmul.BMM, problem)
