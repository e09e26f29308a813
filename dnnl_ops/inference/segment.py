"""Runs a stretch of a graph: as a plan once that has matched it, and otherwise op by op."""

import logging
from collections.abc import Hashable, Sequence
from functools import lru_cache
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.inference.builder import Builder
from dnnl_ops.inference.plan import Plan
from dnnl_ops.inference.program import Program
from dnnl_ops.inference.values import Value, order_of, strides_in
from dnnl_ops.inference.weights import Weights
from dnnl_ops.native import Declined
from dnnl_ops.problem.geometry import Sizes
from dnnl_ops.routing import report
from dnnl_ops.routing.guard import to_stock
from dnnl_ops.routing.settings import current
from dnnl_ops.torch_private.eager import PLAIN_TYPES, is_intercepted, storage_obstacle
from dnnl_ops.torch_private.modules import version

CAPACITY = 128  # shapes
TOLERANCE = (
    1e-3  # of the largest element. Rounding in a deep network stays far below it, and a fault does not.
)
_ALWAYS_COMPARED = 4  # shapes
_DULL_COMPARISONS = 3  # on constant input, as in a warm-up with zeros, before a plan is believed
_LEAST_GAIN = 0.4  # the share of PyTorch's time that a plan can be expected to save
_NEW_SHAPE = "the shapes keep changing, and planning for this one would cost more than it saves"
_log = logging.getLogger("dnnl_ops.optimize")


class _Plans:
    """All that holds only for one state of the weights."""

    def __init__(self, versions: list[int]) -> None:
        self.versions = versions
        self.weights: Weights | None = None
        self.by_shape: dict[Hashable, Plan | str] = {}  # or why there is none
        # For each sequence of kernels that has matched, the layouts of PyTorch's results.
        self.orders: dict[Hashable, list[Sizes]] = {}
        self.is_used = False


class Segment:
    """Its nodes have no side effects and draw no random numbers, so they may run twice."""

    def __init__(self, program: Program, watched: list[Tensor]) -> None:
        self._program, self._watched = program, watched
        self._plans = _Plans(list(map(version, watched)))
        self._plans.is_used = True
        self._dull = 0
        self._fault = ""
        self._seconds_to_plan = self._seconds_an_element = float("inf")

    def run(self, *inputs: Any) -> list[Any]:
        try:
            return self._run_plan(inputs)
        except Declined as why:
            reason = str(why)
        except Exception as error:  # The graph is there to give the answer, or the right error.
            if current().strict:
                raise
            reason = f"a plan failed: {str(error).partition(chr(10))[0]}"
            _warn_once(reason)
        if report.open_reports:
            self._program.note(reason)
        return self._program.run(inputs, is_routed=True)

    def _run_plan(self, inputs: tuple[Any, ...]) -> list[Any]:
        if self._fault or current().engine == "onednn" or is_intercepted():
            raise Declined(self._fault or "another engine or a dispatch mode is chosen")
        key, addresses = [], []
        for input in inputs:
            if isinstance(input, Tensor):
                addresses.append(_address(input))
                input = input.shape, input.stride()
            key.append(input)
        plans = self._plans
        if (versions := list(map(version, self._watched))) != plans.versions:
            keeps_changing, plans = not plans.is_used, _Plans(versions)
            self._plans = plans
            if keeps_changing:
                raise Declined("the weights change on every call")
        else:
            plans.is_used = True
        plan = plans.by_shape.get(shapes := tuple(key))
        if isinstance(plan, Plan) and plan.is_checked:
            return plan.run(addresses)
        if isinstance(plan, str) and plan is not _NEW_SHAPE:
            raise Declined(plan)
        return self._start(plans, shapes, inputs, addresses, is_new=plan is None)

    def _start(
        self, plans: _Plans, key: Hashable, inputs: tuple[Any, ...], addresses: list[int], is_new: bool
    ) -> list[Any]:
        """Plan for a shape. While shapes keep changing, comparing on each would cost all the gain."""
        is_passing = is_new and len(plans.by_shape) >= _ALWAYS_COMPARED
        if len(plans.by_shape) >= CAPACITY:
            plans.by_shape = dict(list(plans.by_shape.items())[CAPACITY // 4 :])
        elements = sum(input.numel() for input in inputs if isinstance(input, Tensor))
        try:
            if is_passing and self._seconds_to_plan > _LEAST_GAIN * self._seconds_an_element * elements:
                raise Declined(_NEW_SHAPE)
            start = perf_counter()
            plans.weights = plans.weights or Weights(self._program.roots)
            builder, results = self._program.lower(plans.weights, inputs)
            self._seconds_to_plan = min(self._seconds_to_plan, 1.5 * (perf_counter() - start))
        except Declined as why:
            plans.by_shape[key] = why.args[0]
            raise
        kind = _kind(builder, inputs)
        if is_passing and kind in plans.orders:
            pairs = zip(plans.orders[kind], results, strict=True)
            strides = [strides_in(order, x.shape) if isinstance(x, Value) else () for order, x in pairs]
            plan = plans.by_shape[key] = Plan(builder, len(addresses), results, strides)
            return plan.run(addresses)

        start = perf_counter()
        try:
            expected = to_stock(self._program.run, (inputs,))
        except Exception:
            raise Declined("the call is invalid") from None
        self._seconds_an_element = min(self._seconds_an_element, (perf_counter() - start) / max(elements, 1))
        strides = [x.stride() if isinstance(x, Tensor) else () for x in expected]
        if not all(_is_dense(x) for x in expected if isinstance(x, Tensor)):
            plans.by_shape[key] = "PyTorch's result has gaps"
            return expected
        if [getattr(x, "shape", x) for x in results] != [getattr(x, "shape", x) for x in expected]:
            return self._drop("has other shapes than", expected)
        plan = plans.by_shape[key] = Plan(builder, len(addresses), results, strides)
        actual = plan.run(addresses)
        if not all(_matches(*pair) for pair in zip(actual, expected, strict=True)):
            if not all(x.isfinite().all() for x in expected if isinstance(x, Tensor)):
                return expected  # Whether a sum overflows depends on its order.
            return self._drop("differs from", expected)
        self._dull += (is_dull := _is_dull(inputs, expected))
        if not is_dull or self._dull > _DULL_COMPARISONS:
            plan.is_checked = True
            orders = list(map(order_of, strides))
            if strides == [strides_in(*pair) for pair in zip(orders, map(_shape, expected), strict=True)]:
                plans.orders = dict(list(plans.orders.items())[-CAPACITY:]) | {kind: orders}
        return actual

    def _drop(self, how: str, expected: list[Any]) -> list[Any]:
        self._fault = f"its plan's result {how} PyTorch's"
        self._plans = _Plans([])
        if current().strict:
            raise RuntimeError(self._fault)
        _log.warning("%s stays on PyTorch's kernels: %s", self._program, self._fault)
        return expected


def _address(tensor: Tensor) -> int:
    if type(tensor) not in PLAIN_TYPES:
        raise Declined(f"the tensor is a {type(tensor).__name__}")
    if reason := storage_obstacle(tensor):
        raise Declined(reason)
    if tensor.dtype is not torch.float32 or (tensor.requires_grad and torch.is_grad_enabled()):
        raise Declined("the tensor is not as it was captured")
    if (address := tensor.data_ptr()) <= tensor.storage_offset() * 4:
        raise Declined("the tensor is empty, or its memory is not allocated")
    return address


def _shape(value: Any) -> Sizes:
    return tuple(value.shape) if isinstance(value, Tensor) else ()


def _kind(builder: Builder, inputs: Sequence[Any]) -> Hashable:
    """The kernels of a plan, and what PyTorch's choice of layouts depends on."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    # For volumes in another layout, PyTorch's choice depends on the very sizes.
    sizes = [x.shape for x in tensors if x.ndim > 4 and not x.is_contiguous()]
    layouts = [(order_of(x.stride()), x.is_contiguous(), 0 in x.stride(), x.shape.count(1)) for x in tensors]
    return *[(step.entry, step.target.shape.count(1)) for step in builder.steps], *layouts, *sizes


def _is_dense(tensor: Tensor) -> bool:
    return tensor.permute(order_of(tensor.stride())).is_contiguous()


def _is_dull(inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    """Whether a comparison on these tensors proves little."""
    varies = any(x.amin() < x.amax() for x in inputs if isinstance(x, Tensor))
    return not varies or any(x.isnan().all() for x in outputs if isinstance(x, Tensor))


def _matches(actual: Any, expected: Any) -> bool:
    if not isinstance(expected, Tensor):
        return True
    scale = float(expected.nan_to_num(0, 0, 0).abs_().amax())
    return torch.allclose(actual, expected, rtol=0, atol=TOLERANCE * scale + 1e-30, equal_nan=True)


@lru_cache(256)
def _warn_once(cause: str) -> None:
    _log.warning("%s; falling back to PyTorch's kernels", cause)
