"""What happens to a graph between its reading and its lowering. Each pass changes it in place."""

import logging
from collections.abc import Callable
from functools import partial

from dnnl_ops.inference import backends
from dnnl_ops.inference.ir import Graph
from dnnl_ops.inference.passes.attention import fuse_attention, split_masks
from dnnl_ops.inference.passes.blocks import fuse_blocks
from dnnl_ops.inference.passes.concatenation import append_in_place, concatenate_in_place
from dnnl_ops.inference.passes.fusion import fuse
from dnnl_ops.inference.passes.idioms import recognize_idioms
from dnnl_ops.inference.passes.live_rows import skip_dead_rows
from dnnl_ops.inference.passes.narrowing import narrow_to_used_rows
from dnnl_ops.inference.passes.precision import choose_formats
from dnnl_ops.inference.passes.simplification import simplify
from dnnl_ops.inference.passes.widening import attend_to_narrow_caches, widen

_log = logging.getLogger("dnnl_ops.optimize")


def choose_backends(graph: Graph) -> None:
    for node in graph.nodes():
        node.backend = "" if node.op == "input" else backends.choose(node)


PASSES: list[Callable[[Graph], None]] = [
    widen,
    simplify,
    recognize_idioms,
    fuse_attention,
    split_masks,
    simplify,
    narrow_to_used_rows,
    skip_dead_rows,
    fuse,
    attend_to_narrow_caches,
    fuse_blocks,
    append_in_place,
    concatenate_in_place,
    choose_backends,
]


def run_passes(graph: Graph, precision: str) -> None:
    _show("as read", graph)
    passes: list[Callable[[Graph], None]] = [*PASSES, partial(choose_formats, precision=precision)]
    for each in passes:
        each(graph)
        graph.verify()
    _show("after the passes", graph)


def _show(title: str, graph: Graph) -> None:
    if _log.isEnabledFor(logging.DEBUG):
        _log.debug("%s:\n%s", title, str(graph))  # A handler may format it after it has changed.
