"""Turn F.interpolate into `torch.ops.dnnl_ops.*`, where those beat Inductor.

This is done on Dynamo's graph, as torch takes interpolation apart before a decomposition table sees it.
"""

from contextlib import suppress
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule

from dnnl_ops.engines import stock
from dnnl_ops.engines.auto.resampling import beats_inductor
from dnnl_ops.problem import interpolation
from dnnl_ops.torch_private.compile import stands_for_a_plain_tensor

_STOCK = stock.FUNCTIONS["interpolate"]


def use_our_interpolation(module: GraphModule) -> None:
    convolved = False
    for node in module.graph.nodes:
        convolved |= "conv" in getattr(node.target, "__name__", "")
        if node.op == "call_function" and node.target == _STOCK:
            output = node.meta.get("example_value")
            if stands_for_a_plain_tensor(output) and output.device.type in ("cpu", "dpcpp"):
                node.target = interpolate
                node.update_kwarg("convolved", convolved)
    module.recompile()


def interpolate(*args: Any, convolved: bool, **kwargs: Any) -> torch.Tensor:
    """What the graph calls while it is traced. `convolved` says that a convolution comes before it."""
    request = interpolation.interpolate(*args, **kwargs)
    if request and isinstance(op := request[0], interpolation.Interpolate):
        _, input, _, arguments, _ = request
        training = input.requires_grad and torch.is_grad_enabled()
        with suppress(RuntimeError):  # A scale factor may be symbolic, and a size may depend on data.
            geometry = op.check(input, (), arguments, False)
            is_plain = input.is_floating_point() and forward_ad.unpack_dual(input).tangent is None
            if is_plain and beats_inductor(geometry, training, convolved):
                return getattr(torch.ops.dnnl_ops, op.name).default(input, *geometry.args)
    return _STOCK(*args, **kwargs)
