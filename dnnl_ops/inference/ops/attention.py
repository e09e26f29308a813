"""scaled_dot_product_attention, and the fused ops behind torch's own transformer layers."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Node
from dnnl_ops.inference.ops.table import BODIES, number, reads, require
from dnnl_ops.inference.sizes import Shape, product

_UNMASKED = {"addends": (), "conditions": (), "comparisons": (), "causal": False}
_SOFTMAX = {"fill": -math.inf, "fill_replaces": False, "empty_is_zero": False}


def attention(query: Node, key: Node, value: Node, scale: float, **mask: Any) -> Node | None:
    """With any number of leading dimensions, if all three have the same. The step takes a batch and heads."""
    leading = query.shape[:-2]
    if query.rank < 3 or not (query.rank == key.rank == value.rank) or key.shape[-3] != value.shape[-3]:
        return None
    if query.rank > 4 and not key.shape[:-3] == value.shape[:-3] == leading[:-1]:
        return None

    def folded(node: Node) -> Node:
        shape: Shape = (1,) * (max(query.rank, 4) - node.rank) + node.shape
        if any(size != 1 for size in shape[:-3]) and query.rank > 4:
            node = ir.expand(node, shape := (*leading[:-1], *shape[-3:]))
        return ir.reshape(node, (product(shape[:-3]), *shape[-3:]))

    mask |= {name: tuple(map(folded, mask[name])) for name in ("addends", "conditions") if name in mask}
    inputs = [folded(node) for node in (query, key, value)]
    shape = (*inputs[0].shape[:3], value.shape[-1])
    result = ir.make("attention", inputs, shape, scale=scale, **_UNMASKED | _SOFTMAX | mask)
    return ir.reshape(result, (*query.shape[:-1], value.shape[-1]))


@reads("scaled_dot_product_attention")
def _scaled(
    out: Node,
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    dropout: Any,
    causal: bool,
    scale: Any,
    grouped: bool,
) -> Node | None:
    require(dropout == 0, "it draws random numbers")
    require(
        query.rank > 2
        and all(type(x.shape[-3]) is int or x.shape[-3] == query.shape[-3] for x in (query, key))
    )
    require(out.shape[:-1] == query.shape[:-1] and (mask is None or mask.dtype in (torch.bool, query.dtype)))
    terms = {} if mask is None else {"conditions" if mask.dtype is torch.bool else "addends": (mask,)}
    factor = 1 / math.sqrt(number(query.shape[-1])) if scale is None else number(scale)
    result = attention(query, key, value, factor, causal=causal, empty_is_zero=True, **terms)
    require(result)
    return result


@reads("_native_multi_head_attention", BODIES)
def _multi_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    query, key, value = (F.linear(*part).unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    scores = query @ key.transpose(2, 3) / math.sqrt(width // heads)
    if mask is not None:  # Whatever is not zero masks.
        scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask).bool(), -math.inf)
    shares = scores.softmax(3)
    output = F.linear((shares @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return output, (shares.mean(1) if averages else shares) if needs_weights else None


@reads("_transformer_encoder_layer_fwd", BODIES)
def _encoder_layer(x: Tensor, *args: Any) -> Tensor:
    attending, (uses_gelu, norm_first, epsilon), weights, (mask, mask_type) = (
        args[:6],
        args[6:9],
        args[9:17],
        (*args, None, None)[17:19],
    )

    def attend(x: Tensor) -> Tensor:
        return _multi_head(x, x, x, *attending, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *weights[4:6])), *weights[6:])

    for block, (weight, bias) in ((attend, weights[:2]), (feed, weights[2:4])):
        if norm_first:
            x = x + block(F.layer_norm(x, weight.shape, weight, bias, epsilon))
        else:
            x = F.layer_norm(x + block(x), weight.shape, weight, bias, epsilon)
    return x
