"""Give eager's memory format to the ops of our families for which torch's shape rules predict another.

This is done on Dynamo's graph, ahead of both of AOTAutograd's traces. Done in a decomposition, the two would
disagree about which outputs are views.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from dnnl_ops.torch_private.compile import memory_format_of

Rule = Callable[[Tensor, Tensor], Tensor]


def like_input(output: Tensor, input: Tensor) -> Tensor:
    return output.contiguous(memory_format=memory_format_of(input))


def contiguous_unless_differentiated(output: Tensor, input: Tensor) -> Tensor:
    return output if output.requires_grad or not input.is_cpu else output.contiguous()


RULES: dict[str, Rule] = {
    "max_pool1d": contiguous_unless_differentiated,
    "max_unpool2d": like_input,
    "reflection_pad3d": like_input,
    "replication_pad3d": like_input,
}
_PADS = {"reflect": "reflection_pad", "replicate": "replication_pad"}


def keep_eager_layouts(module: GraphModule) -> None:
    graph = module.graph
    for node in list(graph.nodes):
        if (rule := RULES.get(_kernel_name(node))) and _is_on_host(node.meta.get("example_value")):
            input = node.args[0] if node.args else node.kwargs.get("input", node.all_input_nodes[0])
            with graph.inserting_after(node):
                fixed = graph.call_function(rule, (node, input))
            node.replace_all_uses_with(fixed, lambda user: user is not fixed, propagate_meta=True)  # noqa: B023
    module.recompile()


def _is_on_host(value: object) -> bool:
    return isinstance(value, Tensor) and value.device.type in ("cpu", "dpcpp")


def _kernel_name(node: Node) -> str:
    """One name for `F.op`, `torch.op`, `aten.op` and `aten.op.default`."""
    home = getattr(node.target, "__module__", None) or ""
    if node.op != "call_function" or home.split(".")[0] != torch.__name__:
        return ""
    name = getattr(node.target, "__name__", "").split(".")[0]
    if name != "pad":
        return name
    given = dict(zip(("input", "pad", "mode"), node.args, strict=False)) | node.kwargs
    amounts = given.get("pad")
    rank = len(amounts) // 2 if isinstance(amounts, list | tuple) else 0
    return f"{_PADS.get(str(given.get('mode')))}{rank}d"
