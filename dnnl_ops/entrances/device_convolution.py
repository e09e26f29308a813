"""Convolutions on the dpcpp device. fallback/convolution.cpp sends here those that may gain."""

from functools import cache
from typing import Any

import torch

from dnnl_ops.entrances import aten
from dnnl_ops.entrances.autograd import gradients
from dnnl_ops.problem.arguments import InvalidCall
from dnnl_ops.problem.convolution import from_convolution
from dnnl_ops.routing.cache import backward_route_for
from dnnl_ops.routing.guard import this_call
from dnnl_ops.torch_private.eager import uncompiled, unobserved


@uncompiled
def _forward(keys: Any, *call: Any) -> Any:
    """Takes the arguments of aten's `_convolution`."""
    stock = torch.ops.aten._convolution.default.redispatch
    if this_call.routed:
        return stock(keys, *call)
    with unobserved():
        op, args = from_convolution(call[1], call[3:])
        return aten.forward(op, call[0], call[1:3], args, False, (stock, (keys, *call)))


@uncompiled
def _backward(keys: Any, *call: Any) -> Any:
    """Takes the arguments of aten's `convolution_backward`."""
    grad, input, weight, *_, wanted = call
    if not this_call.routed:
        with unobserved():
            op, args = from_convolution(weight, call[4:])
            try:
                aten.require_readable(grad, (grad, input, weight))
                route = backward_route_for(op, grad, input, args, None, (weight, None))
            except InvalidCall:
                pass
            else:
                return tuple(gradients(route, grad, input, (weight, None), wanted))
    return torch.ops.aten.convolution_backward.default.redispatch(keys, *call)


@cache  # The kernels last as long as their library does.
def install() -> torch.library.Library:
    library = torch.library.Library("dpcpp", "IMPL", "PrivateUse1")
    library.impl("convolution", _forward, with_keyset=True)
    library.impl("convolution_backward", _backward, with_keyset=True)
    return library
