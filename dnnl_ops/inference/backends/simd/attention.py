"""Attention, in one step that reads the terms of its mask where they lie."""

from typing import Any

from dnnl_ops.inference.backends.simd.matmul import live_rows
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.runtime.builder import Builder
from dnnl_ops.inference.runtime.values import Value
from dnnl_ops.native import attention as native
from dnnl_ops.native.elementwise import TYPES


def _attention(builder: Builder, node: Node) -> Value:
    batch, heads, queries, value_width = node.shape
    _, key_heads, keys, width = node.inputs[1].shape
    shapes = (
        (batch, heads, queries, width),
        (batch, key_heads, keys, width),
        (batch, key_heads, keys, value_width),
    )
    tensors = [
        builder.rows(builder.fitted(builder[x], shape)) for x, shape in zip(node.inputs, shapes, strict=True)
    ]

    def terms(nodes: Any, count: int) -> list[Value | None]:
        return [*(builder.fitted(builder[x], (batch, heads, queries, keys)) for x in nodes), *[None] * count][
            :count
        ]

    compared = [side for comparison in node["comparisons"] for side in comparison[:2]]
    offsets = [*(comparison[2] for comparison in node["comparisons"]), 0, 0]
    masks = [*terms(node["addends"], 2), *terms(node["conditions"], 2), *terms(compared, 4)]
    live = live_rows(builder, node["live"]), live_rows(builder, node["live_keys"])
    # The heads of a token lie together, as the next layer reads them.
    tensors.append(builder.result((0, 2, 1, 3)))
    strides: Any = [(0, 0, 0, 0) if term is None else term.strides for term in masks]
    options = [node[name] for name in ("causal", "fill", "fill_replaces", "empty_is_zero")]
    mask = strides[:6], offsets[0], strides[6:], offsets[1], options
    sizes = batch, heads, key_heads, queries, keys, width, value_width
    builder.add(
        native.ATTENTION,
        (
            sizes,
            [x.strides[:3] for x in tensors],
            node["scale"],
            mask,
            TYPES[tensors[1].dtype],
            bool(node["format"]),
        ),
        *tensors,
        *masks,
        *live,
        kernel=f"attention in {node['format'].label}" if node["format"] else "",
    )
    return tensors[3]


LOWERINGS = {"attention": _attention}
