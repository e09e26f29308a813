"""Rewrites of ATen graphs that keep every output's values, strides and aliasing."""

from collections import Counter
from collections.abc import Callable

from torch.fx import Graph, GraphModule, Node

from dnnl_ops.passes.mean_view import mean_view
from dnnl_ops.passes.permute_chain import permute_chain
from dnnl_ops.passes.permute_mean import permute_mean
from dnnl_ops.passes.permute_slice import permute_slice
from dnnl_ops.passes.slice_cascade import slice_cascade
from dnnl_ops.versions import require_torch

__all__ = ["apply"]

# Each is offered a node, and says whether it rewrote a pattern that ends there.
PASSES: tuple[Callable[[Node], bool], ...] = (
    permute_mean,
    mean_view,
    slice_cascade,
    permute_slice,
    permute_chain,
)


def apply(graph_module: GraphModule) -> dict[str, int]:
    """Rewrite an ATen graph and its subgraphs in place, and return each pass's number of rewrites.

    The passes read sizes and strides from the nodes' `meta["val"]`, which `torch.export` and `make_fx`
    fill in. They leave a node without it alone.
    """
    require_torch("passes.apply")
    if not isinstance(graph_module, GraphModule):
        raise TypeError(
            "passes.apply needs a torch.fx.GraphModule, such as torch.export.export(model, args).module(), "
            f"not {type(graph_module).__name__}"
        )
    counts: Counter[str] = Counter()
    for module in graph_module.modules():
        if isinstance(module, GraphModule):
            counts.update(run_to_fixed_point(module.graph))
            module.recompile()
    return dict(counts)


def run_to_fixed_point(graph: Graph) -> dict[str, int]:
    counts = {rewrite.__name__: 0 for rewrite in PASSES}
    while True:
        before = dict(counts)
        for rewrite in PASSES:
            # From the outputs up, so that a pass meets the longest form of a pattern first.
            for node in reversed(graph.nodes):
                counts[rewrite.__name__] += rewrite(node)
        if counts == before:
            return counts
