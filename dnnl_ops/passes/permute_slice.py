"""permute → slice becomes slice → permute, so that the permute handles fewer elements."""

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true as known

from dnnl_ops.passes.forms import as_permute, as_slice, permute_op, slice_op
from dnnl_ops.passes.nodes import copies, value
from dnnl_ops.passes.rewrite import Add, replace


def permute_slice(node: Node) -> bool:
    if not (cut := as_slice(node)) or not (permute := as_permute(cut.source)):
        return False
    # On dimension 0 the slice is free. Moved, its elements are handled twice: by it and by the permute.
    if cut.dim == 0 and not known(value(cut.source).numel() - 2 * value(node).numel() > 0):
        return False
    pattern = [cut.source, node]

    def build(add: Add) -> Node:
        # Where only one of the two copied, the last does now: that gives a contiguous result.
        moved = cut._replace(source=permute.source, dim=permute.dims[cut.dim])
        sliced = add(slice_op(all(map(copies, pattern))), *moved)
        return add(permute_op(any(map(copies, pattern))), sliced, permute.dims)

    return replace(pattern, build)
