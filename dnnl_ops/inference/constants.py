"""Finds what a graph computes from the model's own tensors alone, such as a normalised weight."""

from collections.abc import Container, Iterable
from operator import attrgetter

from torch import Tensor
from torch.fx import GraphModule, Node

from dnnl_ops.inference.graphs import is_tensor, name_of, obstacle
from dnnl_ops.torch_private.dynamo import was_written

_PURE = frozenset(
    """
    _weight_norm abs add chunk clamp clone contiguous detach div exp flatten flip float getitem mean mul neg
    norm permute pow reciprocal relu reshape reshape_as rsqrt sigmoid softmax softplus split sqrt square
    squeeze std sub sum t to transpose truediv unsqueeze var view view_as
    """.split()  # noqa: SIM905
)


def find_constants(module: GraphModule, owned: Container[int]) -> tuple[dict[Node, Tensor], set[Node]]:
    """The nodes of the tensors whose ids are `owned`, and those together with all that follows from them."""
    roots: dict[Node, Tensor] = {}
    constants: set[Node] = set()
    for node in module.graph.nodes:
        if not is_tensor(node) or obstacle(node):
            continue
        if node.op == "get_attr":
            if id(tensor := attrgetter(node.target)(module)) in owned and not was_written(node):
                roots[node] = tensor
                constants.add(node)
        elif node.all_input_nodes and constants.issuperset(node.all_input_nodes) and _is_pure(node):
            constants.update(() if was_written(node) else [node])
    return roots, constants


def _is_pure(node: Node) -> bool:
    name, home = name_of(node), getattr(node.target, "__module__", None) or "torch"
    if home.split(".")[0] not in ("torch", "_operator") or "out" in node.kwargs:
        return False
    return name in _PURE or (name == "batch_norm" and node.args[1:3] == (None, None))


def ancestors(nodes: Iterable[Node]) -> set[Node]:
    """These nodes, and all that they are computed from."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.all_input_nodes
    return found
