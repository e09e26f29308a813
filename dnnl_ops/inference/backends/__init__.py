"""What runs a node of the IR. The first backend that does not refuse a node gets it."""

from typing import Protocol

from dnnl_ops.inference.backends import onednn, simd
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.values import Value
from dnnl_ops.native import Declined


class Backend(Protocol):
    def refusal(self, node: Node) -> str:
        """Why it cannot run the node, or leaves it to a faster backend. Else ""."""

    def lower(self, builder: Builder, node: Node) -> Value:
        """Add the node's steps, and give its result. Scratch memory comes from `builder.temporary`."""


BACKENDS: dict[str, Backend] = {"onednn": onednn, "simd": simd}


def choose(node: Node) -> str:
    """A backend's name, or Declined with the last one's reason."""
    for name, backend in BACKENDS.items():
        if not (reason := backend.refusal(node)):
            return name
    raise Declined(reason)
