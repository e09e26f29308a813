"""The work that depends only on shapes, done once and kept in a bounded cache."""

from contextlib import suppress
from marshal import dumps, loads
from typing import Any, NamedTuple

import torch

from dnnl_ops.engines import Declined, Indices, Kernel, Task, auto, onednn, simd
from dnnl_ops.problem import geometry
from dnnl_ops.problem.geometry import dense_strides, same_layout
from dnnl_ops.problem.ops import Op
from dnnl_ops.problem.windows import InvalidCall

CAPACITY = 2048
_INDEX_DTYPES = {Indices.OWN: torch.int32, Indices.STOCK: torch.int64}


class Route(NamedTuple):
    engine: str
    kernel: Kernel
    index_dtype: torch.dtype | None  # of the indices that the kernel writes


class Choice(NamedTuple):
    routes: tuple[Route, ...]  # to be tried in order
    reason: str  # why there are none


class Plan:
    """One task: the buffers that it needs, and the engines that can run it."""

    def __init__(self, task: Task, training: bool = False) -> None:
        checked, rank = task.geometry, task.geometry.op.rank
        self.task, self.training = task, training
        self.direction = "backward" if task.backward else "forward"
        shapes = checked.shape, checked.output_shape
        self.source_shape, self.target_shape = reversed(shapes) if task.backward else shapes
        self.source_strides = dense_strides(self.source_shape, rank, task.channels_last)
        self.target_strides = dense_strides(self.target_shape, rank, task.channels_last)
        # Where stock answers in another layout than the input's, the kernel's result is copied into it.
        self.final_strides = None
        if not task.backward:
            if same_layout(self.target_shape, self.target_strides, checked.output_strides):
                self.target_strides = checked.output_strides
            else:
                self.final_strides = checked.output_strides
        self.autocasts = checked.op.autocasts and task.dtype in (torch.bfloat16, torch.float16)
        empty = 0 in checked.shape or 0 in checked.output_shape
        self.tiny = not (task.backward or empty) and auto.is_tiny(task, training)
        self.choices = _Choices(task, empty, self.tiny)
        self._backward: dict[int, Plan] = {}

    def backward(self, indices: torch.Tensor | None) -> "Plan":
        """The plan of the backward pass, given the indices that the forward pass left."""
        size = 0 if indices is None else indices.element_size()
        if size not in self._backward:
            self._backward[size] = Plan(Task(self.task.geometry, self.task.dtype, True, Indices(size)))
        return self._backward[size]


class _Choices(dict[str, Choice]):
    """The choice under each engine setting, made when it is first asked for."""

    def __init__(self, task: Task, empty: bool, tiny: bool) -> None:
        self._task, self._empty, self._tiny = task, empty, tiny

    def __missing__(self, setting: str) -> Choice:
        return self.setdefault(setting, self._choose(setting))

    def _choose(self, setting: str) -> Choice:
        task = self._task
        if self._empty:
            return Choice((), "the tensor is empty")
        if setting == "auto" and self._tiny:
            return Choice((), "the tensor is so small that stock is as fast")
        routes, reason = [], ""
        for engine in (
            auto.engines(task) if setting == "auto" else [{"onednn": onednn, "simd": simd}[setting]]
        ):
            writes = not task.backward and (task.indices is Indices.STOCK or engine.WRITES_OWN_INDICES)
            try:
                index_dtype = _INDEX_DTYPES.get(task.indices) if writes else None
                routes.append(Route(engine.NAME, engine.prepare(task), index_dtype))
            except Declined as why:
                reason = str(why)
        return Choice(tuple(routes), reason)


_plans: dict[object, Plan] = {}


def known_plan(
    op: Op, input: torch.Tensor, args: tuple[Any, ...], indices: bool, training: bool
) -> Plan | None:
    """The plan of a call on any tensor, if one was made for its like and is quick to find."""
    try:
        # Unlike the arguments, marshal's bytes hash lists and tell 2 from 2.0, which stock refuses.
        return _plans[op, input.shape, input.stride(), input.dtype, indices, training, dumps(args, 2)]
    except (KeyError, ValueError, TypeError, RuntimeError):  # Not every tensor has plain sizes and strides.
        return None


def plan_for(op: Op, input: torch.Tensor, args: tuple[Any, ...], indices: bool, training: bool) -> Plan:
    """The forward plan of a call on a plain tensor, or InvalidCall.

    `indices` says that the caller wants them, and `training` that our own backward pass will follow.
    """
    if plan := known_plan(op, input, args, indices, training):
        return plan
    key = op, input.shape, input.stride(), input.dtype, indices, training, _spelling(args)
    if plan := _plans.get(key):
        return plan
    own = training and op.family.reduction == "max"
    kind = Indices.STOCK if indices else Indices.OWN if own else Indices.NONE
    checked = geometry.check(op, input.shape, input.stride(), args, indexed=bool(kind))
    if len(_plans) >= CAPACITY:
        clear()  # Rebuilding a plan costs less than keeping an order of use on every call.
    return _plans.setdefault(key, Plan(Task(checked, input.dtype, False, kind), training))


def _spelling(args: tuple[Any, ...]) -> bytes | str:
    """marshal refuses a torch.Size, and forgets a numpy value's type. Those go by their slower repr."""
    text = repr(args)
    with suppress(ValueError):
        if repr(loads(spelling := dumps(args, 2))) == text:
            return spelling
    return text


def backward_plan_for(
    op: Op, grad: torch.Tensor, input: torch.Tensor, args: tuple[Any, ...], indices: torch.Tensor | None
) -> Plan:
    """The plan of a backward call that does not come from our own forward pass, or InvalidCall."""
    forward = plan_for(op, input, args, indices is not None, False)
    for tensor, dtype in ((grad, input.dtype), (indices, torch.int64)):
        expected = forward.target_shape, dtype, input.device
        if tensor is not None and (tensor.shape, tensor.dtype, tensor.device) != expected:
            raise InvalidCall("the gradient or the indices do not match the output")
    return forward.backward(indices)


def clear() -> None:
    _plans.clear()
