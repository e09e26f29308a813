"""A traced forward: an fx graph with the weights and modules that it refers to."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import fx, nn

from dnnl_ops.compile.inference.proxy import update

_METADATA = ("device", "dim", "dtype", "ndim", "numel", "shape", "size")


class Graph(fx.Graph):
    """Objects enter as leading placeholders, which `function` binds: no attribute look-ups at run time."""

    def __init__(self) -> None:
        super().__init__()
        self.held: dict[fx.Node, Any] = {}
        self._holders: dict[int, fx.Node] = {}

    def hold(self, value: Any) -> fx.Node:
        if id(value) not in self._holders:
            with self.inserting_before(None):
                node = self.placeholder(f"held_{len(self.held)}")
            self._holders[id(value)], self.held[node] = node, value
        return self._holders[id(value)]

    def function(self) -> Callable[..., Any]:
        for node in self.held:
            if not node.users:
                self.erase_node(node)
        code = self.python_code("self")
        exec(code.src, code.globals)
        return partial(code.globals["forward"], None, *(self.held[n] for n in self.nodes if n in self.held))


def call_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """A module's call, with its hooks. A `__call__` of its own has been traced already."""
    return nn.Module.__call__(module, *args, **kwargs)


def op_name(node: fx.Node) -> str:
    """The name of the torch function, tensor method or operator that a node calls, without a last `_`."""
    if node.target is update:
        return str(node.args[2])
    if isinstance(node.target, str):
        name = node.target if node.op == "call_method" else ""
    else:
        home = getattr(node.target, "__module__", None)
        is_stock = home in ("torch", "torch.nn.functional", "torch._C._nn", "_operator", "builtins")
        name = node.target.__name__ if is_stock or str(home).startswith("dnnl_ops") else ""
    return "" if "out" in node.kwargs else name.removesuffix("_")


def reads_metadata(node: fx.Node) -> bool:
    """Whether a node asks for something that depends on neither a tensor's values nor its layout."""
    name = op_name(node)
    return (node.args[1] if name == "getattr" else name) in _METADATA


def is_in_place(node: fx.Node) -> bool:
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return node.target is update or name.endswith("_") or node.kwargs.get("inplace") is True


def read(node: fx.Node, **defaults: Any) -> list[Any]:
    """The arguments after the first, given their names and defaults in the order of the signature."""
    given = dict(zip(defaults, node.args[1:], strict=False)) | dict(node.kwargs)
    return [given.get(name, default) for name, default in defaults.items()]
