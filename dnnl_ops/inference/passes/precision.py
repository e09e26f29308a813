"""Gives each layer of products the fastest format that the precision allows on this CPU.

The choice rests on the weights' shapes alone, so that no answer depends on the size of its batch.
"""

from math import prod
from typing import Any

import torch

from dnnl_ops.inference import ir
from dnnl_ops.inference.ir import Graph, Node
from dnnl_ops.inference.sizes import is_static
from dnnl_ops.native import library, matmul
from dnnl_ops.native.matmul import Format
from dnnl_ops.native.norm import Norm

_LEAST_GAIN = 1.1
_SMALL = 4096  # Fewer weights than this are not worth halving.


def choose_formats(graph: Graph, precision: str) -> None:
    """A layer gets `formats`, from the fastest to the one that loses nothing more than its model did."""
    for node in graph.nodes():
        if node.op == "attention" and precision != "float32" and _rounding_pays(node):
            node.attributes |= {"formats": (Format.BFLOAT16, Format.FLOAT32), "format": Format.BFLOAT16}
        is_dense = node["groups"] == 1 and not (node["transposed"] or node["prologue"])
        if node.op != "linear" and not (node.op == "convolution" and is_dense):
            continue
        lossless, formats = Format.FLOAT32, []
        if precision == "int8" and _pays(node, Format.INT8):
            formats.append(Format.INT8)
        allows_bfloat16 = precision != "float32" or node["stored"] is torch.bfloat16
        if allows_bfloat16 and matmul.has_fast_bfloat16() and _pays(node, Format.BFLOAT16):
            formats.append(Format.BFLOAT16)
        if node.op == "linear" and node["stored"]:
            lossless = Format.BFLOAT16_WEIGHTS if node["stored"] is torch.bfloat16 else Format.FLOAT16_WEIGHTS
        elif node.op == "linear" and allows_bfloat16 and prod(_widths(node)) >= _SMALL:
            formats.append(Format.BFLOAT16_WEIGHTS)
        if formats or lossless is not Format.FLOAT32:
            node.backend = "simd"
            node.attributes |= {
                "formats": (*formats, lossless),
                "format": (*formats, lossless)[0],
                "norm": _norm_before(node),
            }


def _rounding_pays(attention: Node) -> bool:
    """A few queries, such as a new token, only wait for the keys to be read."""
    queries, width = attention.inputs[0].shape[2:]
    is_long = type(queries) is not int or queries >= 64
    return is_long and type(width) is int and width >= 64 and matmul.has_fast_bfloat16()


def _widths(node: Node) -> tuple[Any, Any]:
    """The channels of a layer's input and output."""
    dim = -1 if node.op == "linear" else 1
    widths = node.inputs[0].shape[dim], node.shape[dim] * (2 if node["up"] else 1)
    return widths if is_static(widths) else (1, 1)


def _pays(node: Node, format: Format) -> bool:
    """Compares the work for one row, counted in products of float32."""
    (inputs, outputs), taps = _widths(node), prod(node["kernel"] or ())
    is_wide = library.instruction_set() == "avx512"
    if format is Format.INT8:
        speed = 3.2 if matmul.has_vnni() else 1.7 if is_wide else 2.4
        padded, encoding = inputs + -inputs % matmul.BLOCK, 40 if is_wide else 20
    else:
        speed, padded, encoding = 1.8, inputs, 8
    columns = outputs + -outputs % (64 if is_wide else 16)
    copies = 0 if node.op == "linear" else (taps + 3) * (500 if is_wide else 250)  # a tap at a time
    narrow = taps * padded * columns / speed + encoding * padded + 8 * columns + copies
    has_winograd = taps > 1 and node["kernel"][-2:] == (3, 3) and set(node["stride"]) == {1}
    saving = (2.8 if inputs < 256 else 2.2) if has_winograd else 1  # Many channels go with small images.
    return bool(taps * inputs * outputs / saving >= _LEAST_GAIN * narrow)


def _norm_before(node: Node) -> tuple[Any, ...]:
    """The weight and bias of the norm that feeds a linear layer. They hint at its input's outliers."""
    source, width = node.inputs[0], node.inputs[0].shape[-1]
    while source.op in ir.VIEWS or (source.op == "mul" and source.inputs[1].op == "scalar"):
        source = source.inputs[0]
        if source.shape[-1:] != (width,):
            return ()
    is_norm = node.op == "linear" and source.op == "row_norm" and source["kind"] in (Norm.LAYER, Norm.RMS)
    return tuple(x for x in (source["weight"], source["bias"]) if x) if is_norm and source["weight"] else ()
