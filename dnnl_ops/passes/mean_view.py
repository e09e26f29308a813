"""mean → views that only add or remove the reduced dimensions: one mean with the right `keepdim`."""

from torch.fx import Node

from dnnl_ops.passes.forms import as_mean
from dnnl_ops.passes.nodes import arguments, aten, is_traced_tensor, known_equal, value
from dnnl_ops.passes.rewrite import replace

_SQUEEZES = {
    getattr(op, overload)
    for op in (aten.squeeze, aten.squeeze_copy)
    for overload in ("default", "dim", "dims")
}
_RESHAPES = _SQUEEZES | {
    aten._unsafe_view.default,
    aten.flatten.using_ints,
    aten.reshape.default,
    aten.unflatten.int,
    aten.unsqueeze.default,
    aten.unsqueeze_copy.default,
    aten.view.default,
    aten.view_copy.default,
}


def mean_view(node: Node) -> bool:
    pattern = [node]
    while _only_reshapes(pattern[-1]):
        pattern.append(arguments(pattern[-1])[0])
    if len(pattern) == 1 or not (mean := as_mean(pattern[-1])):
        return False
    sizes = list(enumerate(value(mean.source).shape))
    kept = known_equal(value(node).shape, [1 if dim in mean.dims else size for dim, size in sizes])
    dropped = known_equal(value(node).shape, [size for dim, size in sizes if dim not in mean.dims])
    return (kept or dropped) and replace(
        pattern, lambda add: add(aten.mean.dim, mean.source, mean.dims, kept, **mean.options)
    )


def _only_reshapes(node: Node) -> bool:
    if node.target not in _RESHAPES or not is_traced_tensor(node):
        return False
    source, *dims = arguments(node)
    if node.target not in _SQUEEZES or not is_traced_tensor(source):
        return is_traced_tensor(source)
    # A squeeze drops a symbolic dimension whenever it turns out to be 1, which tracing does not show.
    shape = value(source).shape or [1]
    squeezed = range(len(shape)) if not dims else [dims[0]] if isinstance(dims[0], int) else dims[0]
    return all(isinstance(shape[dim], int) for dim in squeezed)
