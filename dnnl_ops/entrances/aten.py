"""The aten entrance: our kernels in the place of torch's, for patch(level="aten") and the dpcpp device."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dnnl_ops.engines.stock import inside
from dnnl_ops.problem.ops import OPS, Op
from dnnl_ops.problem.windows import InvalidCall
from dnnl_ops.routing import execute
from dnnl_ops.routing.plans import backward_plan_for, plan_for
from dnnl_ops.torch_private.eager import is_intercepted, storage_obstacle, uncompiled, unobserved
from dnnl_ops.torch_private.library import redispatch_to_backend, withdraw

Kernel = Callable[..., Any]
_libraries: dict[str, torch.library.Library] = {}
# A composite op must get no kernel at a device's own key: autograd would lose the composite, and export and
# compile would stop decomposing it. This key is the last one that a call passes before the device's.
_INFERENCE = "BackendSelect"


def forward(
    op: Op, input: Tensor, args: tuple[Any, ...], indices: bool, stock: Kernel, *stock_args: Any
) -> Any:
    """Route a forward call that arrives below autograd."""
    try:
        if reason := storage_obstacle(input):
            raise InvalidCall(reason)
        plan = plan_for(op, input, args, indices, False)
    except InvalidCall as error:
        reason = str(error)
    else:
        return execute.run(plan, execute.choose(plan), stock, stock_args, input)
    return execute.refuse(op, "forward", input, reason, execute.quietly, (stock, stock_args))


def backward(
    op: Op,
    grad: Tensor,
    input: Tensor,
    args: tuple[Any, ...],
    indices: Tensor | None,
    stock: Kernel,
    *stock_args: Any,
) -> Tensor:
    """Route a backward call that arrives below autograd."""
    try:
        if reason := storage_obstacle(grad) or storage_obstacle(input if indices is None else indices):
            raise InvalidCall(reason)
        plan = backward_plan_for(op, grad, input, args, indices)
    except InvalidCall as error:
        reason = str(error)
    else:
        return execute.run(plan, execute.choose(plan), stock, stock_args, grad, indices, input)
    return execute.refuse(op, "backward", input, reason, execute.quietly, (stock, stock_args))


def _forward_kernel(op: Op, original: Kernel) -> Kernel:
    indices = op.family.reduction == "max"

    def kernel(keys: object, input: Tensor, *args: Any) -> Any:
        if inside.routing:
            return original(keys, input, *args)
        with unobserved():
            return forward(op, input, args, indices, original, keys, input, *args)

    return kernel


def _backward_kernel(op: Op, original: Kernel) -> Kernel:
    def kernel(keys: object, grad: Tensor, input: Tensor, *rest: Any) -> Any:
        if inside.routing:
            return original(keys, grad, input, *rest)
        args, indices = (rest[:-1], rest[-1]) if op.family.reduction == "max" else (rest, None)
        with unobserved():
            if op.family.adaptive:
                args = (tuple(grad.shape[-op.rank :]),)
            return backward(op, grad, input, args, indices, original, keys, grad, input, *rest)

    return kernel


def _shortcut_kernel(op: Op, original: Kernel) -> Kernel:
    """For a composite op, which would find indices that nobody needs, or reach no pooling kernel at all.

    A call that needs a gradient goes on to the composite, so that autograd records it as ever.
    """

    def kernel(keys: object, input: Tensor, *args: Any) -> Any:
        if not (inside.routing or is_intercepted() or storage_obstacle(input)):
            with unobserved():
                if not (input.requires_grad and torch.is_grad_enabled()):
                    return forward(op, input, args, False, original, keys, input, *args)
        return original(keys, input, *args)

    return kernel


def _inference_kernel(op: Op) -> Kernel:
    """The shortcut for inference mode, which passes over autograd's keys. Every device's calls come by."""
    onward = partial(redispatch_to_backend, getattr(torch.ops.aten, op.name).default)
    shortcut = _shortcut_kernel(op, onward)

    def kernel(keys: object, input: Tensor, *args: Any) -> Any:
        return (shortcut if covers(input) else onward)(keys, input, *args)

    return kernel


def _overrides(key: str) -> Iterator[tuple[str, str, Kernel]]:
    """Each op's name, a dispatch key, and our kernel for it."""

    def around(make: Callable[[Op, Kernel], Kernel], op: Op, name: str, at: str) -> tuple[str, str, Kernel]:
        return name, at, make(op, torch.library.get_kernel(f"aten::{name}", at).call_boxed)

    for op in OPS.values():
        if key == _INFERENCE:
            if op.shortcut:
                yield op.name, key, _inference_kernel(op)
            continue
        if op.rank == op.aten_rank:
            yield around(_forward_kernel, op, op.family.aten_forward.format(op.rank), key)
            yield around(_backward_kernel, op, op.family.aten_backward.format(op.rank), key)
        if op.shortcut:
            yield around(_shortcut_kernel, op, op.name, f"Autograd{key}")


def install(key: str) -> None:
    """Put our kernels at a dispatch key, "CPU" or "PrivateUse1". Those that stood there serve as stock."""
    for missing in {key, _INFERENCE} - _libraries.keys():
        kernels = list(_overrides(missing))
        library = _libraries[missing] = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, at, kernel in kernels:
                library.impl(name, uncompiled(kernel), at, with_keyset=True)


def remove(key: str) -> None:
    withdraw(_libraries.pop(key))
    if _libraries.keys() == {_INFERENCE}:
        withdraw(_libraries.pop(_INFERENCE))


def covers(input: object) -> bool:
    """Whether our aten kernels will see a call on this input."""
    if not _libraries or not isinstance(input, Tensor):
        return False
    with unobserved():
        return not storage_obstacle(input) and ("CPU" if input.is_cpu else "PrivateUse1") in _libraries
