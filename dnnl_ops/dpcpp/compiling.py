"""Compile dpcpp graphs. Inductor does not know the device, so it is given the same graph for the CPU.

This happens below autograd, once mutation and aliasing are settled, where relabelling cannot disturb them.
Importing this module loads neither dynamo nor Inductor.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.node import map_aggregate

from dnnl_ops.dpcpp.relabel import as_cpu, as_dpcpp
from dnnl_ops.torch_private import compile as inductor
from dnnl_ops.torch_private.graphs import on_cpu


@cache
def install() -> None:
    """Make plain `torch.compile` work on dpcpp. Other graphs go to Inductor as before."""
    inductor.divert_default_backend(uses_dpcpp, partial(inductor.compile_graph, around=generate_for_cpu))


def uses_dpcpp(module: GraphModule) -> bool:
    found: list[Any] = []
    for node in module.graph.nodes:
        map_aggregate(node.meta.get("example_value", node.meta.get("val")), found.append)
    return any(map(_is_dpcpp, found))


def generate_for_cpu(
    generate: Callable[..., Any], module: GraphModule, inputs: list[Any], **facts: Any
) -> Any:
    results: Any = module.graph.output_node().args[0]
    moved_inputs = [index for index, value in enumerate(inputs) if _is_dpcpp(value)]
    moved_outputs = [
        index for index, node in enumerate(results) if _is_dpcpp(getattr(node, "meta", {}).get("val"))
    ]

    def to_cpu(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return (tuple if isinstance(value, tuple) else list)(map(to_cpu, value))
        if isinstance(value, dict):
            return {key: to_cpu(item) for key, item in value.items()}
        if not _is_dpcpp(value):
            return value
        return on_cpu(value, as_cpu) if isinstance(value, Tensor) else torch.device("cpu")

    _retarget(module, to_cpu)
    facts.pop("layout_opt", None)  # Freezing has decided that for the wrong device.
    compiled = generate(module, to_cpu(inputs), **facts)

    def run(arguments: list[Any]) -> list[Any]:
        for index in moved_inputs:
            arguments[index] = as_cpu(arguments[index])
        outputs = list(compiled(arguments))
        for index in moved_outputs:
            outputs[index] = as_dpcpp(outputs[index])
        return outputs

    return inductor.takes_a_list(run)


def _is_dpcpp(value: Any) -> bool:
    device = value.device if isinstance(value, Tensor) else value
    return isinstance(device, torch.device) and device.type == "dpcpp"


def _retarget(root: GraphModule, to_cpu: Callable[[Any], Any]) -> None:
    """Put the CPU in the place of dpcpp: in arguments, constants and traced values, in subgraphs too."""
    for module in root.modules():
        if not isinstance(module, GraphModule):
            continue
        for node in module.graph.nodes:
            node.args, node.kwargs = to_cpu((node.args, node.kwargs))
            for key in node.meta.keys() & {"val", "eager_input_vals"}:
                node.meta[key] = to_cpu(node.meta[key])
            if node.op == "get_attr" and _is_dpcpp(constant := getattr(module, node.target, None)):
                setattr(module, node.target, to_cpu(constant))
        module.recompile()
