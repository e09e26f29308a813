"""The work that depends only on shapes, done once and kept in a bounded cache."""

import marshal
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from dnnl_ops import geometry
from dnnl_ops.engines import Declined, Indices, Kernel, Task, auto, onednn, simd
from dnnl_ops.geometry import dense_strides, same_layout
from dnnl_ops.ops import Op
from dnnl_ops.windows import InvalidCall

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
        self.choices = _Choices(task, training)
        self._backward: dict[Indices, Plan] = {}

    def backward(self, indices: torch.Tensor | None) -> "Plan":
        """The plan of the backward pass, given the indices that the forward pass left."""
        kind = Indices.NONE if indices is None else Indices(indices.element_size())
        if kind not in self._backward:
            self._backward[kind] = Plan(Task(self.task.geometry, self.task.dtype, True, kind))
        return self._backward[kind]


class _Choices(dict[str, Choice]):
    """The choice under each engine setting, made when it is first asked for."""

    def __init__(self, task: Task, training: bool) -> None:
        self._task, self._training = task, training

    def __missing__(self, setting: str) -> Choice:
        return self.setdefault(setting, self._choose(setting))

    def _choose(self, setting: str) -> Choice:
        task = self._task
        if 0 in task.geometry.shape or 0 in task.geometry.output_shape:
            return Choice((), "the tensor is empty")
        if setting == "auto" and not task.backward and auto.is_tiny(task, self._training):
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


def plan_for(op: Op, input: torch.Tensor, args: Sequence[Any], indices: bool, training: bool) -> Plan:
    """The forward plan of a call on a plain tensor, or InvalidCall.

    `indices` says that the caller wants them, and `training` that our own backward pass will follow.
    """
    try:
        # Unlike the arguments themselves, these bytes hash lists and tell 2 from 2.0, which stock refuses.
        spelling = marshal.dumps(args, 2)
    except ValueError:
        spelling = b""
    call = op, input.shape, input.stride(), input.dtype, indices, training
    return _plans.get((call, spelling)) or _plans.get((call, repr(args))) or _make(call, args, spelling)


def _make(call: tuple[Any, ...], args: Sequence[Any], spelling: bytes) -> Plan:
    op, shape, strides, dtype, indices, training = call
    own = training and op.family.reduction == "max"
    kind = Indices.STOCK if indices else Indices.OWN if own else Indices.NONE
    plan = Plan(
        Task(geometry.check(op, shape, strides, args, indexed=bool(kind)), dtype, False, kind), training
    )
    if len(_plans) >= CAPACITY:
        clear()  # Rebuilding a plan costs less than keeping an order of use on every call.
    # marshal refuses a torch.Size, and forgets a numpy value's type. Those are known by their slower repr.
    faithful = spelling and repr(marshal.loads(spelling)) == repr(args)
    _plans[call, spelling if faithful else repr(args)] = plan
    return plan


def backward_plan_for(
    op: Op, grad: torch.Tensor, input: torch.Tensor, args: Sequence[Any], indices: torch.Tensor | None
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
