"""The work that depends only on shapes: a task's buffers, and the engines that can run it."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dnnl_ops.engines import Indices, Kernel, Task, onednn, simd
from dnnl_ops.engines.auto import RULES
from dnnl_ops.native import Declined
from dnnl_ops.problem.geometry import Sizes, dense_strides, same_layout
from dnnl_ops.problem.op import Operands
from dnnl_ops.torch_private.quantized import empty_quantized
from dnnl_ops.torch_private.shortcuts import empty_on_cpu

_ENGINES = {"onednn": onednn, "simd": simd}


class Choice(NamedTuple):
    kernels: tuple[tuple[str, Kernel], ...]  # each with its engine's name, to be tried in order
    reason: str  # why there are none


class _Choices(dict[str, Choice]):
    """The choice under each engine setting, made when it is first asked for."""

    def __init__(self, task: Task[Any]) -> None:
        self._task = task

    def __missing__(self, setting: str) -> Choice:
        return self.setdefault(setting, self._choose(setting))

    def _choose(self, setting: str) -> Choice:
        task, kernels, reason = self._task, [], ""
        if _is_empty(task):
            return Choice((), "the tensor is empty, so there is nothing to gain")
        try:
            engines = (
                RULES[task.geometry.op.family].engines(task) if setting == "auto" else [_ENGINES[setting]]
            )
        except Declined as why:
            return Choice((), str(why))
        for engine in engines:
            try:
                kernels.append((engine.NAME, engine.prepare(task)))
            except Declined as why:
                reason = f"{why}: use engine='auto'" if setting == onednn.NAME else str(why)
        return Choice(tuple(kernels), reason)


class Route:
    direction: str

    def __init__(self, task: Task[Any]) -> None:
        geometry = task.geometry
        self.task, self.choices, self._element_bytes = task, _Choices(task), task.dtype.itemsize
        self.input_strides = dense_strides(geometry.shape, geometry.op.rank, task.channels_last)
        self.output_strides = dense_strides(geometry.output_shape, geometry.op.rank, task.channels_last)
        self._of_operands: dict[str, OperandRoute] = {}

    def of_operand(self, name: str) -> "OperandRoute":
        """The route of an operand's gradient."""
        if (route := self._of_operands.get(name)) is None:
            task = Task(self.task.geometry, self.task.dtype, True, Indices.NONE, name)
            route = self._of_operands[name] = OperandRoute(task)
        return route


class BackwardRoute(Route):
    direction = "backward"

    def dense(self, grad: Tensor) -> Tensor:
        """The output's gradient as the kernels read it."""
        if grad.stride() == self.output_strides or self.task.geometry.op.follows_gradient:
            return grad
        return _in_layout(grad, self.output_strides)

    def _readable(self, input: Tensor, kernel: Kernel) -> Tensor:
        if input.shape != self.task.geometry.shape or input.dtype is not self.task.dtype:
            raise Declined("the input was given other data since the forward pass")
        is_fit = kernel.strided or input.stride() == self.input_strides
        return input if is_fit else _in_layout(input, self.input_strides)

    def launch(
        self, kernel: Kernel, grad: Tensor, input: Tensor | None, indices: Tensor | None, operands: Operands
    ) -> Tensor:
        _require_memory(grad, input, indices, *operands)
        if indices is not None and indices.stride() != self.output_strides:
            indices = _in_layout(indices, self.output_strides)
        gradient = _empty(grad, self.task.geometry.shape, self.input_strides)
        kernel.run(self.dense(grad), gradient, indices, input, operands)
        return gradient


class OperandRoute(BackwardRoute):
    def __init__(self, task: Task[Any]) -> None:
        super().__init__(task)
        self.direction = f"{task.operand} gradient"
        self._layout = task.geometry.op.operand_gradient(task.geometry, task.operand)

    def launch(self, kernel: Kernel, grad: Tensor, input: Any, indices: object, operands: Operands) -> Tensor:
        _require_memory(grad, input, *operands)
        gradient = _empty(grad, *self._layout)
        source = None if self.task.operand == "bias" else self._readable(input, kernel)
        kernel.run(self.dense(grad), gradient, None, source, operands)
        return gradient


class JointRoute(BackwardRoute):
    """Gives the gradients of the input, the weight and the bias. The last two follow the operands."""

    def launch(self, kernel: Kernel, grad: Tensor, input: Any, indices: object, operands: Operands) -> Any:
        _require_memory(grad, input, *operands)
        geometry = self.task.geometry
        first = _empty(grad, geometry.shape, self.input_strides)
        others = [_empty(grad, *geometry.op.operand_gradient(geometry, x)) for x in geometry.op.operands[:2]]
        kernel.run(self.dense(grad), first, None, self._readable(input, kernel), (*operands, *others))
        return first, *others, *[None] * (len(operands) - 2)


class ForwardRoute(Route):
    direction = "forward"
    is_remembered = False  # whether `declined` has had its one try at a call of this route

    def __init__(self, task: Task[Any], training: bool) -> None:
        super().__init__(task)
        geometry = task.geometry
        self.training, self.output_shape = training, geometry.output_shape
        # Where stock answers in another layout than the input's, the kernel's result is copied into it.
        self.final_strides = None
        if same_layout(self.output_shape, self.output_strides, geometry.output_strides):
            self.output_strides = geometry.output_strides
        else:
            self.final_strides = geometry.output_strides
        self._is_dense = geometry.is_dense
        self._index_dtype = torch.int64 if task.indices is Indices.STOCK else torch.int32
        self.no_gain = "" if _is_empty(task) else RULES[geometry.op.family].no_gain(task, training)
        self._backward: dict[tuple[int, Sizes], BackwardRoute] = {}

    def launch(self, kernel: Kernel, input: Tensor, operands: Operands, output: Tensor | None) -> Any:
        if operands or output is not None or input.data_ptr() <= input.storage_offset() * self._element_bytes:
            _require_memory(input, output, *operands)
        run, writes_indices, strided = kernel
        source = input if self._is_dense or strided else _in_layout(input, self.input_strides)
        empty = empty_on_cpu if input.is_cpu else partial(_empty_beside, input)
        if output is None:
            output = empty(self.output_shape, self.output_strides, self.task.dtype)
        indices = empty(self.output_shape, self.output_strides, self._index_dtype) if writes_indices else None
        run(source, output, indices, input, operands)
        if self.final_strides:
            output = _in_layout(output, self.final_strides)
            indices = None if indices is None else _in_layout(indices, self.final_strides)
        return output if indices is None else (output, indices)

    def backward(self, grad: Any, indices: Tensor | None) -> BackwardRoute:
        """The route of the backward pass, given the indices that the forward pass left."""
        geometry = self.task.geometry
        size = 0 if indices is None else indices.element_size()
        strides = grad.stride() if geometry.op.follows_gradient else ()
        if (route := self._backward.get((size, strides))) is None:
            task = Task(geometry.op.with_gradient(geometry, strides), self.task.dtype, True, Indices(size))
            route = self._backward[size, strides] = (
                JointRoute if geometry.op.joins_gradients else BackwardRoute
            )(task)
        return route


class QuantizedRoute(ForwardRoute):
    """The kernel works on the stored integers, and the output takes the input's scale and zero point."""

    def launch(self, kernel: Kernel, input: Tensor, operands: Operands, output: Tensor | None) -> Any:
        if input.qscheme() != torch.per_tensor_affine:
            raise Declined("the tensor has more than one scale: quantize it per tensor")
        if torch.backends.quantized.engine == "qnnpack":
            raise Declined("QNNPACK is the quantized engine, and has layouts of its own: choose another")
        output = empty_quantized(input, self.output_shape, self.task.channels_last)
        return super().launch(kernel, input, operands, output)


def _is_empty(task: Task[Any]) -> bool:
    return 0 in task.geometry.shape or 0 in task.geometry.output_shape


def _require_memory(*tensors: Tensor | None) -> None:
    """FSDP frees the storage under its tensors. The address of a view is then its offset alone."""
    for tensor in tensors:
        if tensor is not None and tensor.data_ptr() <= tensor.storage_offset() * tensor.element_size():
            raise Declined("the tensor's memory is not allocated")


def _empty(like: Tensor, shape: Sizes, strides: Sizes) -> Tensor:
    return empty_on_cpu(shape, strides, like.dtype) if like.is_cpu else like.new_empty_strided(shape, strides)


def _empty_beside(tensor: Tensor, shape: Sizes, strides: Sizes, dtype: torch.dtype) -> Tensor:
    return tensor.new_empty_strided(shape, strides, dtype=dtype)


def _in_layout(tensor: Tensor, strides: Sizes) -> Tensor:
    if same_layout(tensor.shape, tensor.stride(), strides):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor.detach())
