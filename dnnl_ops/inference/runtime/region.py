"""Runs a region of a graph: as a plan once that has matched PyTorch, and otherwise op by op."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.inference.ir import Graph
from dnnl_ops.inference.runtime import check, growth
from dnnl_ops.inference.runtime.accuracy import Accuracy
from dnnl_ops.inference.runtime.interpreter import Interpreter
from dnnl_ops.inference.runtime.lowering import Layout, layout_of, lower
from dnnl_ops.inference.runtime.packing import PackedWeights
from dnnl_ops.inference.runtime.plan import Binding, Plan
from dnnl_ops.inference.runtime.values import Order, order_of, strides_in
from dnnl_ops.native import Declined, threads
from dnnl_ops.problem.geometry import same_layout
from dnnl_ops.routing.guard import to_stock
from dnnl_ops.routing.settings import current
from dnnl_ops.torch_private.aten import SCOPE
from dnnl_ops.torch_private.eager import PLAIN_TYPES, is_intercepted, storage_obstacle

CAPACITY = 32  # of shapes, and of layouts
_log = logging.getLogger("dnnl_ops.optimize")


class PlanError(RuntimeError):
    """What `options(strict=True)` raises in place of a fallback."""


@dataclass
class _Variant:
    """What is known about one combination of input layouts. It outlasts a change of the weights."""

    layouts: Sequence[Layout]
    orders: list[Order | None] = field(default_factory=list)  # of PyTorch's results
    is_verified: bool = False
    matches_constants: bool | None = None  # whether it agreed with PyTorch on constant input
    doubts: int = 0  # calls since a comparison first proved nothing


@dataclass
class _Plans:
    """All that holds for only one state of the weights."""

    by_variant: dict[Hashable, Plan | str] = field(default_factory=dict)  # or why there is none
    by_shape: dict[Hashable, tuple[Plan, Binding]] = field(default_factory=dict)  # the verified ones


class Region:
    """Its ops have no side effects and draw no random numbers, so they may run twice."""

    def __init__(self, graph: Graph, symbols: list[str], reference: Interpreter, orders: list[Order]) -> None:
        """`reference` takes the graph's inputs, and then the symbols' values.

        `orders` are the traced ones.
        """
        self._graph, self._symbols, self._reference, self._orders = graph, symbols, reference, orders
        self._weights, self._plans, self._changes = PackedWeights(), _Plans(), 0
        self._variants: dict[Hashable, _Variant] = {}
        self._fault, self._accuracy = "", Accuracy(graph)
        appended = {at: node for at, node in enumerate(graph.outputs) if node.op == "append"}
        self._appends = [(at, graph.inputs.index(node.inputs[0])) for at, node in appended.items()]
        self._lengths = self._function([node.shape[-2] for node in appended.values()])
        # PyTorch's layouts depend on which sides of an image are 1.
        layers = [node for node in graph.nodes() if node.op in ("convolution", "block", "resize")]
        sides = [size for node in layers for size in (*node.shape[1:], *node.inputs[0].shape[1:])]
        self._sides = self._function(list({size: None for size in sides if type(size) is not int}))

    def _function(self, sizes: list[Any]) -> Callable[..., list[int]]:
        return eval(f"lambda {', '.join(self._symbols)}: {sizes}", dict(SCOPE))

    def run(self, *inputs: Any) -> list[Tensor]:
        try:
            return self._run_plan(inputs)
        except Declined as why:
            reason = str(why)
        except Exception as error:  # The graph is there to give the answer, or the right error.
            reason = f"a plan failed: {str(error).partition(chr(10))[0]}"
            if current().strict:
                raise PlanError(reason) from error
            _warn_once(reason)
        return self._reference.run_routed(inputs, reason)

    def _run_plan(self, inputs: tuple[Any, ...]) -> list[Tensor]:
        if self._fault or current().engine == "onednn" or is_intercepted():
            raise Declined(self._fault or "another engine or a dispatch mode is chosen")
        is_stale, has_new_values = self._weights.changes()
        self._changes = self._changes + 1 if has_new_values else 0
        if is_stale:
            self._plans = _Plans()
            if has_new_values and self._accuracy.is_lossy:
                self._variants = {}
        if self._changes > 1:
            raise Declined("the weights change on every call")
        plans, count = self._plans, len(self._graph.inputs)
        tensors, symbols = list(inputs[:count]), inputs[count:]
        addresses, shapes = list(map(_address, tensors)), [tensor.shape for tensor in tensors]
        if self._appends:
            for (_, index), length in zip(self._appends, self._lengths(*symbols), strict=True):
                tensors[index] = growth.extended(tensors[index], length)
                addresses[index] = tensors[index].data_ptr()
        key = threads(), symbols, *zip(shapes, map(Tensor.stride, tensors), strict=True)

        def execute(plan: Plan, binding: Binding) -> list[Tensor]:
            outputs = plan.run(binding, addresses)
            for at, index in self._appends:
                outputs.insert(at, tensors[index])
            return outputs

        known = plans.by_shape.get(key)
        return execute(*known) if known else self._run_new_shape(plans, key, inputs, execute)

    def _run_new_shape(
        self,
        plans: _Plans,
        key: Any,
        inputs: tuple[Any, ...],
        execute: Callable[[Plan, Binding], list[Tensor]],
    ) -> list[Tensor]:
        team, symbols, *geometry = key
        pairs = zip(self._graph.inputs, geometry, strict=True)
        layouts = [layout_of(*sizes, bool(node["is_cache"])) for node, sizes in pairs]
        name = *layouts, *[side == 1 for side in self._sides(*symbols)]
        variant = self._variants.get(name) or _remember(self._variants, name, _Variant(layouts))

        def bind() -> tuple[Plan, Binding]:
            plan = plans.by_variant.get(name) or _remember(plans.by_variant, name, self._lower(variant))
            if isinstance(plan, str):
                raise Declined(plan)
            return plan, plan.bind(team, *symbols, *chain.from_iterable(chain.from_iterable(geometry)))

        if variant.is_verified:
            return execute(*_remember(plans.by_shape, key, bind()))
        is_informative = check.is_informative(inputs[: len(layouts)])
        if not is_informative and variant.matches_constants:
            return execute(*bind())
        if not is_informative and variant.matches_constants is False:
            raise Declined("on constant input, rounding decides its result")
        if variant.doubts & (variant.doubts - 1):  # It tries again ever more rarely.
            variant.doubts += 1
            raise Declined("rounding decides its result")
        if variant.orders:
            bind()
        expected = self._expect(inputs)
        if self._accuracy.judge(is_informative):
            self._plans = plans = _Plans()
        variant.orders = variant.orders or self._orders_of(expected)
        plan, binding = bind()
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("kernels:\n%s", "\n".join(f"{x[0]} {x[2]}: {x[5]}" for x in plan.describe(binding)))
        actual = execute(plan, binding)
        if check.agree(actual, expected, self._accuracy.tolerance):
            variant.is_verified = is_informative and not any(x.isnan().all() for x in expected)
            variant.matches_constants = True
            return actual
        if not is_informative:
            variant.matches_constants = False
        elif check.is_unstable(self._expect, inputs, expected, self._accuracy.tolerance):
            variant.doubts += 1
        elif self._accuracy.retreat():
            self._plans = _Plans()
            return self._run_new_shape(self._plans, key, inputs, execute)
        else:
            self._drop()
        return expected

    def _expect(self, inputs: Sequence[Any]) -> list[Tensor]:
        try:
            return to_stock(self._reference.run, (inputs, self._accuracy.observer()))
        except Exception:
            raise Declined("the call is invalid") from None

    def _orders_of(self, expected: list[Tensor]) -> list[Order | None]:
        """Sizes of 1 leave the order open, so the traced one is taken where it fits."""
        orders: list[Order | None] = []
        for tensor, traced, node in zip(expected, self._orders, self._graph.outputs, strict=True):
            shape, strides = tuple(tensor.shape), tensor.stride()
            fitting = [
                x for x in (traced, order_of(strides)) if same_layout(shape, strides, strides_in(x, shape))
            ]
            if not fitting:
                self._fault = "PyTorch's result has gaps"
                raise Declined(self._fault)
            orders.append(None if node.op == "append" else fitting[0])
        return orders

    def _lower(self, variant: _Variant) -> Plan | str:
        try:
            return lower(self._graph, self._symbols, variant.layouts, variant.orders, self._weights)
        except Declined as why:
            return str(why)

    def _drop(self) -> None:
        self._fault, self._plans, self._weights = (
            "its plan's result differs from PyTorch's",
            _Plans(),
            PackedWeights(),
        )
        if current().strict:
            raise RuntimeError(self._fault)
        _log.warning("%s stays on PyTorch's kernels: %s", self._reference, self._fault)


def _remember(cache: dict[Any, Any], key: Hashable, value: Any) -> Any:
    if len(cache) >= CAPACITY:
        cache.pop(next(iter(cache.copy())), None)
    cache[key] = value
    return value


def _address(tensor: Tensor) -> int:
    if type(tensor) not in PLAIN_TYPES:
        raise Declined(f"the tensor is a {type(tensor).__name__}")
    if reason := storage_obstacle(tensor):
        raise Declined(reason)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Declined("the tensor needs a gradient")
    if (address := tensor.data_ptr()) <= tensor.storage_offset() * tensor.itemsize:
        raise Declined("the tensor is empty, or its memory is not allocated")
    return address


@lru_cache(256)
def _warn_once(cause: str) -> None:
    _log.warning("%s; falling back to PyTorch's kernels", cause)
