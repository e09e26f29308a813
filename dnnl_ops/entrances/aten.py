"""The aten entrance: our kernels in the place of torch's, for patch(level="aten") and the dpcpp device."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.entrances import autograd
from dnnl_ops.entrances.override import Kernel, Override, lock
from dnnl_ops.problem.arguments import InvalidCall
from dnnl_ops.problem.op import Args, Op, Operands
from dnnl_ops.problem.ops import OPS
from dnnl_ops.routing import execute
from dnnl_ops.routing.cache import backward_route_for, route_for
from dnnl_ops.routing.execute import Stock
from dnnl_ops.routing.guard import this_call
from dnnl_ops.torch_private.eager import is_intercepted, storage_obstacle, unobserved
from dnnl_ops.torch_private.library import redispatch_to_backend

on_cpu: set[Op] = set()
_on_device: set[Op] = set()
_OVERRIDDEN = {"CPU": on_cpu, "PrivateUse1": _on_device}
# A composite op must get no kernel at a device's own key: autograd would lose the composite, and export and
# compile would stop decomposing it. This key is the last one that a call passes before the device's.
_INFERENCE = "BackendSelect"


def require_readable(first: Tensor, operands: Operands) -> None:
    for tensor in operands:
        if tensor is not None and (storage_obstacle(tensor) or tensor.is_cpu is not first.is_cpu):
            raise InvalidCall(storage_obstacle(tensor) or "the tensors are on different devices")


def forward(op: Op, input: Tensor, operands: Operands, args: Args, indexed: bool, stock: Stock) -> Any:
    """Route a forward call that arrives below autograd."""
    try:
        if reason := storage_obstacle(input):
            raise InvalidCall(reason)
        require_readable(input, operands)
        route = route_for(op, input, operands, args, indexed, False)
    except InvalidCall as error:
        reason = str(error)
    else:
        return execute.forward(route, input, operands, stock)
    return execute.refuse(op, "forward", input, reason, stock)


def backward(
    op: Op,
    grad: Tensor,
    input: Tensor,
    args: Args,
    indices: Tensor | None,
    stock: Stock,
    operands: Operands = (),
) -> Tensor:
    """Route a backward call that arrives below autograd."""
    try:
        if reason := storage_obstacle(grad) or storage_obstacle(input if indices is None else indices):
            raise InvalidCall(reason)
        require_readable(grad, operands)
        route = backward_route_for(op, grad, input, args, indices, operands)
    except InvalidCall as error:
        reason = str(error)
    else:
        return execute.backward(route, grad, input, indices, operands, stock)
    return execute.refuse(op, "backward", input, reason, stock)


def _forward_kernel(op: Op, override: Override) -> Kernel:
    def kernel(*call: Any) -> Any:  # the dispatch keys, then aten's arguments
        if this_call.routed or not override.on:
            return override.beneath(*call)
        with unobserved():
            return forward(op, call[1], *op.from_aten(call[2:]), op.has_indices, (override.beneath, call))

    return kernel


def _backward_kernel(op: Op, override: Override) -> Kernel:
    def kernel(*call: Any) -> Any:
        if this_call.routed or not override.on:
            return override.beneath(*call)
        with unobserved():
            return backward(op, call[1], *op.from_aten_backward(call[1], call[2:]), (override.beneath, call))

    return kernel


def _gradients_kernel(op: Op, override: Override) -> Kernel:
    def kernel(*call: Any) -> Any:  # the keys, the gradient, the forward op's arguments, and which are wanted
        grad, input, (operands, args) = call[1], call[2], op.from_aten(call[3:-1])
        if override.on and not this_call.routed:
            with unobserved(), suppress(InvalidCall):
                require_readable(grad, (grad, input, *operands))
                route = backward_route_for(op, grad, input, args, None, operands)
                if execute.choose(route).kernels:  # Stock gives the operands' gradients whatever is wanted.
                    return tuple(autograd.gradients(route, grad, input, operands, (call[-1][0], True)))
        return override.beneath(*call)

    return kernel


def _composite_kernel(op: Op, onward: Kernel | None, override: Override) -> Kernel:
    """For a composite op, which would find indices that nobody needs, or reach none of our kernels.

    A call that needs a gradient goes on to the composite, so that autograd records it as ever.
    """
    beneath = onward or override.beneath

    def kernel(*call: Any) -> Any:
        input = call[1]
        if not (this_call.routed or is_intercepted() or storage_obstacle(input)):
            with unobserved():
                covered = op in (on_cpu if input.is_cpu else _on_device)
                if covered and not (input.requires_grad and torch.is_grad_enabled()):
                    return forward(op, input, (), call[2:], False, (beneath, call))
        return beneath(*call)

    return kernel


@cache
def _overrides(op: Op, key: str) -> list[Override]:
    forward, backward, composite, gradients = op.aten
    if key == _INFERENCE:  # Inference mode passes over autograd's keys. Every device's calls come by here.
        if not composite:
            return []
        onward = partial(redispatch_to_backend, getattr(torch.ops.aten, composite).default)
        return [Override(composite, key, partial(_composite_kernel, op, onward))]
    kernels = (
        (forward, key, partial(_forward_kernel, op)),
        (backward, key, partial(_backward_kernel, op)),
        (gradients, key, partial(_gradients_kernel, op)),
        (composite, f"Autograd{key}", partial(_composite_kernel, op, None)),
    )
    return [Override(*kernel) for kernel in kernels if kernel[0]]


def cover(key: str, families: Collection[str]) -> None:
    """Have our kernels of just these families at a dispatch key, "CPU" or "PrivateUse1"."""
    with lock:
        for op in OPS.values():
            on = op.family in families and any(op.aten)
            (_OVERRIDDEN[key].add if on else _OVERRIDDEN[key].discard)(op)
            for override in _overrides(op, key):
                override.set(on)
            for override in _overrides(op, _INFERENCE):
                override.set(op in on_cpu or op in _on_device)


def install(key: str) -> None:
    cover(key, {op.family for op in OPS.values()})
