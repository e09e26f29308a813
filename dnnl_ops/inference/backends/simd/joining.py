"""Results that are put together from parts: concatenation, padding and lookups."""

from typing import Any

from dnnl_ops.inference.ir import Node, resized
from dnnl_ops.inference.runtime.builder import Builder, in_full_rank
from dnnl_ops.inference.runtime.values import VIRTUAL, Value, innermost, merged
from dnnl_ops.inference.sizes import Size
from dnnl_ops.native import elementwise as native


def _cat(builder: Builder, node: Node) -> Value:
    parts, dim = [builder.values[input] for input in node.inputs], node["dim"]
    builder.require(sum(part.shape[dim] for part in parts), "==", node.shape[dim])

    def misplaced(whole: Value) -> list[tuple[Value, Value]]:
        found = []
        start: Size = 0
        for input, part in zip(node.inputs, parts, strict=True):
            place = whole.narrow(dim, start, part.shape[dim])
            start += part.shape[dim]
            is_there = part.buffer is place.buffer and part.offset == place.offset
            if not (is_there and (input["part"] or part.has_strides(place.strides))):
                found.append((part, place))
        return found

    whole = parts[0]._replace(shape=node.shape)
    if node["part"] or whole.buffer.place == VIRTUAL or misplaced(whole):
        largest = max(parts, key=lambda part: len(part.unexpanded().shape) - part.unexpanded().shape.count(1))
        whole = builder.result(innermost(dim, node.rank) if node["part"] else largest.order)
        for part, place in misplaced(whole):
            builder.copy(part, place)
    return whole


def _append(builder: Builder, node: Node) -> Value:
    """The caller has made room behind the first input."""
    past, new = (builder.values[input] for input in node.inputs)
    dim = node.rank - 2
    builder.require(past.shape[dim] + new.shape[dim], "==", node.shape[dim])
    builder.copy(new, past.narrow(dim, past.shape[dim], new.shape[dim]))
    return builder.fitted(past._replace(shape=resized(past.shape, dim, node.shape[dim])), node.shape)


def _pad(builder: Builder, node: Node) -> Value:
    source = builder[node.inputs[0]]
    sides = [(dim, *pair) for dim, pair in enumerate(node["amounts"]) if pair != (0, 0)]
    # A convolution is likely to follow, which would need the channels innermost.
    whole = builder.result(innermost(1, node.rank) if node.rank > 3 and sides[0][0] > 1 else source.order)
    regions = [whole]
    for dim, before, after in sides:
        builder.require(before + source.shape[dim] + after, "==", node.shape[dim])
        regions.append(regions[-1].narrow(dim, before, source.shape[dim]))
    builder.copy(source, regions.pop())
    for dim, before, after in reversed(sides):  # Each fills out a larger region from the one inside it.
        region, size = regions.pop(), source.shape[dim]
        for at, count, is_before in ((0, before, True), (before + size, after, False)):
            if count != 0:
                builder.require(count, ">=", 0)
                filling = _filling(builder, node, region.narrow(dim, before, size), dim, count, is_before)
                builder.copy(filling, region.narrow(dim, at, count))
    return whole


def _filling(builder: Builder, node: Node, inside: Value, dim: int, count: Size, is_before: bool) -> Value:
    size, mode = inside.shape[dim], node["mode"]
    if mode == "constant":
        return builder[node.inputs[1]]
    if mode == "replicate":
        return inside.narrow(dim, 0 if is_before else size - 1, 1)
    builder.require(count + (mode == "reflect"), "<=", size)
    if mode == "circular":
        return inside.narrow(dim, size - count if is_before else 0, count)
    return inside.narrow(dim, count if is_before else size - 2, count, -1)


def _gather(builder: Builder, node: Node) -> Value:
    """The source's first dimensions are picked from, one for each index.

    The rest broadcast, as the indices do.
    """
    source, *indices = (builder[input] for input in node.inputs)
    picked = len(indices)
    rest = builder.fitted(
        source._replace(shape=source.shape[picked:], strides=source.strides[picked:]), node.shape
    )
    indices = [builder.fitted(index, node.shape) for index in indices]
    target = builder.result(range(node.rank))
    dims = merged(node.shape, target.strides, rest.strides, *(index.strides for index in indices))
    sizes, to, steps, *strides = in_full_rank(dims, 2 + picked)
    described: list[Any] = [
        (native.TYPES[index.dtype], strides[at], source.shape[at], source.strides[at])
        for at, index in enumerate(indices)
    ]
    problem = native.Gather(node.dtype.itemsize, node["wraps"], sizes, steps, to, *described)
    builder.add(native.GATHER, problem, rest, target, *indices, *[None] * (2 - picked))
    return target


LOWERINGS = {"cat": _cat, "append": _append, "pad": _pad, "gather": _gather}
